// SPDX-License-Identifier: GPL-2.0
// Keeps each thread's open exit, and who ran on each CPU.
#include "detect/exit_tracker.h"

#include <algorithm>
#include <utility>

namespace kvmpt {
namespace {

// A wait for a CPU is charged by its latest switches.
constexpr size_t switches_kept = 128;
// Far above any setting of halt_poll_ns.
constexpr u64 longest_halt_poll = 1 * second;

u64 vcpu_key(const Event& event) { return key_of_vcpu(event.vm, event.vcpu); }

}  // namespace

ExitTracker::ExitTracker(TakeExit on_exit, Take on_stall, Switches switches)
    : on_exit_(std::move(on_exit)),
      switches_(std::move(switches)),
      wants_stalls_(on_stall),
      page_waits_(std::move(on_stall)) {}

const ExitTracker::Thread* ExitTracker::thread_of_vcpu(u32 vm, u16 vcpu) const {
    const auto tid = vcpu_threads_.find(key_of_vcpu(vm, vcpu));
    const auto thread = tid == vcpu_threads_.end() ? threads_.end() : threads_.find(tid->second);
    return thread == threads_.end() ? nullptr : &thread->second;
}

bool ExitTracker::has_reached(const Stall& stall) const {
    const Thread* thread = thread_of_vcpu(stall.vm, stall.vcpu);
    return thread && std::max(thread->entry.time, thread->exit.began()) >= stall.begin;
}

// An event that the kernel kept back can be older than its vCPU's move to another thread.
bool ExitTracker::is_overtaken(const Thread& thread, const Event& event) const {
    if (thread.vcpu_key == vcpu_key(event)) return false;
    const Thread* other = thread_of_vcpu(event.vm, event.vcpu);
    return other && other->entry.time > event.time;
}

void ExitTracker::end_exit(Thread& thread, u64 time, Exit::Ending ending, bool is_tallied) {
    const bool was_in_exit = thread.is_in_exit();
    const bool was_found = thread.state == in_found_exit;
    const bool was_traced = std::exchange(thread.state, unknown) == in_exit;
    if (!was_in_exit) return;
    thread.exit.settle(time, settled_);
    // A thread that has run again has had its kvm_exit.
    const bool is_whole = was_traced || was_found || thread.exit.current().phase == Phase::waiting;
    settled_.ending = is_whole ? ending : Exit::Ending::lost;
    settled_.is_tallied = is_tallied;
    // Exits are counted as the tracepoint counts them.
    if (on_exit_ && was_traced) on_exit_(settled_);
    if (wants_stalls_) page_waits_.add(settled_);
}

void ExitTracker::on_entry(Thread& thread, const Event& event) {
    end_exit(thread, event.time, Exit::Ending::entry, event.flags & flag_tallied);
    if (event.flags & flag_then_quiet) page_waits_.end(event.tid);
    thread.state = in_guest;
    thread.entry = event;
    if (thread.vcpu_key == vcpu_key(event) || event.vcpu == unknown_vcpu) return;
    if (is_overtaken(thread, event)) return;

    // The vCPU has moved to this thread, so the exit of the one that had it will never end.
    vcpu_threads_.erase(thread.vcpu_key);
    thread.vcpu_key = vcpu_key(event);
    const u32 earlier_tid = std::exchange(vcpu_threads_[thread.vcpu_key], event.tid);
    const auto earlier = threads_.find(earlier_tid);
    if (earlier == threads_.end() || earlier_tid == event.tid) return;
    end_exit(earlier->second, event.time, Exit::Ending::abandoned);
    earlier->second.vcpu_key = forever;
}

void ExitTracker::on_exit(Thread& thread, const Event& event) {
    // Older kernels' kvm_exit does not name the vCPU.
    const u16 vcpu = event.vcpu == unknown_vcpu ? u16(thread.vcpu_key) : event.vcpu;
    if (thread.state != in_untraced_exit) {
        end_exit(thread, event.time, Exit::Ending::lost);
        const bool entry_was_lost = thread.entry.time && thread.entry.time < thread.exit.began();
        thread.exit.begin(event, entry_was_lost ? event.time : thread.entry.time);
    }
    thread.exit.describe(event, vcpu);
    thread.state = in_exit;
    if (is_overtaken(thread, event)) end_exit(thread, event.time, Exit::Ending::abandoned);
}

// A thread that is off its CPU is not in its guest. On AMD, Linux 6.1 can preempt it before it
// traces the exit.
void ExitTracker::begin_untraced_exit(Thread& thread, const Event& switch_out) {
    Event stand_in = thread.entry;
    stand_in.value = unknown_reason;
    thread.exit.begin(switch_out, thread.entry.time);
    thread.exit.describe(stand_in, thread.entry.vcpu);
    thread.state = in_untraced_exit;
}

void ExitTracker::begin_found_exit(Thread& thread, const Event& found) {
    Event stand_in = found;
    stand_in.value = unknown_reason;
    thread.exit.begin(found, 0);
    thread.exit.describe(stand_in, found.vcpu);
    thread.state = in_found_exit;
}

void ExitTracker::on_gap(const Event& event) {
    for (auto& [tid, thread] : threads_) {
        const u16 cpu = thread.is_in_exit() ? thread.exit.current().cpu : thread.entry.cpu;
        if (event.cpu == every_cpu || event.cpu == cpu)
            end_exit(thread, event.time, Exit::Ending::lost);
    }
}

void ExitTracker::note_switch(const Event& switch_in) {
    CpuHistory& cpu = cpus_[switch_in.cpu];
    const u32 previous = cpu.switches.empty() ? switch_in.value >> 32 : cpu.switches.back().to;
    cpu.switches.push_back({switch_in.time, previous, switch_in.tid});
    if (cpu.switches.size() < 2 * switches_kept) return;
    cpu.switches.erase(cpu.switches.begin(), cpu.switches.end() - switches_kept);
    cpu.known_since = cpu.switches.front().time;
}

Party ExitTracker::longest_on(u16 cpu, u64 begin, u64 end) const {
    if (!switches_)
        return cpus_.contains(cpu) ? cpus_.at(cpu).longest_holder({begin, end}) : Party();
    CpuHistory latest{switches_(cpu, {begin, end}, switches_kept)};
    if (latest.switches.size() > switches_kept) latest.known_since = forever;
    return latest.longest_holder({begin, end});
}

ExitTracker::Thread* ExitTracker::find_thread(u32 tid) {
    auto& [recent_tid, recent] = recent_threads_[tid % recent_threads_.size()];
    if (recent && recent_tid == tid) return recent;
    const auto found = threads_.find(tid);
    if (found == threads_.end()) return nullptr;
    recent_tid = tid;
    return recent = &found->second;
}

void ExitTracker::add(const Event& event) {
    Thread* const known = find_thread(event.tid);
    switch (event.kind) {
        case Kind::entry: return on_entry(known ? *known : threads_[event.tid], event);
        case Kind::exit: return on_exit(known ? *known : threads_[event.tid], event);
        case Kind::found: return begin_found_exit(known ? *known : threads_[event.tid], event);
        case Kind::gap: return on_gap(event);
        case Kind::records_end: return finish(event.time);
        case Kind::switch_in: note_switch(event); break;
        default: break;
    }
    if (!known) return;
    Thread& thread = *known;
    // After an entry that failed, no kvm_exit is to come.
    if (event.kind == Kind::to_vmm && thread.state == in_guest) thread.state = unknown;
    if (event.kind == Kind::switch_out && thread.state == in_guest)
        begin_untraced_exit(thread, event);
    if (event.kind == Kind::thread_end || event.kind == Kind::left) {
        end_exit(thread, event.time, Exit::Ending::abandoned);
        vcpu_threads_.erase(thread.vcpu_key);
        threads_.erase(event.tid);
        recent_threads_ = {};
    } else if (thread.is_in_exit() && event.kind == Kind::switch_in) {
        thread.exit.switch_in(event, std::bind_front(&ExitTracker::longest_on, this));
    } else if (thread.is_in_exit()) {
        thread.exit.advance(event);
    }
}

// A runnable thread may also have had a wake-up that is still on its way here. So the answer
// counts only at the next call, when that would have come.
void ExitTracker::look_for_early_wake(u32 tid, Thread& thread, const IsRunnable& is_runnable) {
    if (!is_runnable || !thread.exit.may_be_awake()) return;
    const u64 sleep = thread.exit.current().begin;
    if (thread.runnable_in_sleep == sleep)
        thread.exit.take_early_wake();
    else if (is_runnable(tid))
        thread.runnable_in_sleep = sleep;
    else
        thread.exit.dismiss_early_wake();
}

// Returns whether `settled_` now has the thread's present exit, as it stands.
bool ExitTracker::settle_open_exit(u32 tid, Thread& thread, u64 now, u64 latency,
                                   const IsRunnable& is_runnable) {
    if (!thread.is_in_exit() || now < thread.exit.current().begin) return false;
    if (now - thread.exit.began() <= latency && !page_waits_.unfinished(tid)) return false;
    if (thread.exit.may_be_polling() && now - thread.exit.began() < longest_halt_poll) return false;
    if (now - thread.exit.current().begin > latency) look_for_early_wake(tid, thread, is_runnable);

    thread.exit.settle(now, settled_);
    Stretch* last = settled_.stretches.empty() ? nullptr : &settled_.stretches.back();
    if (last && last->phase == Phase::waiting)
        last->other = longest_on(last->cpu, last->begin, now);
    return true;
}

void ExitTracker::visit_open(u64 now, u64 latency, const Take& visit,
                             const IsRunnable& is_runnable) {
    for (auto& [tid, thread] : threads_) {
        const bool is_settled = settle_open_exit(tid, thread, now, latency, is_runnable);
        const bool was_shown = is_settled && std::exchange(thread.shown_exit, 0) == settled_.begin;
        // A wait for a page goes on while the guest takes a tick.
        const Stall* so_far = page_waits_.unfinished(tid);
        std::optional<Stall> stall;
        if (is_settled && (settled_.latency() > latency || so_far || was_shown))
            stall = page_waits_.stall_of(settled_);
        if (so_far && (!stall || stall->latency() <= latency)) stall = *so_far;
        if (stall && stall->latency() > latency)
            thread.shown_exit = stall->begin;
        else if (!was_shown || so_far)
            continue;
        stall->ending = Exit::Ending::open;
        visit(*stall);
    }
}

void ExitTracker::finish(u64 now) {
    for (auto& [tid, thread] : threads_) end_exit(thread, now, Exit::Ending::open);
    page_waits_.finish();
}

}  // namespace kvmpt
