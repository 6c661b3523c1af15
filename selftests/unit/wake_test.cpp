// SPDX-License-Identifier: GPL-2.0
// Halts, wake-ups and waits for pages, in every order in which the kernel can report them.
#include <linux/kvm.h>

#include "events.h"
#include "expect.h"

namespace kvmpt {
namespace {

using enum Kind;

std::vector<Event> halt_woken_at(u64 wake_time) {
    std::vector<Event> events{at(1000, entry),
                              at(2000, exit, hlt_exit, flag_vmx),
                              at(10'000, halt_sleep),
                              at(10'100, switch_out),
                              at(wake_time, wake, other_thread),
                              at(20'010'000, switch_in),
                              at(20'011'000, halt_end, 20'008'000),
                              at(20'012'000, entry)};
    std::ranges::stable_sort(events, {}, &Event::time);
    return events;
}

TEST(Wakes, CountFromTheWakeInEitherOrder) {
    for (const u64 wake_time : {9000, 10'050, 11'100}) {
        const Exit one = exits_of(halt_woken_at(wake_time)).at(0);
        EXPECT_EQ(one.split[Phase::waiting], 20'010'000 - std::max<u64>(wake_time, 10'100));
        EXPECT_NEAR(one.latency(), 20 * millisecond, 5 * microsecond) << wake_time;
    }
}

// Plays the kernel for one exit that sleeps, and keeps the true times.
class Sleeper {
public:
    enum class Reason { halt_in_kvm, halt_in_vmm, lock };

    explicit Sleeper(Reason reason) : reason_(reason) {
        add(entry);
        add(exit, reason == Reason::lock ? 30 : hlt_exit, flag_vmx);
        if (reason != Reason::halt_in_kvm)
            add(to_vmm, reason == Reason::lock ? KVM_EXIT_IO : KVM_EXIT_HLT);
        halt_began_ = now_;
    }

    // A wake-up that finds the thread still running is traced, and has no effect.
    void wake_for_nothing() { add(wake); }

    void be_preempted(bool is_woken_meanwhile) {
        add(switch_out, 0, flag_preempted);
        if (is_woken_meanwhile) add(wake);
        pass_time();
        add(switch_in);
    }

    // The waker may get to its tracepoint at any time after the thread has set its state.
    // Returns the time since which the thread was ready.
    u64 sleep(int wake_position) {
        const bool was_preempted_first = wake_position == 0;
        if (was_preempted_first) be_preempted(true);
        if (wake_position == 1) add(wake);
        if (reason_ == Reason::halt_in_kvm) add(halt_sleep);
        if (wake_position == 2) add(wake);
        add(switch_out);
        if (wake_position == 3) {
            pass_time();
            add(wake);
        }
        const u64 ready = now_;
        pass_time();
        add(switch_in);
        return ready;
    }

    void finish() {
        if (reason_ == Reason::halt_in_kvm)
            add(halt_end, now_ + 1 - halt_began_);
        else
            add(from_vmm);
        add(entry);
    }

    std::vector<Event> events;

private:
    void add(Kind kind, u64 value = 0, u8 flags = 0) {
        events.push_back(at(++now_, kind, value, flags));
    }
    void pass_time() { now_ += *rc::gen::inRange<u64>(1000, 1'000'000); }

    Reason reason_;
    u64 now_ = 0, halt_began_ = 0;
};

RC_GTEST_PROP(Wakes, LatencyIsTheTimeSinceTheLastWakeInAnyOrder, ()) {
    using Reason = Sleeper::Reason;
    const Reason reason = *rc::gen::element(Reason::halt_in_kvm, Reason::halt_in_vmm, Reason::lock);
    Sleeper sleeper(reason);
    u64 ready = 0;
    for (int sleeps = *rc::gen::resize(100, rc::gen::inRange(1, 5)); sleeps > 0; --sleeps) {
        if (*rc::gen::arbitrary<bool>()) sleeper.wake_for_nothing();
        if (*rc::gen::arbitrary<bool>()) sleeper.be_preempted(*rc::gen::arbitrary<bool>());
        ready = sleeper.sleep(*rc::gen::resize(100, rc::gen::inRange(0, 4)));
    }
    const u64 running = sleeper.events.back().time;
    if (*rc::gen::arbitrary<bool>()) sleeper.be_preempted(false);
    sleeper.finish();

    const Exit one = exits_of(sleeper.events).at(0);
    const u64 wanted = reason == Reason::lock ? one.end - one.begin : one.end - ready;
    constexpr u64 events_around_it = 4;
    RC_ASSERT(one.latency() >= wanted);
    RC_ASSERT(one.latency() <= wanted + events_around_it);
    RC_ASSERT(one.split[Phase::waiting] >= running - ready);
}

TEST(Wakes, PreemptionThatEndsAPollingHaltCounts) {
    const Exit one = exits_of({at(1, entry), at(10, exit, hlt_exit, flag_vmx),
                               at(20, switch_out, 0, flag_preempted), at(5020, switch_in),
                               at(5021, halt_end, 5010), at(5022, entry)})
                         .at(0);
    EXPECT_EQ(one.split[Phase::waiting], 5000U);
}

TEST(Wakes, ThreadThatStarvesAfterAnEarlyWakeIsSeen) {
    for (const bool is_runnable : {false, true}) {
        ExitTracker tracker({});
        for (const Event& event : halt_woken_at(9000))
            if (event.time <= 10'100) tracker.add(event);
        u64 latency = 0;
        for (const u64 now : {1 * second, 2 * second})
            tracker.visit_open(
                now, millisecond, [&](const Stall& stall) { latency = stall.latency(); },
                [&](u32) { return is_runnable; });
        EXPECT_EQ(latency, is_runnable ? 2 * second - 10'100 : 0);
    }
}

// The guest takes a tick every 1,000 ns, and runs for `guest_run` of them.
std::vector<Event> wait_for_page(u64 ticks, u64 guest_run, bool guest_halts) {
    std::vector<Event> events{at(1, entry)};
    for (u64 time = 1000; time <= 1000 * ticks; time += 1000) {
        const u64 end = time + 1000 - guest_run;
        events.insert(events.end(), {at(time, exit, guest_halts ? hlt_exit : 48, flag_vmx),
                                     at(time + 5, page_wait), at(time + 6, switch_out),
                                     at(end - 6, wake), at(end - 4, switch_in)});
        if (guest_halts) events.push_back(at(end - 3, halt_end, end - time - 4));
        if (time == 1000 * ticks) events.push_back(at(end - 2, page_ready));
        events.push_back(at(end, entry));
    }
    return events;
}

TEST(PageWaits, TicksDoNotCutTheStall) {
    for (const bool guest_halts : {false, true}) {
        const std::vector<Event> events = wait_for_page(600, 20, guest_halts);
        const std::vector<Stall> stalls = stalls_of(events);
        ASSERT_EQ(stalls.size(), 1U);
        EXPECT_EQ(stalls[0].latency(), 600'000U - 20);
        EXPECT_EQ(stalls[0].split.total(), stalls[0].latency());
        EXPECT_EQ(stalls[0].exits(), 600U);
        EXPECT_EQ(exits_of(events).size(), 600U);
    }
}

TEST(PageWaits, VcpuThatNeverGetsToSleepIsStalledToo) {
    for (const bool guest_halts : {false, true}) {
        std::vector<Event> events{at(1, entry)};
        for (u64 time = 1000; time <= 600'000; time += 1000) {
            const bool is_fault = time == 1000 || !guest_halts;
            events.push_back(at(time, exit, is_fault ? 48 : hlt_exit, flag_vmx));
            events.push_back(is_fault ? at(time + 5, page_missing) : at(time + 900, halt_end, 890));
            if (time == 600'000) events.push_back(at(time + 950, page_ready));
            events.push_back(at(time + 980, entry));
        }
        const std::vector<Stall> stalls = stalls_of(events);
        ASSERT_EQ(stalls.size(), 1U);
        EXPECT_NEAR(stalls[0].latency(), 600'000, 1000);
        EXPECT_EQ(stalls[0].exits(), 600U);
    }
}

TEST(PageWaits, GuestThatHasOtherWorkIsNotStalled) {
    for (const Stall& stall : stalls_of(wait_for_page(600, 900, true)))
        EXPECT_LT(stall.latency(), 2000U);
}

TEST(PageWaits, StayOpenAfterEachEvent) {
    std::vector<Event> events = wait_for_page(600, 20, true);
    events.resize(events.size() - 2);
    ExitTracker tracker({}, [](const Stall&) {});
    for (const Event& event : events) {
        tracker.add(event);
        u64 begin = 0;
        tracker.visit_open(event.time, 100'000, [&](const Stall& stall) { begin = stall.begin; });
        if (event.time < 103'000) continue;
        ASSERT_EQ(begin, 1000U) << event.time;
    }
}

TEST(PageWaits, PageThatNeverComesIsAnOpenStall) {
    std::vector<Event> events = wait_for_page(600, 20, false);
    events.resize(events.size() - 4);
    ExitTracker tracker({}, [](const Stall&) {});
    for (const Event& event : events) tracker.add(event);
    u64 latency = 0;
    tracker.visit_open(600'500, 100'000, [&](const Stall& stall) { latency = stall.latency(); });
    EXPECT_EQ(latency, 599'500U);
}

}  // namespace
}  // namespace kvmpt
