// SPDX-License-Identifier: GPL-2.0
// Adds the selected exits up for kvmpt report and kvmpt top.
#include "report/summary.h"

#include "wording/names.h"

namespace kvmpt {
namespace {

constexpr size_t max_intervals = 400, max_addresses = 200'000;

void merge(Summary::Step& into, const Summary::Step& from) {
    if (!into.count) into.wall_time = from.wall_time;
    into.count += from.count;
    into.sum += from.sum;
    into.max = std::max(into.max, from.max);
}

class Summarizer {
public:
    Summarizer(Query& query, size_t slowest) : query_(query), slowest_(slowest) {}

    Summary run() {
        query_.scan({.exit = std::bind_front(&Summarizer::on_exit, this),
                     .stall = std::bind_front(&Summarizer::on_stall, this),
                     .period = std::bind_front(&Summarizer::on_period, this),
                     .disk_period = [this](Recording&,
                                           const DiskPeriod& one) { disks_[one.key].add(one.row); },
                     .guest_state = std::bind_front(&Summarizer::on_guest_state, this),
                     .after_file = std::bind_front(&Summarizer::after_file, this)});
        for (const auto& [key, row] : out_.rows) out_.total.add(row);
        out_.slowest = slowest_.findings();
        out_.losses = query_.losses();
        out_.damage = query_.damage();
        out_.slower_than = query_.threshold();
        out_.unseen_io = query_.unseen_io();
        out_.days = query_.selection().days_covered();
        // Only the index has the moments since the last period.
        out_.counts_another_span |=
            query_.selection().has_time_of_day() && out_.counted.begin > out_.counted.end;
        return std::move(out_);
    }

private:
    // A flight recording's counts are of whole periods, and lack the period that is not over.
    [[nodiscard]] Interval counted_span(const Facts& facts) const {
        const u64 last = facts.counted_until ? facts.counted_until : facts.last_time;
        const Interval selected = query_.selection().clamp(facts, {facts.first_time, last});
        return selected.with(periods_);
    }

    void after_file(Recording& recording) {
        const Facts& facts = recording.facts();
        for (const auto& [key, row] : std::exchange(rows_, {}))
            out_.rows[{index_of(facts, key.vm), key.vcpu, key.reason}].add(row);
        for (const auto& [key, row] : std::exchange(disks_, {}))
            out_.disks[{index_of(facts, key.vm), key.device, key.backing}].add(row);
        for (const auto& [party, time] : std::exchange(behind_, {}))
            out_.waited_behind[name_of(party, facts)] += time;

        const auto [begin, end] = counted_span(facts);
        const auto [asked_begin, asked_end] = query_.selection().clamp(facts, facts.span());
        if (begin <= end) {
            out_.duration += end - begin;
            out_.counted.begin = std::min(out_.counted.begin, begin);
            out_.counted.end = std::max(out_.counted.end, end);
            out_.days_counted = {std::min(out_.days_counted.begin, facts.wall_clock.at(begin)),
                                 facts.wall_clock.at(end)};
        }
        if (asked_begin <= asked_end)
            out_.counts_another_span |= begin != asked_begin || end != asked_end;
        out_.start = query_.selection().start();
        out_.is_ours = facts.info.has_value();
        elapsed_ += facts.span().length();
        periods_ = no_periods;
    }

    u32 index_of(const Facts& facts, u32 serial) {
        const auto [known, is_new] = indices_.try_emplace({facts.run(), serial}, out_.vms.size());
        if (is_new) out_.vms.push_back(facts.vm(serial));
        return known->second;
    }

    void add_to_interval(const Facts& facts, u64 time, Summary::Step part) {
        part.wall_time = facts.wall_clock.at(time);
        std::vector<Summary::Step>& all = out_.intervals;
        time = elapsed_ + time - std::min(time, facts.first_time);
        // Each halving makes the intervals twice as long.
        for (; time >> interval_shift_ >= max_intervals; ++interval_shift_) {
            for (size_t i = 1; i < all.size(); ++i) merge(all[i / 2], std::exchange(all[i], {}));
            all.resize((all.size() + 1) / 2);
        }
        out_.interval_length = 1ULL << interval_shift_;
        const size_t index = time >> interval_shift_;
        if (index >= all.size()) all.resize(index + 1);
        merge(all[index], part);
    }

