// SPDX-License-Identifier: GPL-2.0
#include "recorder/verdicts/verdicts.h"

#include "base/calendar.h"
#include "base/text.h"

namespace kvmpt {
namespace {

// Most stalls end before this, and are then told with their whole length.
constexpr u64 longest_wait_for_end = 5 * second;
constexpr u64 longest_wait_for_chain = 60 * second, patience_at_finish = 20 * second;

}  // namespace

Verdicts::Verdicts(Archive& archive, const Vms& vms, ProcessTable& processes, bool expects_chains,
                   Tell tell)
    : archive_(archive),
      vms_(vms),
      processes_(processes),
      expects_chains_(expects_chains),
      tell_(std::move(tell)),
      examiner_(archive.root()) {}

CatchCase Verdicts::case_of(const Entry& entry, std::shared_ptr<const Chain> chain) const {
    const Stall& stall = entry.stall;
    Facts facts{.info = archive_.info()};
    facts.wall_clock.add(stall.begin, entry.brief.wall_time);
    facts.vms[stall.vm] = entry.brief.vm;
    std::set<u32> tids, pids;
    for (const auto& [wait, time] : stall.waits()) tids.insert(wait.other.tid);
    for (const auto& [tid, task] : chain ? chain->tasks : decltype(Chain::tasks)()) {
        tids.insert(tid);
        pids.insert(task.pid);
    }
    facts.task_names = processes_.names_of(tids);
    for (const auto& [serial, vm] : vms_)
        if (pids.contains(vm.pid)) facts.vms[serial] = vm;
    return {std::move(facts), stall, std::move(chain)};
}

void Verdicts::on_catch(const Stall& stall, u64 now) {
    const auto [place, is_new] = entries_.try_emplace({stall.begin, stall.tid});
    Entry& entry = place->second;
    if (is_new) {
        entry.caught = now;
        entry.brief.wall_time = archive_.wall_time_of(stall.begin, now);
        if (vms_.contains(stall.vm)) entry.brief.vm = vms_.at(stall.vm);
    }
    entry.stall = stall;
    entry.noted = now;
    entry.checkpoints = archive_.checkpoints();
    entry.awaits_chain |= expects_chains_ && (is_new || stall.ending == Exit::Ending::entry);
    StackNames unused({}, {});
    entry.brief.update(case_of(entry, nullptr).conclude(unused));
    entry.index = archive_.index();
    if (entry.index) entry.index->add(entry.brief);
}

void Verdicts::on_chain(const UnwoundChain& unwound) {
    const auto entry = entries_.find({unwound.chain.begin, unwound.chain.tid});
    if (entry == entries_.end()) return;
    entry->second.checkpoints = archive_.checkpoints();
    auto chain = std::make_shared<Chain>(unwound.chain);
    // The recording's own copy of a file may not be there yet.
    for (const perfdata::CodeMapping& file : unwound.files)
        chain->files.push_back({file.build_id.empty()
                                    ? file.path
                                    : fmt::format("/proc/{}/root/{}", file.pid, file.path),
                                file.build_id});
    examiner_.add(case_of(entry->second, std::move(chain)));
}

void Verdicts::take(const std::vector<Catch>& verdicts) {
    for (const Catch& verdict : verdicts) {
        const auto found = entries_.find({verdict.begin, verdict.tid});
        if (found == entries_.end()) continue;
        Entry& entry = found->second;
        entry.brief.cause = verdict.cause;
        entry.awaits_chain &= verdict.is_finished != entry.brief.is_finished;
        if (entry.index) entry.index->add(entry.brief);
    }
}

void Verdicts::tick(u64 now) {
    now_ = now;
    take(examiner_.take());
    for (auto& [key, entry] : entries_) {
        const bool is_over = entry.brief.is_finished || now > entry.caught + longest_wait_for_end;
        const bool has_cause = !entry.awaits_chain || now > entry.caught + longest_wait_for_chain;
        const bool is_saved = archive_.checkpoints() > entry.checkpoints;
        if (is_over && has_cause && is_saved && !std::exchange(entry.was_told, true))
            tell_(entry.brief);
    }
    // One that goes on is noted again and again.
    std::erase_if(entries_, [&](const auto& one) {
        const Entry& entry = one.second;
        const bool is_settled = entry.brief.is_finished && !entry.awaits_chain;
        return entry.was_told && (is_settled || now > entry.noted + 10 * longest_wait_for_chain);
    });
}

void Verdicts::finish() {
    take(examiner_.take_all(patience_at_finish));
    for (const auto& [key, entry] : std::exchange(entries_, {}))
        if (!entry.was_told) tell_(entry.brief);
}

std::vector<Catch> Verdicts::open_stalls() const {
    std::vector<Catch> open;
    for (const auto& [key, entry] : entries_)
        if (entry.was_told && !entry.brief.is_finished &&
            now_ < entry.noted + 2 * open_stall_period)
            open.push_back(entry.brief);
    return open;
}

std::string announcement_of(const Catch& one) {
    return printable(fmt::format(
        "{} stalled for {}{} at {} {}: {:.0f}% {}; kvmpt explain --exit {}", one.vm.name_or_label(),
        one.is_finished ? "" : "at least ", format_time(one.latency), format_moment(one.wall_time),
        zone_at(one.wall_time), 100 * one.cause.share, one.cause.text, one.id()));
}

}  // namespace kvmpt
