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

    void introduce(const Vm& vm, RecordingWriter& output, Disk& disk, u64 time);
    // The file that they were introduced to is lost.
    void start_over() {
        for (auto& [pid, guest] : guests_) guest.is_in_file = false;
    }
    void observe(const GuestState& state);
    // Ends one file's guests. Those that go on must be introduced to the next.
    void save(Disk& disk, ImageSaver& images, bool is_last);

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
