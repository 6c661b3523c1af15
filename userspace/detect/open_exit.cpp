// SPDX-License-Identifier: GPL-2.0
// Splits one exit's time into phases.
#include "detect/open_exit.h"

#include <linux/kvm.h>

#include <algorithm>
#include <utility>

namespace kvmpt {
namespace {

// Past this many, the others of an exit's unlisted waits count as unknown.
constexpr size_t most_unlisted_waits = 64;

}  // namespace

void OpenExit::begin(const Event& first, u64 guest_since) {
    exit_.begin = first.time;
    exit_.guest_since = guest_since;
    exit_.waited_for_page = exit_.got_page = false;
    exit_.found = first.kind == Kind::found ? Exit::Found(first.value) : Exit::Found::no;
    exit_.split = {};
    stretches_.assign(1, {.begin = first.time, .end = forever, .cpu = first.cpu});
    if (!exit_.unlisted_waits.empty()) exit_.unlisted_waits.clear();

    halts_.clear();
    last_sleep_ = first.time;
    early_waker_.reset();
    in_vmm_ = halted_in_vmm_ = sleeps_for_page_ = halt_was_for_page_ = false;
}

void OpenExit::describe(const Event& exit, u16 vcpu) {
    exit_.pid = exit.pid;
    exit_.tid = exit.tid;
    exit_.vm = exit.vm;
    exit_.vcpu = vcpu;
    exit_.reason = Reason::of(exit);
    exit_.nested = exit.flags & flag_nested;
    halt_could_begin_ = exit.time;
}

void OpenExit::start_stretch(const Event& event, Phase phase) {
    Stretch& last = stretches_.back();
    last.end = std::max(event.time, last.begin);
    stretches_.push_back({.begin = last.end,
                          .end = forever,
                          .phase = phase,
                          .on_cpu = phase == Phase::kvm || phase == Phase::vmm,
                          .cpu = event.kind == Kind::switch_in ? event.cpu : last.cpu});
    if (stretches_.size() + 2 * halts_.size() >= Exit::max_stretches) forget_middle();
}

// Keeps the start and the latest part, and only the sums of what lies between.
void OpenExit::forget_middle() {
    const auto from = stretches_.begin() + i64(stretches_.size() / 4);
    const auto to = stretches_.begin() + i64(stretches_.size() * 3 / 4);
    Exit middle;
    cut_at_halts({from, to}, to->begin, middle);
    exit_.split.add(middle.split);
    for (const auto& [wait, time] : middle.waits()) {
        WaitTimes& sums = exit_.unlisted_waits;
        const bool fits = sums.size() < most_unlisted_waits || sums.contains(wait);
        sums[fits ? wait : Wait{wait.kind}] += time;
    }
    std::erase_if(halts_, [&](const Halt& halt) {
        return halt.begin >= from->begin && halt.end <= to->begin;
    });
    stretches_.erase(from, to);
}

void OpenExit::cut_at_halts(std::span<const Stretch> stretches, u64 end, Exit& into) const {
    auto halt = halts_.begin();
    for (const Stretch& whole : stretches) {
        const u64 stretch_end = std::min(whole.end, end);
        for (u64 at = whole.begin; at < stretch_end;) {
            while (halt != halts_.end() && halt->end <= at) ++halt;
            const Halt next = halt == halts_.end() ? Halt{forever, forever} : *halt;
            const bool is_halted = next.begin <= at;

            Stretch& part = into.stretches.emplace_back(whole);
            part.begin = at;
            part.end = std::min(stretch_end, is_halted ? next.end : next.begin);
            if (is_halted)
                part.phase = whole.phase == Phase::kvm ? Phase::halt_poll : Phase::halt_sleep;
            into.split[part.phase] += part.length();
            at = part.end;
        }
    }
}

void OpenExit::settle(u64 time, Exit& into) const {
    into = exit_;
    into.end = std::max(time, current().begin);
    into.ending = Exit::Ending::open;
    cut_at_halts(stretches_, into.end, into);
}

// The halt that KVM or the VMM has not yet told the end of. A wake-up may have ended it for now.
OpenExit::Halt* OpenExit::present_halt() {
    return !halts_.empty() && halts_.back().begin >= halt_could_begin_ ? &halts_.back() : nullptr;
}

void OpenExit::end_present_halt(u64 time) {
    if (Halt* halt = present_halt()) halt->end = std::min(halt->end, std::max(time, halt->begin));
}

u64 OpenExit::first_wait_for_cpu(u64 since) const {
    u64 first = forever;
    for (auto one = stretches_.rbegin(); one != stretches_.rend() && one->begin >= since; ++one)
        if (one->phase == Phase::waiting) first = one->begin;
    return first;
}

// KVM measures a halt until its thread runs again, but the guest has been waiting since its
// wake-up. If the thread was preempted while it polled, nothing says when that was, so all of the
// preemption counts.
void OpenExit::on_halt_end(const Event& event) {
    if (!std::exchange(halt_was_for_page_, false)) {
        Halt& halt = present_halt() ? halts_.back() : halts_.emplace_back();
        // KVM measures by a clock that NTP steers, so a long halt can seem to begin in its sleep.
        const u64 by_kvm = event.time - std::min(event.value, event.time);
        const u64 begin = std::max(halt_could_begin_, std::min(by_kvm, halt.first_sleep));
        const u64 ready = first_wait_for_cpu(std::max(begin, last_sleep_));
        halt = {begin, std::max(begin, std::min({halt.end, ready, event.time}))};
    }
    halt_could_begin_ = event.time + 1;
    early_waker_.reset();
    // With a stretch for each, the limit on stretches also bounds the halts.
    start_stretch(event, Phase::kvm);
}

void OpenExit::on_wake(const Event& event) {
    const Party waker = Party::waker(u32(event.value));
    end_present_halt(event.time);
    if (!is_asleep()) {
        early_waker_ = waker;
        return;
    }
    early_waker_.reset();
    stretches_.back().other = waker;
    start_stretch(event, Phase::waiting);
}

void OpenExit::take_early_wake() {
    if (!std::exchange(early_waker_, {})) return;
    Stretch& sleep = stretches_.back();
    sleep.phase = Phase::waiting;
    sleep.is_for_page = false;
    end_present_halt(sleep.begin);
}

void OpenExit::on_switch_out(const Event& event) {
    const bool is_for_page = std::exchange(sleeps_for_page_, false);
    if (event.flags & flag_preempted) {
        end_present_halt(event.time);
        return start_stretch(event, Phase::waiting);
    }
    if (Halt* halt = present_halt(); halt && halted_in_vmm_) halt->end = forever;
    start_stretch(event, Phase::blocked);
    stretches_.back().is_for_page = is_for_page;
    last_sleep_ = current().begin;
}

void OpenExit::advance(const Event& event) {
    switch (event.kind) {
        case Kind::to_vmm:
            in_vmm_ = true;
            // Without an interrupt controller in the kernel, the VMM does the halting.
            halted_in_vmm_ = event.value == KVM_EXIT_HLT;
            if (halted_in_vmm_) halts_.push_back({event.time});
            return start_stretch(event, Phase::vmm);
        case Kind::from_vmm:
            end_present_halt(event.time);
            halt_could_begin_ = event.time;
            halted_in_vmm_ = halt_was_for_page_ = false;
            early_waker_.reset();
            if (std::exchange(in_vmm_, false)) start_stretch(event, Phase::kvm);
            return;
        case Kind::halt_sleep:
            halt_was_for_page_ = false;
            if (Halt* halt = present_halt())
                halt->end = forever;  // the last wake-up was for nothing
            else
                halts_.push_back({halt_could_begin_, forever, event.time});
            return;
        case Kind::page_wait:
            end_present_halt(event.time);
            sleeps_for_page_ = halt_was_for_page_ = exit_.waited_for_page = true;
            return;
        case Kind::page_missing: exit_.waited_for_page = true; return;
        case Kind::page_ready:
            exit_.got_page = true;
            halt_was_for_page_ = false;
            halt_could_begin_ = event.time;
            return;
        case Kind::halt_end: return on_halt_end(event);
        case Kind::wake: return on_wake(event);
        case Kind::switch_out: return on_switch_out(event);
        default: return;
    }
}

}  // namespace kvmpt
