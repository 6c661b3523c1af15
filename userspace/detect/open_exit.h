// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "model/exit.h"

namespace kvmpt {

// One thread's exit while it is under way. Takes the thread's events in time order.
class OpenExit {
public:
    // `first` is the first sign that the thread has left its guest.
    void begin(const Event& first, u64 guest_since);
    // Whose it is, and why.
    void describe(const Event& exit, u16 vcpu);
    // `on_cpu` says who had a CPU the longest between two times.
    void switch_in(const Event& event, const auto& on_cpu) {
        if (is_asleep()) take_early_wake();
        if (Stretch& last = stretches_.back(); last.phase == Phase::waiting)
            last.other = on_cpu(event.cpu, last.begin, event.time);
        start_stretch(event, in_vmm_ ? Phase::vmm : Phase::kvm);
    }
    // Any other event.
    void advance(const Event& event);

    // The kernel may trace a wake-up before the sleep that it ends has begun. Such a sleep shows
    // only when no other wake-up follows, or when the thread is found to be runnable.
    [[nodiscard]] bool may_be_awake() const { return is_asleep() && early_waker_.has_value(); }
    void take_early_wake();
    void dismiss_early_wake() { early_waker_.reset(); }

    // The exit as it stands at `time`. `into` keeps its memory from call to call.
    void settle(u64 time, Exit& into) const;

    [[nodiscard]] u64 began() const { return exit_.begin; }
    [[nodiscard]] const Stretch& current() const { return stretches_.back(); }
    // KVM tells of a halt only when its polling ends.
    [[nodiscard]] bool may_be_polling() const {
        return exit_.reason.is_halt() && halts_.empty() && !in_vmm_ && !exit_.waited_for_page;
    }

private:
    struct Halt {
        u64 begin = 0, end = forever, first_sleep = forever;
    };

    [[nodiscard]] bool is_asleep() const { return current().phase == Phase::blocked; }
    Halt* present_halt();
    void end_present_halt(u64 time);
    [[nodiscard]] u64 first_wait_for_cpu(u64 since) const;
    void on_halt_end(const Event& event);
    void on_wake(const Event& event);
    void on_switch_out(const Event& event);
    void start_stretch(const Event& event, Phase phase);
    void forget_middle();
    void cut_at_halts(std::span<const Stretch> stretches, u64 end, Exit& into) const;

    // It lists no stretches, and its split has only those that no longer fit.
    Exit exit_;
    // They ignore halts, whose bounds are known only later, and the last one is open.
    std::vector<Stretch> stretches_;
    std::vector<Halt> halts_;
    u64 halt_could_begin_ = 0, last_sleep_ = 0;
    std::optional<Party> early_waker_;
    bool in_vmm_ = false, halted_in_vmm_ = false;
    bool sleeps_for_page_ = false, halt_was_for_page_ = false;
};

}  // namespace kvmpt