    void on_exit(Recording& recording, const Exit& exit) {
        const Facts& facts = recording.facts();
        if (facts.is_below_threshold(exit)) return;
        if (exit.is_paired() && exit.split[Phase::waiting])
            for (const auto& [wait, time] : exit.waits())
                if (wait.kind == Wait::Kind::cpu) behind_[wait.other] += time;
        if (facts.is_flight()) return;
        rows_[RowKey::of(exit)].add(exit);
        if (exit.is_paired())
            add_to_interval(facts, exit.begin, {1, exit.latency(), exit.latency()});
    }

    void on_stall(Recording& recording, const Stall& stall) {
        if (!recording.facts().is_below_threshold(stall)) slowest_.add(recording, stall);
    }

    void on_period(Recording& recording, const Period& period) {
        const Histogram& latency = period.row.latency;
        rows_[period.key].add(period.row);
        add_to_interval(recording.facts(), period.begin,
                        {latency.count(), latency.sum(), latency.max()});
        periods_ = periods_.with({period.begin, period.end});
    }

    void on_guest_state(Recording& recording, const GuestState& state) {
        if (!state.has_fault) return;
        // A flight recording has them only around its catches.
        out_.addresses_are_estimates |= recording.facts().is_flight();
        Summary::Addresses& all = state.is_mmio ? out_.mmio : out_.pages;
        // Forgetting the rarest keeps the memory bounded, and the hottest stay.
        for (u64 rare = 1; all.size() >= max_addresses; rare *= 2) {
            std::erase_if(all, [&](const auto& entry) { return entry.second.total <= rare; });
            out_.addresses_are_estimates = true;
        }
        const u64 address = state.is_mmio ? state.gpa : state.gpa / page_size * page_size;
        Summary::Accesses& seen = all[{index_of(recording.facts(), state.exit.vm), address}];
        ++seen.total;
        seen.reads += state.access == Access::read;
        seen.writes += state.access == Access::write;
        seen.fetches += state.access == Access::execute;
    }

    static constexpr Interval no_periods{forever, 0};

    Query& query_;
    Slowest slowest_;
    Summary out_;
    // These four are of the present file.
    Rows rows_;  // by the VM's serial
    DiskRows disks_;
    std::map<Party, u64> behind_;
    Interval periods_ = no_periods;

    std::map<std::pair<u64, u32>, u32> indices_;  // by run and serial
    u64 elapsed_ = 0, interval_shift_ = 10;
};

}  // namespace

std::vector<std::pair<u32, Row>> Summary::totals_by_vm() const {
    std::map<u32, Row> totals;
    for (const auto& [key, row] : rows) totals[key.vm].add(row);
    return heaviest(totals, totals.size(), [](const Row& row) { return row.latency.max(); });
}

u64 Summary::waiting_with_names() const {
    u64 sum = 0;
    for (const auto& [task, time] : waited_behind) sum += time;
    return sum;
}

Summary summarize(Query& query, size_t slowest) { return Summarizer(query, slowest).run(); }

Summary summarize(const Rows& rows, const DiskRows& disks, const Vms& vms) {
    Summary out{.is_ours = true};
    std::map<u32, u32> indices;  // by serial
    const auto index_of = [&](u32 serial) {
        const auto [known, is_new] = indices.try_emplace(serial, out.vms.size());
        if (is_new) out.vms.push_back(find_or_empty(vms, serial));
        return known->second;
    };
    for (const auto& [key, row] : rows) {
        out.rows[{index_of(key.vm), key.vcpu, key.reason}] = row;
        out.total.add(row);
    }
    for (const auto& [key, row] : disks)
        out.disks[{index_of(key.vm), key.device, key.backing}] = row;
    return out;
}

}  // namespace kvmpt
