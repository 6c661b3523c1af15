// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "model/call.h"
#include "model/exit.h"
#include "pt/decode/tree_builder.h"

namespace kvmpt {

struct DecodedExit {
    Call tree;  // its total is the exit's latency
    std::vector<Slice> slices;
};

// Takes a step from before a thread's time on a CPU. `lead` is what its tree goes on with, and is
// never empty.
void add_to_lead(std::vector<Step>& lead, const Step& step);

// Makes the call trees of single exits. Exits that come in time order cost the least.
class ExitDecoder {
public:
    // Sees each step that goes into a tree, with its CPU.
    using Observer = std::function<void(u32 cpu, const Step&)>;

    ExitDecoder(const Trace& trace, HostCode& code, AbsenceNamer name_absence,
                Observer observer = {});

    DecodedExit decode(const HostTime& exit, u64 shortest_slice = forever);

private:
    using Stretches = std::span<const Stretch>;

    static std::vector<Step> lead_in(Flow& flow, const HostTime& exit, Stretches visit);
    void add_visit(const HostTime& exit, Stretches visit, TreeBuilder& tree);

    const Trace& trace_;
    AbsenceNamer name_absence_;
    Observer observer_;
    Blocks blocks_;
    std::map<u32, Flow> flows_;
};

// An exit of hundreds of waits lists only the first and the last ones, and `tree` is of those.
// This adds the sum of the other waits where those were spent, and scales the calls between them
// up to the exit's time on the CPU.
void add_unlisted(const HostTime& exit, const AbsenceNamer& name_absence, Call& tree);

}  // namespace kvmpt
