// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "expect.h"
#include "recorder/excerpts.h"
#include "scripted_probes.h"
#include "store/notes.h"
#include "wording/names.h"
#include "wording/story.h"

namespace kvmpt {

using Root = Cause::Kind;

constexpr u32 vmm = 100, vcpu = 101, first = 102, second_holder = 103, third = 104, bystander = 200;
constexpr u64 big_lock = 0x1000, other_lock = 0x2000;

// Each thread has a CPU to itself, which has its number, unless a test says otherwise.
class Chains : public testing::Test {
protected:
    static u32 pid_of(u32 tid) { return tid < bystander ? vmm : tid; }

    void switch_on(u16 cpu, u64 time, u32 from, u8 state, u32 to, u64 object = 0) {
        probes.events.push_back({.time = time,
                                 .standing = {object, user_site, kernel_site},
                                 .tid = from,
                                 .pid = pid_of(from),
                                 .other = to,
                                 .other_pid = pid_of(to),
                                 .detail = priorities.contains(to) ? priorities[to] : 120,
                                 .cpu = cpu,
                                 .switches = ++switches[from],
                                 .other_switches = switches[to],
                                 .type = PROBE_SWITCH,
                                 .state = state});
    }

    void sleep(u32 tid, u64 time, u8 state = PROBE_ASLEEP, u64 object = 0) {
        sleeps[tid] = {state, object};
        switch_on(tid, time, tid, state, 0, object);
    }

    void wake(u32 tid, u64 time, u32 waker, u8 source = PROBE_BY_TASK, bool runs = true) {
        probes.events.push_back({.time = time,
                                 .standing = {sleeps[tid].second, user_site, kernel_site},
                                 .tid = tid,
                                 .pid = pid_of(tid),
                                 .other = waker,
                                 .other_pid = source == PROBE_BY_DISK ? 0 : pid_of(waker),
                                 .detail = waker,
                                 .cpu = u16(tid),
                                 .switches = switches[tid],
                                 .other_switches = switches[waker],
                                 .type = PROBE_WAKE,
                                 .state = sleeps[tid].first,
                                 .source = source});
        if (runs) switch_on(tid, time, 0, PROBE_READY, tid);
    }

    void see(u32 tid, u64 time, u8 state) {
        probes.events.push_back({.time = time,
                                 .tid = tid,
                                 .pid = pid_of(tid),
                                 .cpu = u16(tid),
                                 .switches = switches[tid],
                                 .type = PROBE_SNAPSHOT,
                                 .state = state});
    }

    void find_holder(u32 tid, u32 holder) {
        probes.stacks.push_back(RawStack{.head = {.type = PROBE_SLEEP,
                                                  .tid = tid,
                                                  .pid = vmm,
                                                  .switches = switches[tid],
                                                  .time = 4000},
                                         .lock_holder = holder});
    }

    // Of a sleep in the present call site. `functions` has the frame's name.
    void take_stack(u32 tid, u64 time, u64 frame) {
        probes.stacks.push_back(RawStack{.head = {.type = PROBE_SLEEP,
                                                  .tid = tid,
                                                  .user_site = user_site,
                                                  .kernel_site = kernel_site,
                                                  .kernel_frames = 1,
                                                  .time = time,
                                                  .kernel = {frame}}});
    }

    // Sleeps on a timer for `asleep`, and runs for `running`, again and again. Returns the end.
    u64 retry(u64 time, u32 times, u64 asleep, u64 running, u64 frame) {
        for (u32 i = 0; i < times; ++i, time += asleep + running) {
            kernel_site = frame * times + i;
            sleep(vcpu, time);
            take_stack(vcpu, time + asleep, frame);
            wake(vcpu, time + asleep, 0, PROBE_BY_TIMER);
        }
        return time;
    }

    // The stall from 1000 to `end`, by way of an excerpt in a file.
    void diagnose_until(u64 end, bool is_unfinished = false) {
        Stall stall{{.begin = 1000, .end = end, .pid = vmm, .tid = vcpu, .stretches = stretches}};
        if (is_unfinished) stall.ending = Exit::Ending::open;
        if (request) stall.subject = *request;
        if (storm) std::tie(stall.subject, stall.reason) = std::pair(Storm{100}, *storm);
        stall.split[phase] = end - 1000;
        probes.source.read_events(0);
        probes.source.read_stacks();
        const Scope scope{vcpu, 1000, {1000, end}, is_unfinished ? end : 0};
        ProcessTable processes({}, ProcessTable::Code::of_none);
        Unwinders unwinders(std::launch::deferred);
        std::vector<RawExcerpt> cut =
            cut_excerpts(std::array{WantedExcerpt{stall, scope}}, probes.source);
        unwinders.add(cut.empty() ? RawExcerpt{{{Scope()}}} : std::move(cut[0]), probes.source,
                      processes);
        note = encode_note(unwinders.take(0).at(0).excerpt);
        stored.excerpts.push_back(std::make_shared<Excerpt>(std::get<Excerpt>(decode_note(note))));
        StackNames names({}, {});
        diagnosis = diagnose(stall, stored, facts, names, absence_namer(facts));
    }

    // Each cause's kind and thread, with its time.
    std::map<std::pair<Root, u32>, u64> roots(u64 end, bool is_unfinished = false) {
        diagnose_until(end, is_unfinished);
        std::map<std::pair<Root, u32>, u64> times;
        for (const Cause& cause : diagnosis.causes) {
            // Whether the vCPU's own code has stacks is not what these tests are about.
            const Root kind = cause.kind == Root::own_code_unseen ? Root::own_code : cause.kind;
            for (const Share& share : cause.neighbours)
                times[{kind, share.party.tid}] += share.time;
            if (cause.neighbours.empty()) times[{kind, cause.path.back()->tid}] += cause.time;
        }
        return times;
    }

    // The root cause's key and text.
    std::string told(u64 end = 5000, bool is_unfinished = false) {
        diagnose_until(end, is_unfinished);
        const Story story = story_of(diagnosis);
        return fmt::format("{}: {}", story.key, story.text);
    }

    void signal_vcpu(u64 time) {
        probes.events.push_back({.time = time,
                                 .tid = vcpu,
                                 .pid = vmm,
                                 .other = first,
                                 .other_pid = vmm,
                                 .detail = SIGUSR1,
                                 .type = PROBE_SIGNAL});
    }

    static auto has(Root kind, u32 tid, u64 time) {
        return testing::Pair(testing::Pair(kind, tid), time);
    }

    ScriptedProbes probes;
    std::map<u32, u16> switches;
    std::map<u32, u32> priorities;
    std::map<u32, std::pair<u8, u64>> sleeps;
    u32 user_site = 0, kernel_site = 0;  // of the sleeps from now on
    Phase phase = Phase::vmm;            // of all the stall
    std::vector<Stretch> stretches;
    std::optional<SlowIo> request;  // with one, the stall is of slow I/O
    std::optional<Reason> storm;    // with one, it is a storm of those exits
    std::string note;
    CatchEvents stored;
    Facts facts;
    Diagnosis diagnosis;
};

}  // namespace kvmpt
