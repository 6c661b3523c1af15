// SPDX-License-Identifier: GPL-2.0
// Turns an excerpt's raw stacks into kernel functions, and offsets in files.
#include <sys/resource.h>

#include "base/units.h"
#include "recorder/excerpts.h"
#include "symbols/unwinder.h"

namespace kvmpt {
namespace {

constexpr int unwinders_niceness = 10;
// One that has run for that long may be waiting for a disk, and lets another begin.
constexpr u64 most_at_once = 4, longest_turn = 1 * second;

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

// Innermost first. A sample's own interrupt is left out.
std::vector<std::string> kernel_frames_of(const probe_capture& capture, const auto& name_of) {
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

// Its timeline has a stack for each raw one, with all but the user's frames.
UnwoundExcerpt unwind(RawExcerpt raw, std::map<u32, Unwinder::Mappings> mappings) {
    UnwoundExcerpt out{.excerpt = std::move(raw.excerpt), .notes = std::move(raw.notes)};
    Timeline& timeline = out.excerpt.timeline;
    std::vector<Stack> stacks = std::exchange(timeline.stacks, {});
    // One process at a time, since an unwinder keeps its files open and hundreds can share a stall.
    std::map<u32, std::vector<StackEvent*>> events_by_pid;
    for (auto& [tid, thread] : timeline.threads)
        for (StackEvent& event : thread.stacks)
            events_by_pid[raw.stacks[event.stack]->head.pid].push_back(&event);
    std::map<Stack, u32> indices;  // samples of a loop often have the same stack
    for (const auto& [pid, events] : events_by_pid) {
        Unwinder unwinder(std::move(mappings[pid]), open_mapped_code);
        for (StackEvent* event : events) {
            const auto& [head, bytes, lock_holder] = *raw.stacks[event->stack];
            Stack& stack = stacks[event->stack];
            std::array<u64, PROBE_REGISTERS> registers{};
            std::ranges::copy(head.registers, registers.begin());
            for (const auto& [mapping, offset] : unwinder.unwind(registers, bytes))
                stack.user.push_back({index_of(*mapping, out.files), offset});
            const auto [known, is_new] = indices.try_emplace(stack, indices.size());
            if (is_new) timeline.stacks.push_back(std::move(stack));
            event->stack = known->second;
        }
    }
    return out;
}

}  // namespace

void Unwinders::add(RawExcerpt raw, KernelSource& source, ProcessTable& processes) {
    std::unordered_map<u64, std::string> names;
    const auto name_of = [&](u64 address) {
        std::string& name = names[address];
        if (name.empty()) name = source.probes().name_of({Resource::Kind::handler, address});
        return name;
    };
    std::map<u32, Unwinder::Mappings> mappings;
    for (const SharedStack& stack : raw.stacks) {
        const probe_capture& head = stack->head;
        const Resource cgroup{Resource::Kind::cgroup, head.memory_cgroup};
        raw.excerpt.timeline.stacks.push_back(
            {.kernel = kernel_frames_of(head, name_of),
             .memory = find_or_empty(source.timeline().limits, cgroup)});
        mappings.try_emplace(head.pid, processes[head.pid].code);
    }
    Job& job = jobs_.emplace_back();
    for (const Scope& scope : raw.excerpt.scopes) job.tids.insert(scope.tid);
    job.work = [raw = std::move(raw), mappings = std::move(mappings), caller = gettid()]() mutable {
        if (gettid() != caller) setpriority(PRIO_PROCESS, gettid(), unwinders_niceness);
        return unwind(std::move(raw), std::move(mappings));
    };
}

void Unwinders::start_jobs() {
    const u64 now = monotonic_now();
    u64 running = 0;
    for (Job& job : jobs_) {
        if (!job.result.valid() && running < most_at_once) {
            job.result = std::async(launch_, std::move(job.work));
            job.began = now;
        }
        running += job.result.valid() && now < job.began + longest_turn &&
                   job.result.wait_for(std::chrono::seconds(0)) == std::future_status::timeout;
    }
}

std::vector<UnwoundExcerpt> Unwinders::take(u64 patience) {
    const u64 deadline = monotonic_now() + patience;
    std::vector<UnwoundExcerpt> done;
    for (;; usleep(1000)) {
        start_jobs();
        std::set<u32> held_up;
        const auto is_held_up = [&](u32 tid) { return held_up.contains(tid); };
        for (Job& job : jobs_) {
            if (!job.result.valid() || std::ranges::any_of(job.tids, is_held_up) ||
                job.result.wait_for(std::chrono::seconds(0)) == std::future_status::timeout)
                held_up.insert(job.tids.begin(), job.tids.end());
            else
                done.push_back(job.result.get());
        }
        std::erase_if(jobs_, [](const Job& job) { return job.began && !job.result.valid(); });
        if (jobs_.empty() || monotonic_now() >= deadline) return done;
    }
}

}  // namespace kvmpt
