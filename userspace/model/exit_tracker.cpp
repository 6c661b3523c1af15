// SPDX-License-Identifier: GPL-2.0
#include "model/exit_tracker.h"

#include <linux/kvm.h>

#include <algorithm>
#include <map>
#include <utility>

namespace kvmpt {
namespace {

constexpr size_t turns_kept = 128;

u64 vcpu_key(const Event& event) { return u64(event.vm) << 16 | event.vcpu; }

}  // namespace

void ExitTracker::change(Thread& thread, const Event& event, Phase phase) {
    std::vector<Stretch>& stretches = thread.exit.stretches;
    const u64 now = std::max(event.time, stretches.back().begin);
    const bool on_cpu = phase == Phase::kvm || phase == Phase::vmm;
    const u16 cpu = event.kind == Kind::switch_in ? event.cpu : stretches.back().cpu;
    stretches.back().end = now;
    stretches.push_back({now, forever, phase, on_cpu, cpu, 0});
    if (stretches.size() + 2 * thread.halts.size() < Exit::max_stretches) return;

    // Keep the start and the latest part, and only the sums of what lies between.
    const auto from = stretches.begin() + i64(stretches.size() / 4);
    const auto to = stretches.begin() + i64(stretches.size() * 3 / 4);
    Thread middle;
    middle.halts = thread.halts;
    middle.exit.stretches.assign(from, to);
    Exit sums;
    settle(middle, to->begin, sums);
    thread.dropped.add(sums.split);
    std::erase_if(thread.halts, [&](const Halt& halt) {
        return halt.begin >= from->begin && halt.end <= to->begin;
    });
    stretches.erase(from, to);
}

// Cuts the stretches at the bounds of halts, and sums them.
void ExitTracker::settle(const Thread& thread, u64 end, Exit& into) {
    std::vector<Stretch> stretches = std::move(into.stretches);
    stretches.clear();
    const Exit& from = thread.exit;
    into = {from.begin, end,         from.guest_since, from.pid,           from.tid,       from.vm,
            from.vcpu,  from.reason, from.nested,      Exit::Ending::open, thread.dropped, {}};
    auto halt = thread.halts.begin();
    for (const Stretch& whole : from.stretches) {
        for (u64 at = whole.begin; at < std::min(whole.end, end);) {
            while (halt != thread.halts.end() && halt->end <= at) ++halt;
            const Halt next = halt == thread.halts.end() ? Halt{forever, forever} : *halt;
            Stretch part = whole;
            part.begin = at;
            at = part.end = std::min({whole.end, end, next.begin <= at ? next.end : next.begin});
            if (next.begin <= part.begin)
                part.phase = whole.phase == Phase::kvm ? Phase::halt_poll : Phase::halt_sleep;
            into.split[part.phase] += part.end - part.begin;
            stretches.push_back(part);
        }
    }
    into.stretches = std::move(stretches);
}

void ExitTracker::end_exit(Thread& thread, u64 time, Exit::Ending ending) {
    if (!std::exchange(thread.in_exit, false)) return;
    settle(thread, std::max(time, thread.exit.stretches.back().begin), settled_);
    settled_.ending = ending;
    on_exit_(settled_);
}

void ExitTracker::on_entry(Thread& thread, const Event& event) {
    end_exit(thread, event.time, Exit::Ending::entry);
    thread.last_entry = event.time;
    if (thread.vcpu_key == vcpu_key(event) || event.vcpu == unknown_vcpu) return;
    vcpu_threads_.erase(thread.vcpu_key);
    thread.vcpu_key = vcpu_key(event);
    const auto before = threads_.find(std::exchange(vcpu_threads_[thread.vcpu_key], event.tid));
    if (before == threads_.end() || before->first == event.tid) return;
    end_exit(before->second, event.time, Exit::Ending::abandoned);
    before->second.vcpu_key = forever;
}

void ExitTracker::begin_exit(Thread& thread, const Event& event) {
    end_exit(thread, event.time, Exit::Ending::lost);
    thread.in_exit = true;
    thread.in_vmm = thread.halted_in_vmm = false;
    thread.halt_could_begin = event.time;
    thread.halts.clear();
    thread.dropped = {};
    Exit& exit = thread.exit;
    const bool entry_was_lost = thread.last_entry && thread.last_entry < exit.begin;
    exit.guest_since = entry_was_lost ? event.time : thread.last_entry;
    exit.begin = event.time;
    exit.pid = event.pid, exit.tid = event.tid, exit.vm = event.vm;
    // Older kernels' kvm_exit does not name the vCPU.
    exit.vcpu = event.vcpu == unknown_vcpu ? u16(thread.vcpu_key) : event.vcpu;
    exit.reason = Reason::of(event);
    exit.nested = event.flags & KVMPT_F_NESTED;
    exit.stretches.assign(1, {event.time, forever, Phase::kvm, true, event.cpu, 0});
}

u32 ExitTracker::longest_on(u16 cpu, u64 begin, u64 end) const {
    std::map<u32, u64> times;
    const std::deque<Turn>& turns = turns_.at(cpu);
    for (auto turn = turns.rbegin(); turn != turns.rend() && end > begin; ++turn) {
        const u64 since = std::clamp(turn->since, begin, end);
        times[turn->tid] += std::exchange(end, since) - since;
    }
    const auto longest =
        std::ranges::max_element(times, {}, [](auto& entry) { return entry.second; });
    return longest == times.end() ? 0 : longest->first;
}

void ExitTracker::advance(Thread& thread, const Event& event) {
    Stretch& current = thread.exit.stretches.back();
    Halt* open_halt = !thread.halts.empty() && thread.halts.back().begin >= thread.halt_could_begin
                          ? &thread.halts.back()
                          : nullptr;
    switch (event.kind) {
        case Kind::to_vmm:
            // Without an interrupt controller in the kernel, the VMM does the halting.
            if ((thread.halted_in_vmm = event.value == KVM_EXIT_HLT))
                thread.halts.push_back({event.time});
            thread.in_vmm = true;
            return change(thread, event, Phase::vmm);
        case Kind::from_vmm:
            if (open_halt) open_halt->end = std::min(open_halt->end, event.time);
            thread.halt_could_begin = event.time;
            thread.halted_in_vmm = false;
            if (std::exchange(thread.in_vmm, false)) change(thread, event, Phase::kvm);
            return;
        case Kind::halt_sleep:
            if (open_halt)
                open_halt->end = forever;  // the last wake-up was for nothing
            else
                thread.halts.push_back({thread.halt_could_begin});
            return;
        case Kind::halt_end: {
            const u64 begin =
                std::max(thread.halt_could_begin, event.time - std::min(event.value, event.time));
            if (open_halt)
                *open_halt = {begin,
                              std::clamp(open_halt->end, begin, std::max(begin, event.time))};
            else
                thread.halts.push_back({begin, std::max(begin, event.time)});
            thread.halt_could_begin = event.time + 1;
            // Starts a stretch, so that the cap on stretches also bounds the halts.
            return change(thread, event, Phase::kvm);
        }
        case Kind::wake:
            if (open_halt) open_halt->end = std::min(open_halt->end, event.time);
            if (current.phase != Phase::blocked) return;
            current.other_tid = u32(event.value);
            return change(thread, event, Phase::waiting);
        case Kind::switch_out: {
            if (open_halt && thread.halted_in_vmm && !(event.flags & flag_preempted))
                open_halt->end = forever;
            return change(thread, event,
                          event.flags & flag_preempted ? Phase::waiting : Phase::blocked);
        }
        case Kind::switch_in:
            if (current.phase == Phase::waiting)
                current.other_tid = longest_on(event.cpu, current.begin, event.time);
            return change(thread, event, thread.in_vmm ? Phase::vmm : Phase::kvm);
        default: return;
    }
}

void ExitTracker::add(const Event& event) {
    switch (event.kind) {
        case Kind::entry: return on_entry(threads_[event.tid], event);
        case Kind::exit: return begin_exit(threads_[event.tid], event);
        case Kind::gap:
            for (auto& [tid, thread] : threads_)
                if (thread.in_exit && thread.exit.stretches.back().cpu == event.cpu)
                    end_exit(thread, event.time, Exit::Ending::lost);
            return;
        case Kind::switch_in: {
            std::deque<Turn>& turns = turns_[event.cpu];
            if (turns.empty()) turns.push_back({0, u32(event.value >> 32)});
            turns.push_back({event.time, event.tid});
            if (turns.size() > turns_kept) turns.pop_front();
            break;
        }
        default: break;
    }
    const auto found = threads_.find(event.tid);
    if (found == threads_.end()) return;
    if (event.kind == Kind::thread_end || event.kind == Kind::left) {
        end_exit(found->second, event.time, Exit::Ending::abandoned);
        vcpu_threads_.erase(found->second.vcpu_key);
        threads_.erase(found);
    } else if (found->second.in_exit) {
        advance(found->second, event);
    }
}

void ExitTracker::visit_open(u64 now, u64 latency, const Sink& visit) {
    for (const auto& [tid, thread] : threads_) {
        if (!thread.in_exit || now < thread.exit.stretches.back().begin ||
            now - thread.exit.begin <= latency)
            continue;
        // A halt is reported only when its polling ends.
        if (thread.exit.reason.is_halt() && thread.halts.empty() && !thread.in_vmm &&
            now - thread.exit.begin < second)
            continue;
        settle(thread, now, settled_);
        Stretch* last = settled_.stretches.empty() ? nullptr : &settled_.stretches.back();
        if (last && last->phase == Phase::waiting && turns_.contains(last->cpu))
            last->other_tid = longest_on(last->cpu, last->begin, now);
        if (settled_.latency() > latency) visit(settled_);
    }
}

void ExitTracker::finish(u64 now) {
    for (auto& [tid, thread] : threads_) end_exit(thread, now, Exit::Ending::open);
}

}  // namespace kvmpt
