// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "recorder/archive/image_saver.h"
#include "store/recording_writer.h"
#include "symbols/guest_kernel.h"

namespace kvmpt {

// Gives stock perf the symbols of each VM's kernel, at the addresses where they turn out to be.
class GuestSymbols {
public:
    GuestSymbols() = default;
    // Takes the arguments of --guest-kernel.
    explicit GuestSymbols(const std::vector<std::string>& arguments);

    void introduce(const Vm& vm, RecordingWriter& output, const fs::path& root, u64 time);
    void observe(const GuestState& state);
    // Ends one file's guests. Those that go on must be introduced to the next.
    void save(const fs::path& root, ImageSaver& images, bool is_last);

private:
    struct Guest {
        const GuestKernel* kernel = nullptr;
        GuestKernel::Sightings sightings;
        bool is_in_file = false;
    };

    std::vector<GuestKernel> kernels_;
    std::map<u32, Guest> guests_;  // by pid, as in perf
};

}  // namespace kvmpt
