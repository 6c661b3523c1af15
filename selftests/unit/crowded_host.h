// SPDX-License-Identifier: GPL-2.0
// A made-up host with many VMs, whose stalls are planned from a seed and so are known.
#pragma once

#include <linux/kvm.h>

#include <random>

#include "base/interval.h"
#include "base/units.h"
#include "model/event.h"
#include "sources/exits/bpf/vcpus.h"
#include "sources/kernel/bpf/records.h"

namespace kvmpt::crowd {

constexpr u64 dawn = 100 * second, dusk = 220 * second;
constexpr u32 most_vms = 500;

struct PlannedStall {
    enum class Cause : u8 { disk, timer, neighbour };

    u32 vm = 0;  // from 1 on; it has the CPU of that number to itself, but for a neighbour
    Interval when;
    Cause cause{};

    [[nodiscard]] u32 pid() const { return 1000 + 2 * vm; }
    [[nodiscard]] u32 tid() const { return pid() + 1; }
    [[nodiscard]] u32 neighbour() const { return 10'000 + vm; }
    [[nodiscard]] const char* label() const {
        return std::array{"disk", "timer", "neighbour"}[size_t(cause)];
    }
    // As a recorder that starts during it would find its vCPU.
    [[nodiscard]] found_vcpu found() const {
        const bool sleeps = cause != Cause::neighbour;
        return {.pid = pid(),
                .tid = tid(),
                .cpu = vm,
                .reason_for_vmm = KVM_EXIT_IO,
                .is_in_kvm = !sleeps,
                .is_asleep = sleeps};
    }
};

class Host {
public:
    explicit Host(u32 seed) : random_(seed) {
        vms = seed % 2 ? most_vms : u32(pick(2, 100));
        stalls_of_.resize(vms + 1);
        for (u64 bursts = pick(1, 4); bursts; --bursts) plan_burst();
        for (int freezes = 0; freezes < 30; ++freezes) plan_alone(pick(second, 2 * second));
        for (int hangs = 0; hangs < 5; ++hangs) plan_alone(pick(6 * second, 45 * second));
        for (u64 tenants = pick(1, 8); tenants; --tenants) plan_noisy_tenant();
        for (u32 vm = 1; vm <= vms; ++vm)
            for (int exits = 0; exits < 10; ++exits)
                plan(vm, pick(dawn, dusk), pick(microsecond, millisecond), any_cause());
        for (const auto& of_vm : stalls_of_)
            for (const auto& [begin, stall] : of_vm) play(stall);
        std::ranges::stable_sort(events, {}, &Event::time);
        std::ranges::stable_sort(kernel_events, {}, &probe_event::time);
    }

    u64 pick(u64 least, u64 most) { return least + random_() % (most - least + 1); }

    u32 vms = 0;
    std::vector<PlannedStall> stalls;  // and quick exits
    std::vector<Event> events;
    std::vector<probe_event> kernel_events;

private:
    using Cause = PlannedStall::Cause;

    u32 any_vm() { return u32(pick(1, vms)); }
    Cause any_cause() { return Cause(pick(0, 2)); }

    // The guest runs between two stalls for long enough that they make no storm.
    void plan(u32 vm, u64 begin, u64 length, Cause cause) {
        const Interval with_runs{begin - 20 * millisecond, begin + length + 20 * millisecond};
        std::map<u64, PlannedStall>& planned = stalls_of_[vm];
        const auto after = planned.upper_bound(with_runs.end);
        if (after != planned.begin() && std::prev(after)->second.when.meets(with_runs)) return;
        if (with_runs.begin > dawn && with_runs.end < dusk)
            planned[begin] = {vm, {begin, begin + length}, cause};
    }

    void plan_alone(u64 length) { plan(any_vm(), pick(dawn, dusk - length), length, any_cause()); }

    // One disk holds up most VMs, one after the other, and lets them all go at once.
    void plan_burst() {
        const u64 length = pick(0, 2) ? pick(second, 8 * second) : pick(100 * millisecond, second);
        const u64 end = pick(dawn + length, dusk);
        for (u32 vm = 1; vm <= vms; ++vm) {
            const u64 own_length = pick(length * 2 / 3, length);
            if (pick(0, 9)) plan(vm, end - own_length, own_length, Cause::disk);
        }
    }

    void plan_noisy_tenant() {
        const u32 vm = any_vm();
        const Cause cause = any_cause();
        const u64 usual = pick(12, 80) * millisecond;
        for (u64 time = dawn; time < dusk; time += usual + pick(30, 200) * millisecond)
            plan(vm, time, pick(usual * 9 / 10, usual), cause);
    }

    void play(const PlannedStall& stall) {
        stalls.push_back(stall);
        const auto [begin, end] = stall.when;
        const auto add = [&](u64 time, Kind kind, u64 value = 0, u8 flags = 0) {
            events.push_back({.time = time,
                              .value = value,
                              .pid = stall.pid(),
                              .tid = stall.tid(),
                              .vm = stall.vm,
                              .kind = kind,
                              .flags = flags,
                              .cpu = u16(stall.vm)});
        };
        const bool sleeps = stall.cause != Cause::neighbour;
        const u64 interrupt = 1, port_io = 30;
        add(begin, Kind::exit, sleeps ? port_io : interrupt, flag_vmx);
        if (sleeps) add(begin + 1, Kind::to_vmm, KVM_EXIT_IO);
        add(begin + 2, Kind::switch_out, 0, sleeps ? 0 : flag_preempted);
        if (sleeps) add(end - 3, Kind::wake);
        add(end - 2, Kind::switch_in);
        if (sleeps) add(end - 1, Kind::from_vmm);
        add(end, Kind::entry);
        play_scheduler(stall);
    }

    void play_scheduler(const PlannedStall& stall) {
        constexpr std::array<u8, 3> states{PROBE_ASLEEP_FOR_IO, PROBE_ASLEEP, PROBE_READY};
        const u32 other = stall.cause == Cause::neighbour ? stall.neighbour() : 0;
        probe_event event{.time = stall.when.begin + 2,
                          .tid = stall.tid(),
                          .pid = stall.pid(),
                          .other = other,
                          .other_pid = other,
                          .detail = 120,
                          .cpu = u16(stall.vm),
                          .switches = ++switches_[stall.tid()],
                          .other_switches = switches_[other],
                          .type = PROBE_SWITCH,
                          .state = states[size_t(stall.cause)]};
        kernel_events.push_back(event);
        probe_event wake_up = event;
        wake_up.time = stall.when.end - 3;
        wake_up.type = PROBE_WAKE;
        wake_up.source = stall.cause == Cause::disk ? PROBE_BY_DISK : PROBE_BY_TIMER;
        if (!other) kernel_events.push_back(wake_up);
        std::swap(event.tid, event.other);
        std::swap(event.pid, event.other_pid);
        event.other_switches = std::exchange(event.switches, ++switches_[other]);
        event.time = stall.when.end - 2;
        event.state = PROBE_ASLEEP;
        kernel_events.push_back(event);
    }

    std::mt19937_64 random_;
    std::vector<std::map<u64, PlannedStall>> stalls_of_;  // by VM and begin
    std::map<u32, u16> switches_;                         // by tid
};

}  // namespace kvmpt::crowd
