// SPDX-License-Identifier: GPL-2.0
#include "report/query.h"

#include "store/directory.h"

namespace kvmpt {

namespace {

bool has_time(const CatchIndex& index, u64 time) {
    const auto holds = [&](const Catch& one) { return one.begin <= time && time <= one.end; };
    return (index.facts.first_time <= time && time <= index.facts.last_time) ||
           std::ranges::any_of(index.catches, holds);
}

}  // namespace

Query::Query(const std::string& path, const Recording::Options& options,
             Selection::Options selection)
    : name_(path), selection_(std::move(selection)) {
    for (const fs::path& earlier : directory::continued_by(path))
        recordings_.emplace_back(earlier, options);
    if (recordings_.empty() || fs::exists(path)) {
        name_ = recordings_.emplace_back(path, options).name();
    } else {
        damage_.push_back(path + " is missing, so these are the recordings rotated away from it");
        ++losses_[Loss::damaged];
    }
    if (recordings_.size() == 1 && options.for_decoding) recordings_.front().load_with_next_scan();
}

void Query::take_thresholds(const Facts& facts) {
    const Info& info = *facts.info;
    threshold_ = std::max(threshold_, info.slower_than);
    io_threshold_ = std::max(io_threshold_, info.slow_io);
    if (!info.unseen_io.empty()) unseen_io_.insert("slow I/O may be missing: " + info.unseen_io);
    for (const auto& [serial, why] : facts.unseen_io)
        if (const Vm& vm = facts.vm(serial); selection_.passes(vm))
            unseen_io_.insert(fmt::format("slow I/O of {} may be missing: {}", vm.label(), why));
}

bool Query::scan_index(const Recording& recording, const Handlers& handlers) {
    const fs::path& directory = recording.location().directory();
    const bool is_narrow = selection_.has_time_of_day() || !times_sought_.empty();
    if (directory.empty() || (!handlers.index && !is_narrow)) return false;
    const std::optional<CatchIndex> index = read_catch_index(directory);
    if (!index) return false;
    const Facts& facts = index->facts;
    if (covered_.insert(&recording).second) selection_.cover(facts);
    // A long stall is in the file of its end too.
    const auto selected =
        std::ranges::count_if(index->catches, std::bind_front(&Query::selects, this));
    if (!selection_.touches(facts) && !selected) return true;
    take_thresholds(facts);
    if (!handlers.index)
        return !times_sought_.empty() &&
               std::ranges::none_of(times_sought_, std::bind_front(has_time, std::cref(*index)));
    if (counted_.insert(&recording).second) losses_.add(facts.losses);
    handlers.index(*index);
    return true;
}

void Query::scan_file(Recording& recording, const Handlers& handlers) {
    if (scan_index(recording, handlers)) return;
    const Facts& facts = recording.facts();
    // The selection sees all that is counted, also where nobody wants it.
    const auto selected = [&](const auto& take) {
        return [&](const auto& item) {
            if (!selection_.passes(facts, item)) return;
            has_exits_ = true;
            if (take) take(recording, item);
        };
    };
    Recording::Handlers wanted{.period = selected(handlers.period)};
    if (handlers.stall) wanted.stall = selected(handlers.stall);
    if (handlers.index)
        wanted.stall = [&](const Stall& stall) {
            has_exits_ |= selection_.passes(facts, stall);
            handlers.stall(recording, stall);
        };
    if (handlers.exit || !handlers.stall) wanted.exit = selected(handlers.exit);
    if (handlers.disk_period)
        wanted.disk_period = [&](const DiskPeriod& period) {
            if (selection_.passes(facts, {period.key.vm, unknown_vcpu, Reason::of_io(false)},
                                  period.begin, period.end))
                handlers.disk_period(recording, period);
        };
    if (handlers.guest_state)
        wanted.guest_state = [&](const GuestState& state) {
            const Event& exit = state.exit;
            if (selection_.passes(facts, {exit.vm, exit.vcpu, Reason::of(exit)}, exit.time,
                                  exit.time))
                handlers.guest_state(recording, state);
        };

    if (handlers.before_file) handlers.before_file(recording);
    recording.scan(wanted);
    if (covered_.insert(&recording).second) selection_.cover(facts);
    if (counted_.insert(&recording).second) take_stock(recording);
    if (handlers.after_file) handlers.after_file(recording);
}

void Query::take_stock(const Recording& recording) {
    const Facts& facts = recording.facts();
    losses_.add(facts.losses);
    for (const std::string& text : facts.damage)
        damage_.push_back(fmt::format("{}: {}", recording.name(), text));
    const auto [begin, end] = selection_.clamp(facts, facts.span());
    if (facts.is_flight() && begin <= end) take_thresholds(facts);
}

void Query::scan(const Handlers& handlers) {
    for (auto recording = recordings_.begin(); recording != recordings_.end();) {
        try {
            scan_file(*recording, handlers);
            ++recording;
        } catch (const Corruption& corruption) {
            if (recordings_.size() == 1) throw;
            damage_.emplace_back(corruption.what());
            ++losses_[Loss::damaged];
            recording = recordings_.erase(recording);
        }
    }
    if (!std::exchange(was_scanned_, true)) selection_.require_match();
}

}  // namespace kvmpt
