// SPDX-License-Identifier: GPL-2.0
#include "pt/decode/exit_decoder.h"

#include <atomic>
#include <future>

#include "base/terminal.h"
#include "base/text.h"

namespace kvmpt {
namespace {

// Between a record and the pause or resume beside it, as when firmware or a hypervisor takes the
// CPU.
constexpr u64 longest_stall = 250 * millisecond;
// Steps after a resume are held back in case the guest's run is still to come. This many are taken
// as the exit's own, as when an interrupt came before its record.
constexpr size_t longest_lead = 1000;

bool is_halted(const Stretch& stretch) {
    return stretch.phase == Phase::halt_poll || stretch.phase == Phase::halt_sleep;
}

}  // namespace

ExitDecoder::ExitDecoder(const Recording& recording, Observer observer)
    : recording_(recording), observer_(std::move(observer)), blocks_(recording.code()) {}

void ExitDecoder::add_absence(const Stretch& stretch, TreeBuilder& tree) const {
    const std::string other = recording_.facts().task(stretch.other_tid);
    if (stretch.phase == Phase::waiting)
        tree.begin_absence(Call::Kind::waiting, stretch.other_tid
                                                    ? "[waiting for a CPU behind " + other + "]"
                                                    : "[waiting for a CPU]");
    else if (stretch.phase == Phase::blocked)
        tree.begin_absence(Call::Kind::blocked, stretch.other_tid
                                                    ? "[blocked until woken by " + other + "]"
                                                    : "[blocked]");
    else
        tree.begin_absence(Call::Kind::blocked, "[halted, not counted]");
    tree.spend(stretch.end, !is_halted(stretch));
}

// A visit is a stay on one CPU. At an exit's two ends it takes in the trace from the resume and up
// to the pause, which coarse timing would otherwise put outside.
void ExitDecoder::add_visit(const Exit& exit, Stretches visit, TreeBuilder& tree) {
    const u64 begin = visit.front().begin, end = visit.back().end;
    const bool is_first = begin == exit.begin && exit.guest_since,
               is_last = end == exit.end && exit.ending == Exit::Ending::entry;
    const u32 cpu = visit.front().cpu;
    const auto spend = [&](u64 time) {
        for (; visit.size() > 1 && visit.front().end <= time; visit = visit.subspan(1))
            tree.spend(visit.front().end, !is_halted(visit.front()));
        tree.spend(std::min(time, end), !is_halted(visit.front()));
    };
    Flow& flow = flows_.try_emplace(cpu, recording_.trace(), blocks_, cpu).first->second;
    flow.approach(
        is_first ? std::max(exit.guest_since, begin - std::min(begin, longest_stall)) + 1 : begin,
        begin, exit.pid);

    // Up to the visit, only the state counts, and the steps since the last resume.
    std::vector<Step> lead{{.kind = Step::Kind::lost}};
    bool has_resumed = false;
    for (const Step* step; lead.size() < longest_lead && (step = flow.peek()) && step->time < begin;
         flow.pop()) {
        const bool starts_exit =
            is_first && step->kind == Step::Kind::resume && step->time > exit.guest_since;
        if (starts_exit || !has_resumed || !step->function || step->is_gap())
            lead.clear(), has_resumed = starts_exit;
        lead.push_back(*step);
    }
    if (!has_resumed && !lead[0].is_gap())
        lead[0].kind = lead[0].function ? Step::Kind::resume : Step::Kind::lost;
    // With per-task events, the trace resumes within the scheduler's own record of the switch.
    const Step* first = flow.peek();
    if (lead[0].kind == Step::Kind::lost && first && !first->is_gap() &&
        first->time <= std::min(end, begin + 20 * microsecond))
        lead.clear();
    const auto take = [&](const Step& step) {
        tree.apply(step);
        if (observer_) observer_(cpu, step);
    };
    std::ranges::for_each(lead, take);

    for (const Step* step; (step = flow.peek()); flow.pop()) {
        if (step->time > end && (!is_last || step->kind == Step::Kind::resume || step->is_gap() ||
                                 step->time > end + longest_stall))
            break;
        spend(step->time);
        take(*step);
        if (step->kind == Step::Kind::pause && step->time >= end) break;
    }
    spend(end);
}

Explanation ExitDecoder::explain(const Exit& exit, u64 shortest_slice) {
    Explanation out;
    TreeBuilder tree(exit.begin, shortest_slice, out.slices);
    const Stretches all = exit.stretches;
    for (size_t i = 0, end = 1; i < all.size(); i = end++) {
        if (i && all[i].begin > all[i - 1].end) {
            tree.begin_absence(Call::Kind::gap, "[gap: too many context switches to list]");
            tree.spend(all[i].begin, false);
        }
        while (all[i].on_cpu && end < all.size() && all[end].on_cpu && all[end].cpu == all[i].cpu &&
               all[end].begin == all[end - 1].end)
            ++end;
        all[i].on_cpu ? add_visit(exit, all.subspan(i, end - i), tree) : add_absence(all[i], tree);
    }
    out.tree = tree.finish();
    if (const u64 unlisted = exit.latency() - std::min(exit.latency(), out.tree.total)) {
        out.tree.add_child({.name = "[gap: too many context switches to list]",
                            .kind = Call::Kind::gap,
                            .total = unlisted,
                            .self = unlisted});
        out.tree.total += unlisted;
    }
    return out;
}

size_t DecoderPool::threads() {
    constexpr int most = 16;  // each has a cache of some megabytes
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof(allowed), &allowed) == 0
               ? std::min(CPU_COUNT(&allowed), most)
               : most;
}

DecoderPool::DecoderPool(const Recording& recording, Take take) : take_(std::move(take)) {
    for (size_t i = 0; i < threads(); ++i) explainers_.emplace_back(recording);
}

void DecoderPool::add(const std::string& group, const Exit& exit) {
    waiting_.emplace_back(group, exit);
    if (waiting_.size() >= 2048 * explainers_.size()) flush();
}

void DecoderPool::flush() {
    constexpr size_t share = 256;
    // Neighbours on a CPU share a walk through its trace.
    std::ranges::sort(waiting_, {}, [](const auto& job) {
        const Exit& exit = job.second;
        return std::pair(exit.stretches.empty() ? 0 : exit.stretches[0].cpu, exit.begin);
    });
    std::atomic<size_t> next = 0;
    std::vector<std::future<void>> threads;
    for (size_t thread = 0; thread < explainers_.size(); ++thread)
        threads.push_back(std::async(std::launch::async, [&, thread] {
            for (size_t from = 0; (from = next.fetch_add(share)) < waiting_.size();)
                for (size_t i = from; i < std::min(from + share, waiting_.size()); ++i)
                    take_(thread, waiting_[i].first,
                          explainers_[thread].explain(waiting_[i].second).tree);
        }));
    for (std::future<void>& thread : threads) thread.get();
    done_ += std::exchange(waiting_, {}).size();
    if (status_is_due()) show_status(fmt::format("Decoding: {}", count_of(done_, "exit")));
}

}  // namespace kvmpt
