// SPDX-License-Identifier: GPL-2.0
#include "report/summary.h"

namespace kvmpt {
namespace {

constexpr size_t max_intervals = 400, max_addresses = 200'000;

class Summarizer {
public:
    Summarizer(Selection& filter, size_t slowest) : filter_(filter), slowest_(slowest) {}

    void read(Recording& recording) {
        recording_ = &recording;
        recording.scan({std::bind_front(&Summarizer::on_exit, this),
                        std::bind_front(&Summarizer::on_period, this),
                        std::bind_front(&Summarizer::on_guest_state, this)});
        const Facts& facts = recording.facts();
        for (const auto& [key, row] : std::exchange(rows_, {}))
            out_.rows[{index_of(key.vm), key.vcpu, key.reason}].add(row);
        for (const auto& [tid, time] : std::exchange(behind_, {}))
            out_.waited_behind[facts.task(tid)] += time;
        out_.losses.add(facts.losses);
        const auto [from, to] = filter_.clamp(facts.first_time, facts.last_time);
        out_.duration += to - std::min(from, to);
        out_.is_ours = facts.info.has_value();
        if (facts.info) out_.slower_than = facts.info->slower_than;
        elapsed_ += facts.last_time - std::min(facts.first_time, facts.last_time);
    }

    Summary finish() {
        for (const auto& [key, row] : out_.rows) out_.total.add(row);
        out_.slowest = slowest_.findings();
        return std::move(out_);
    }

private:
    [[nodiscard]] const Facts& facts() const { return recording_->facts(); }

    u32 index_of(u32 serial) {
        const auto [known, is_new] =
            indices_.try_emplace({facts().info ? facts().info->run : 0, serial}, out_.vms.size());
        if (is_new) out_.vms.push_back(facts().vm(serial));
        return known->second;
    }

    void add_to_interval(u64 time, Summary::Interval part) {
        const auto merge = [](Summary::Interval& into, Summary::Interval from) {
            into = {into.count + from.count, into.sum + from.sum, std::max(into.max, from.max)};
        };
        std::vector<Summary::Interval>& all = out_.intervals;
        time = elapsed_ + time - std::min(time, facts().first_time);
        for (; time >> interval_shift_ >= max_intervals; ++interval_shift_) {
            for (size_t i = 1; i < all.size(); ++i) merge(all[i / 2], std::exchange(all[i], {}));
            all.resize((all.size() + 1) / 2);
        }
        out_.interval_length = 1ULL << interval_shift_;
        if (time >> interval_shift_ >= all.size()) all.resize((time >> interval_shift_) + 1);
        merge(all[time >> interval_shift_], part);
    }

    void on_exit(const Exit& exit) {
        if (!filter_.passes(facts(), exit) || facts().is_below_threshold(exit)) return;
        slowest_.add(*recording_, exit);
        if (exit.is_paired() && exit.split[Phase::waiting])
            for (const Stretch& stretch : exit.stretches)
                if (stretch.phase == Phase::waiting)
                    behind_[stretch.other_tid] += stretch.end - stretch.begin;
        if (facts().is_flight()) return;
        rows_[RowKey::of(exit)].add(exit);
        if (exit.is_paired()) add_to_interval(exit.begin, {1, exit.latency(), exit.latency()});
    }

    void on_period(const Period& period) {
        if (!filter_.passes(facts(), period.key, period.begin, period.end)) return;
        rows_[period.key].add(period.row);
        add_to_interval(period.begin, {period.row.latency.count(), period.row.latency.sum(),
                                       period.row.latency.max()});
    }

    void on_guest_state(const GuestState& state) {
        const Event& exit = state.exit;
        if (!state.has_fault ||
            !filter_.passes(facts(), {exit.vm, exit.vcpu, Reason::of(exit)}, exit.time, exit.time))
            return;
        Summary::Addresses& all = state.is_mmio ? out_.mmio : out_.pages;
        // Forgetting the rarest keeps the memory bounded, and the hottest stay.
        for (u64 rare = 1; all.size() >= max_addresses; rare *= 2) {
            std::erase_if(all, [&](const auto& entry) { return entry.second.total <= rare; });
            out_.addresses_are_estimates = true;
        }
        Summary::Accesses& seen =
            all[{index_of(exit.vm), state.is_mmio ? state.gpa : state.gpa & ~(page_size - 1)}];
        ++seen.total;
        seen.reads += state.access == Access::read, seen.writes += state.access == Access::write;
        seen.fetches += state.access == Access::execute;
    }

    Selection& filter_;
    Slowest slowest_;
    Recording* recording_ = nullptr;
    Summary out_;
    Rows rows_;  // of the present file, by the VM's serial
    std::unordered_map<u32, u64> behind_;
    std::map<std::pair<u64, u32>, u32> indices_;
    u64 elapsed_ = 0, interval_shift_ = 10;
};

}  // namespace

Summary summarize(std::deque<Recording>& recordings, Selection& filter, size_t slowest) {
    Summarizer summarizer(filter, slowest);
    for (Recording& recording : recordings) summarizer.read(recording);
    filter.require_known_names();
    return summarizer.finish();
}

}  // namespace kvmpt
