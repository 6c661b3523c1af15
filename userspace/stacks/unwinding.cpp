// SPDX-License-Identifier: GPL-2.0
#include "stacks/unwinding.h"

#include <algorithm>

#include "sources/mapped_code.h"

namespace kvmpt {
namespace {

u32 index_of(const perfdata::CodeMapping& mapping, std::vector<perfdata::CodeMapping>& files) {
    const auto known = std::ranges::find_if(files, [&](const perfdata::CodeMapping& file) {
        return file.path == mapping.path && file.build_id == mapping.build_id;
    });
    if (known != files.end()) return known - files.begin();
    files.push_back(mapping);
    return files.size() - 1;
}

bool is_entry_of_interrupt(std::string_view function) {
    return function.starts_with("asm_sysvec_") || function.starts_with("asm_fred_entry") ||
           function == "asm_common_interrupt";
}

// Samples of a loop often have the same stack.
void merge_equal_stacks(Chain& chain) {
    std::vector<Stack> distinct;
    std::vector<u32> new_index;
    for (Stack& stack : chain.stacks) {
        new_index.push_back(std::ranges::find(distinct, stack) - distinct.begin());
        if (new_index.back() == distinct.size()) distinct.push_back(std::move(stack));
    }
    chain.stacks = std::move(distinct);
    const auto renumber = [&](Hop& hop) {
        std::map<u32, u64> times;
        for (const Hop::Sample& sample : hop.samples) times[new_index[sample.stack]] += sample.time;
        hop.samples.clear();
        for (const auto& [stack, time] : times) hop.samples.push_back({stack, time});
    };
    for (auto* hops : {&chain.hops, &chain.kicks, &chain.threads}) for_each_hop(*hops, renumber);
}

}  // namespace

std::vector<std::string> kernel_frames_of(const probe_capture& capture,
                                          const std::function<std::string(u64)>& name_of) {
    std::vector<std::string> frames;
    bool is_in_sampler = capture.type == PROBE_SAMPLE;
    // The interrupted address is exact, and a return address can lie just past its function.
    bool is_return_address = true;
    for (const u64 address : std::span(capture.kernel).first(capture.kernel_frames)) {
        std::string name = name_of(address - std::exchange(is_return_address, true));
        if (!is_in_sampler) {
            frames.push_back(std::move(name));
        } else if (is_entry_of_interrupt(name)) {
            is_in_sampler = false;
            is_return_address = false;
        }
    }
    return frames;
}

UnwoundChain unwind(UnwindingJob job) {
    UnwoundChain out{std::move(job.raw.chain)};
    std::map<u32, Unwinder> unwinders;
    for (size_t i = 0; i < job.raw.stacks.size(); ++i) {
        const Capture& capture = *job.raw.stacks[i].user;
        const u32 pid = capture.head.pid;
        Unwinder& unwinder =
            unwinders.try_emplace(pid, job.mappings[pid], open_mapped_code).first->second;
        std::array<u64, PROBE_REGISTERS> registers{};
        std::ranges::copy(capture.head.registers, registers.begin());
        for (const auto& [mapping, offset] : unwinder.unwind(registers, capture.stack))
            out.chain.stacks[i].user.push_back({index_of(*mapping, out.files), offset});
    }
    merge_equal_stacks(out.chain);
    return out;
}

}  // namespace kvmpt
