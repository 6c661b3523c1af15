// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <atomic>

#include "report/recording.h"

namespace kvmpt {

// Decodes many exits of a loaded recording, on all cores.
class DecoderPool {
public:
    // Runs on the pool's threads, with the number of each.
    using Take = std::function<void(size_t thread, const std::string& group, Call tree)>;

    DecoderPool(const Recording& recording, Take take);

    static size_t threads();
    void add(const std::string& group, const Exit& exit);
    void flush();

private:
    void decode_share(size_t thread, std::atomic<size_t>& next);

    Take take_;
    std::vector<std::unique_ptr<ExitDecoder>> decoders_;
    std::vector<std::pair<std::string, Exit>> waiting_;
    u64 done_ = 0;
};

}  // namespace kvmpt
