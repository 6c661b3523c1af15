// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "pt/decode/tree_builder.h"
#include "report/recording.h"

namespace kvmpt {

struct Explanation {
    Call tree;  // its total is the exit's latency
    std::vector<Slice> slices;
};

// Decodes single exits of a loaded recording. Exits that come in time order cost the least.
class ExitDecoder {
public:
    // Sees each step that goes into a tree, with its CPU.
    using Observer = std::function<void(u32 cpu, const Step&)>;

    explicit ExitDecoder(const Recording& recording, Observer observer = {});
    Explanation explain(const Exit& exit, u64 shortest_slice = forever);

private:
    using Stretches = std::span<const Stretch>;
    void add_absence(const Stretch& stretch, TreeBuilder& tree) const;
    void add_visit(const Exit& exit, Stretches visit, TreeBuilder& tree);

    const Recording& recording_;
    Observer observer_;
    Blocks blocks_;
    std::map<u32, Flow> flows_;
};

// Explains many exits on all cores. `take` runs on those threads, with the number of each.
class DecoderPool {
public:
    using Take = std::function<void(size_t thread, const std::string& group, Call tree)>;

    DecoderPool(const Recording& recording, Take take);
    static size_t threads();
    void add(const std::string& group, const Exit& exit);
    void flush();

private:
    Take take_;
    std::deque<ExitDecoder> explainers_;
    std::vector<std::pair<std::string, Exit>> waiting_;
    u64 done_ = 0;
};

}  // namespace kvmpt
