// SPDX-License-Identifier: GPL-2.0
#include "base/calendar.h"
#include "base/terminal.h"
#include "base/text.h"
#include "report/views/text.h"
#include "wording/names.h"
#include "wording/story.h"

namespace kvmpt {
namespace {

constexpr size_t most_listed = 10, most_vms_in_full = 12, most_vms_listed = 20;

std::string percent(u64 part, u64 whole) {
    return fmt::format("{:.1f}%", whole ? 100.0 * double(part) / double(whole) : 0);
}

void print_heading(std::string_view text) { fmt::print("\n{}\n", emphasized(text)); }

// For a line of a list, whose end can be spared.
void print_clipped(std::string_view line, size_t width) {
    fmt::print("{}\n", clipped(line, width));
}

void print_wrapped(std::string_view text, size_t width) {
    for (const std::string_view line : split(text, "\n")) fmt::print("{}\n", wrapped(line, width));
}

void print_rows(const Summary& summary, size_t width) {
    std::map<u32, Rows> by_vm;
    for (const auto& [key, row] : summary.rows) by_vm[key.vm][key] = row;
    for (const auto& [vm, rows] : by_vm) {
        print_heading(clipped("VM " + summary.vms[vm].label(), width));
        fmt::print("{}\n", row_heading());
        auto sorted = heaviest(rows, rows.size(), &Row::exits);
        std::ranges::stable_sort(sorted, {}, [](const auto& entry) { return entry.first.vcpu; });
        for (const auto& [key, row] : sorted)
            fmt::print("{}\n", row_text(key, row, summary.duration));
    }
}

std::string figures_of(const Row& row, u64 duration) {
    const Histogram& latency = row.latency;
    const auto time = [&](u64 value) { return latency.count() ? format_time(value) : "-"; };
    const double rate = row.rate(duration);
    return fmt::format("{:>12}{:>10}{:>8}{:>8}{:>8}{:>8}", grouped(row.exits),
                       rate < 100 ? fmt::format("{:.1f}", rate) : grouped(u64(rate)),
                       time(latency.percentile(50)), time(latency.percentile(99)),
                       time(latency.percentile(99.9)), time(latency.max()));
}

std::string heading_of_figures() {
    return fmt::format("{:>12}{:>10}{:>8}{:>8}{:>8}{:>8}", "COUNT", "RATE/s", "P50", "P99", "P99.9",
                       "MAX");
}

void print_vms(const Summary& summary) {
    constexpr size_t label_width = 25;
    const auto totals = summary.totals_by_vm();
    print_heading("The VMs with the slowest exits (--vm VM shows one's rows, and --all all)");
    fmt::print("{}{}\n", fit("VM", label_width), heading_of_figures());
    for (const auto& [vm, row] : std::span(totals).first(std::min(totals.size(), most_vms_listed)))
        fmt::print("{}{}\n", fit(summary.vms[vm].label(), label_width),
                   figures_of(row, summary.duration));
    if (totals.size() > most_vms_listed)
        fmt::print("and {} with no exit over {}\n", count_of(totals.size() - most_vms_listed, "VM"),
                   format_time(totals[most_vms_listed].second.latency.max()));
}

void print_disks(const Summary& summary, bool lists_all, size_t width) {
    if (summary.disks.empty()) return;
    print_heading("I/O requests");
    const size_t most = lists_all ? summary.disks.size() : most_vms_listed;
    for (const std::string& line : disk_lines(summary, most)) print_clipped(line, width);
}

void print_waited_behind(const Summary& summary, size_t width) {
    for (const auto& [task, time] : heaviest(summary.waited_behind, 3, std::identity()))
        print_clipped(fmt::format("  {:>28}  behind {}", format_time(time), task), width);
    if (summary.slower_than && !summary.waited_behind.empty())
        fmt::print("  {:>28}  (these cover only the {} in caught exits)\n", "",
                   format_time(summary.waiting_with_names()));
}

void print_split(const Summary& summary, size_t width) {
    const TimeSplit& split = summary.total.split;
    print_heading("Time outside the guests");
    if (!summary.is_ours) {
        print_wrapped(
            fmt::format(
                "  {} in all. Only kvmpt record can split it, and keep halts out of latencies.",
                format_time(split.total())),
            width);
        return;
    }
    for (const PhaseInfo& info : phases) {
        const u64 time = split[info.phase];
        fmt::print("  {:<20}{:>8}{:>8}\n", info.name, format_time(time),
                   percent(time, split.total()));
        if (info.phase == Phase::waiting) print_waited_behind(summary, width);
    }
}

void print_slowest(const Summary& summary, size_t width) {
    if (summary.slowest.empty()) return;
    print_heading("Slowest exits (kvmpt explain --exit ID)");
    for (const Finding& finding : summary.slowest) {
        const Stall& exit = finding.stall;
        print_wrapped(fmt::format("  {:>7}  {}  {} of {}{}{}", format_time(exit.latency()),
                                  exit.id(), exit.reason.name() + (exit.io() ? " request" : ""),
                                  printable(finding.vm().label()),
                                  exit.io() ? "" : fmt::format(" vCPU {}", vcpu_number(exit.vcpu)),
                                  exit.ending == Exit::Ending::open ? ", unfinished" : ""),
                      width);
        if (!summary.is_ours) continue;
        const Story story = story_of(finding);
        if (const u64 time = finding.wall_time())
            fmt::print("{:11}{} {}\n", "", format_moment(time), zone_at(time));
        print_clipped(fmt::format("{:11}{:.0f}% {}", "", 100 * story.share, story.text), width);
    }
}

void print_addresses(const Summary& summary, std::string_view title,
                     const Summary::Addresses& addresses, size_t width) {
    if (addresses.empty()) return;
    print_heading(fmt::format("{}{}", title,
                              summary.addresses_are_estimates ? " (counts are lower bounds)" : ""));
    fmt::print("  {:>18}{:>11}{:>11}{:>11}  VM\n", "ADDRESS", "READS", "WRITES", "FETCHES");
    for (const auto& [place, seen] : heaviest(addresses, most_listed, &Summary::Accesses::total))
        print_clipped(fmt::format("  {:>#18x}{:>11}{:>11}{:>11}  {}", place.second,
                                  grouped(seen.reads), grouped(seen.writes), grouped(seen.fetches),
                                  summary.vms[place.first].label()),
                      width);
}

}  // namespace

std::string row_heading() {
    return fmt::format("{:>4} {:<20}{}", "vCPU", "REASON", heading_of_figures());
}

std::string row_text(const RowKey& key, const Row& row, u64 duration) {
    return fmt::format("{:>4} {:<20}{}", vcpu_number(key.vcpu), key.reason.name(),
                       figures_of(row, duration));
}

std::vector<std::string> disk_lines(const Summary& summary, size_t most) {
    if (summary.disks.empty()) return {};
    constexpr std::string_view layout = "{:>11}{:>8}{:>8}{:>8}{:>8}  {}";
    std::vector<std::string> lines{
        fmt::format(layout, "COUNT", "P50", "P99", "MAX", "OLDEST", "DEVICE")};
    const auto longest = [](const DiskRow& row) { return std::max(row.latency.max(), row.oldest); };
    const auto time = [](u64 value) { return value ? format_time(value) : "-"; };
    for (const auto& [key, row] : heaviest(summary.disks, most, longest))
        lines.push_back(
            fmt::format(layout, grouped(row.latency.count()), time(row.latency.percentile(50)),
                        time(row.latency.percentile(99)), time(row.latency.max()), time(row.oldest),
                        summary.vms[key.vm].label() + " " + disk_text(key.device, key.backing)));
    if (summary.disks.size() > most)
        lines.push_back("and " + count_of(summary.disks.size() - most, "quicker disk"));
    return lines;
}

std::string coverage_text(const std::vector<Interval>& days) {
    if (days.empty()) return "";
    u64 missing = 0;
    for (size_t i = 1; i < days.size(); ++i) missing += days[i].begin - days[i - 1].end;
    const std::string span = "From " + format_moments(days.front().begin, days.back().end);
    if (!missing) return span + ".";
    return fmt::format("{}; {} of that is not on record.", span, format_time(missing));
}

std::vector<std::string> histogram_lines(const Histogram& histogram, size_t lines, size_t width) {
    if (!histogram.count() || !lines) return {};
    const u64 first = std::bit_width(Histogram::lowest_in(histogram.buckets()[0].first) | 1) - 1;
    const u64 end = std::min<u64>(std::bit_width(histogram.max() | 1), 62),
              step = (end - first + lines - 1) / lines;
    std::vector<std::pair<u64, u64>> bars;
    u64 tallest = 1;
    for (u64 power = first, below = 0; power < end; power += step) {
        const u64 bound = 1ULL << std::min(power + step, end);
        bars.emplace_back(bound, histogram.count_below(bound) - below);
        below += bars.back().second;
        tallest = std::max(tallest, bars.back().second);
    }
    const u64 room = std::max<u64>(width, 30) - 25;
    std::vector<std::string> out;
    out.reserve(bars.size());
    for (const auto& [bound, count] : bars)
        out.push_back(fmt::format("  < {:<7}{:>12} {}", format_time(bound), grouped(count),
                                  std::string((count * room + tallest - 1) / tallest, '#')));
    return out;
}

std::vector<std::string> caveats_of(const Summary& summary) {
    std::vector<std::string> caveats;
    if (summary.slower_than)
        caveats.push_back(fmt::format("A flight recording: it lists only exits slower than {}.",
                                      format_time(summary.slower_than)));
    for (const std::string& line : summary.unseen_io) caveats.push_back("Some " + line + ".");
    if (!summary.counts_another_span) return caveats;
    const auto [begin, end] = summary.counted;
    if (begin >= end)
        caveats.emplace_back("It counts exits by periods, and none that is selected had ended.");
    else
        caveats.push_back(
            fmt::format("It counts exits by whole periods, so the counts cover {} to {}.",
                        format_time(begin - summary.start), format_time(end - summary.start)));
    if (begin < end && !summary.days.empty())
        caveats.push_back(fmt::format(
            "That is {}.", format_moments(summary.days_counted.begin, summary.days_counted.end)));
    return caveats;
}

void print_summary(const Summary& summary, bool lists_all, size_t width) {
    fmt::print("{} of {} in {}\n", count_of(summary.total.exits, "exit"),
               count_of(summary.vms.size(), "VM"), format_time(summary.duration));
    if (!summary.days.empty()) print_wrapped(coverage_text(summary.days), width);
    for (const std::string& caveat : caveats_of(summary)) print_wrapped(caveat, width);
    if (summary.total.exits) {
        if (lists_all || summary.vms.size() <= most_vms_in_full)
            print_rows(summary, width);
        else
            print_vms(summary);
        print_split(summary, width);
    }
    print_disks(summary, lists_all, width);
    print_slowest(summary, width);
    print_addresses(summary, "Hottest guest pages", summary.pages, width);
    print_addresses(summary, "Hottest MMIO addresses", summary.mmio, width);
    const std::string losses = summary.losses.describe();
    fmt::print("\n");
    print_wrapped(losses.empty() ? "Nothing was lost." : losses, width);
}

}  // namespace kvmpt
