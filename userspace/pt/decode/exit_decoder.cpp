// SPDX-License-Identifier: GPL-2.0
// Lays the trace of each CPU that an exit ran on beside the exit's stretches.
#include "pt/decode/exit_decoder.h"

#include <algorithm>

namespace kvmpt {
namespace {

// Between a record and the pause or resume beside it, as when firmware or a hypervisor takes the
// CPU.
constexpr u64 longest_stall = 250 * millisecond;
// Steps after a resume are held back in case the guest's run is still to come. This many are taken
// as the exit's own, as when an interrupt came before its record.
constexpr size_t longest_lead = 1000;
// Far more than lie between two PSBs.
constexpr size_t most_steps_of_one_time = 1'000'000;
// With per-task events, the trace resumes this soon after the scheduler's record of the switch.
constexpr u64 longest_switch = 20 * microsecond;

// A visit is a stay on one CPU.
bool continues_visit(const Stretch& last, const Stretch& next) {
    return last.on_cpu && next.on_cpu && next.cpu == last.cpu && next.begin == last.end;
}

bool begins_exit(const HostTime& exit, std::span<const Stretch> visit) {
    return visit.front().begin == exit.begin && exit.guest_since;
}

void add_absence(const Stretch& stretch, TreeBuilder& tree) {
    const std::optional<Wait> wait = stretch.wait();
    tree.begin_absence(wait ? Absence{Absence::Kind::wait, *wait} : Absence{Absence::Kind::halt});
    tree.spend(stretch.end, stretch.phase);
}

}  // namespace

// A step has the time of the last timestamp before it. Where those are rare, the thread's way out
// of the scheduler, and whatever it did next, seem to come before it had the CPU.
void add_to_lead(std::vector<Step>& lead, const Step& step) {
    using enum Step::Kind;
    const bool has_left_scheduler = is_scheduler(lead[0].function) &&
                                    (lead.size() > 1 || step.kind == ret || step.kind == jump);
    if (has_left_scheduler && step.time == lead[0].time && step.is_in_code() &&
        !step.switches_tasks())
        return lead.push_back(step);
    lead = {step};
    if (!step.is_gap()) lead[0].kind = step.function ? resume : lost;
}

ExitDecoder::ExitDecoder(const Trace& trace, HostCode& code, AbsenceNamer name_absence,
                         Observer observer)
    : trace_(trace),
      name_absence_(std::move(name_absence)),
      observer_(std::move(observer)),
      blocks_(code) {}

// Moves the flow to the start of a visit, and returns the steps that its tree begins with. At the
// start of an exit those are all since the resume, which comes before the exit's record. Otherwise
// the first says where the CPU was.
std::vector<Step> ExitDecoder::lead_in(Flow& flow, const HostTime& exit, Stretches visit) {
    const u64 begin = visit.front().begin;
    const bool is_first = begins_exit(exit, visit);
    const u64 earliest_resume =
        std::max(exit.guest_since, begin - std::min(begin, longest_stall)) + 1;
    flow.approach(is_first ? earliest_resume : begin, begin, exit.pid);

    std::vector<Step> lead{{.kind = Step::Kind::lost}};
    bool has_resumed = false;
    for (const Step* step = flow.peek(); step && step->time < begin; step = flow.peek()) {
        if (lead.size() >= (has_resumed ? longest_lead : most_steps_of_one_time)) break;
        if (has_resumed && step->switches_tasks()) break;
        const bool is_resume =
            is_first && step->kind == Step::Kind::resume && step->time > exit.guest_since;
        has_resumed = is_resume || (has_resumed && step->is_in_code());
        if (is_resume) lead.clear();
        if (has_resumed)
            lead.push_back(*step);
        else
            add_to_lead(lead, *step);
        flow.pop();
    }

    const Step* next = flow.peek();
    // With no timestamp in the visit, nothing says which of the tasks that share one is this.
    if (flow.has_just_switched() && next && next->time > visit.back().end)
        return {{.kind = Step::Kind::lost}};
    const u64 soon = std::min(visit.back().end, begin + longest_switch);
    if (lead[0].kind == Step::Kind::lost && next && !next->is_gap() && next->time <= soon)
        lead.clear();
    return lead;
}

// The last visit takes in the trace up to the pause, which comes after the entry's record.
void ExitDecoder::add_visit(const HostTime& exit, Stretches visit, TreeBuilder& tree) {
    const u64 end = visit.back().end;
    const bool is_last = end == exit.end && exit.ending == Exit::Ending::entry;
    const u32 cpu = visit.front().cpu;
    const auto spend_until = [&](u64 time) {
        for (; visit.size() > 1 && visit.front().end <= time; visit = visit.subspan(1))
            tree.spend(visit.front().end, visit.front().phase);
        tree.spend(std::min(time, end), visit.front().phase);
    };
    // A visit may begin before the switch to its thread.
    bool has_begun = false;
    const auto take = [&](const Step& step) {
        has_begun |= step.kind == Step::Kind::call && is_scheduler(step.function);
        tree.apply(step);
        if (observer_) observer_(cpu, step);
    };
    const auto leads_to_pause = [&](const Step& step) {
        return is_last && step.kind != Step::Kind::resume && !step.is_gap() &&
               step.time <= end + longest_stall;
    };

    Flow& flow = flows_.try_emplace(cpu, trace_, blocks_, cpu).first->second;
    std::ranges::for_each(lead_in(flow, exit, visit), take);
    has_begun |= flow.has_just_switched();
    while (const Step* step = flow.peek()) {
        if (step->time > end && !leads_to_pause(*step)) break;
        // What follows is another task's, though its timestamps may be as old as this visit.
        if (has_begun && step->switches_tasks()) break;
        spend_until(step->time);
        take(*step);
        if (step->kind == Step::Kind::pause && step->time >= end) break;
        flow.pop();
    }
    spend_until(end);
}

DecodedExit ExitDecoder::decode(const HostTime& exit, u64 shortest_slice) {
    const Absence unlisted{Absence::Kind::unlisted};
    DecodedExit out;
    TreeBuilder tree(exit.begin, shortest_slice, out.slices, name_absence_);
    u64 reached = exit.begin;
    for (Stretches rest = exit.stretches; !rest.empty();) {
        if (rest[0].begin > reached) {
            tree.begin_absence(unlisted);
            tree.skip(rest[0].begin);
        }
        size_t count = 1;
        while (count < rest.size() && continues_visit(rest[count - 1], rest[count])) ++count;
        if (rest[0].on_cpu)
            add_visit(exit, rest.first(count), tree);
        else
            add_absence(rest[0], tree);
        reached = rest[count - 1].end;
        rest = rest.subspan(count);
    }
    out.tree = tree.finish();
    if (exit.lacks_stretches()) add_unlisted(exit, name_absence_, out.tree);
    return out;
}

}  // namespace kvmpt
