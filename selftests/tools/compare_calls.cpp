// SPDX-License-Identifier: GPL-2.0
// Usage: perf script --itrace=cr --ns -F cpu,time,ip,addr | compare_calls RECORDING
// Checks that the calls and returns of each exit are an unbroken run of those that perf gives.
// An exit's lead is those that come before its record.
#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

#include "report/recording.h"

using namespace kvmpt;

namespace {

// Tracing begins with a branch from 0, and ends with one to 0.
struct Branch {
    u64 time, from, to;

    bool operator==(const Branch& other) const {
        return to == other.to && (!to || from == other.from);
    }
};
using Branches = std::map<u32, std::vector<Branch>>;

// Lines read "[001] 15.166157123: ffffffff81000000 => ffffffff81000040".
Branches read_perf() {
    Branches all;
    for (std::array<char, 512> line{}; fgets(line.data(), line.size(), stdin);) {
        char *arrow = strstr(line.data(), "=>"), *at = strchr(line.data(), '[');
        if (!arrow || !at) continue;
        const u32 cpu = strtoul(at + 1, &at, 10);
        const u64 seconds = strtoul(at + 1, &at, 10),
                  time = seconds * second + strtoul(at + 1, &at, 10);
        all[cpu].push_back({time, strtoul(at + 1, nullptr, 16), strtoul(arrow + 2, nullptr, 16)});
    }
    return all;
}

bool occurs(const std::vector<Branch>& ours, const std::vector<Branch>& perfs) {
    // The decoders read a timing packet a few branches apart, and the emulator can stall in those.
    constexpr ptrdiff_t slack = 64;
    auto from = std::ranges::lower_bound(perfs, ours.front().time, {}, &Branch::time);
    auto to = std::ranges::upper_bound(perfs, ours.back().time, {}, &Branch::time);
    std::ranges::advance(from, -slack, perfs.begin());
    std::ranges::advance(to, slack, perfs.end());
    return std::search(from, to, ours.begin(), ours.end()) != to;
}

}  // namespace

int main(int, char** arguments) try {
    Branches perfs = read_perf();
    Recording recording(arguments[1], {.for_decoding = true});
    recording.load();

    std::vector<std::pair<u32, std::vector<Branch>>> visits;
    u64 exits = 0, branches = 0, wrong = 0, gaps = 0, longest_lead = 0;
    ExitDecoder decoder = recording.decoder([&](u32 cpu, const Step& step) {
        if (!step.function && step.kind != Step::Kind::pause && step.kind != Step::Kind::lost)
            ++gaps;
        if (step.kind == Step::Kind::jump || step.is_gap()) return;
        if (visits.empty() || visits.back().first != cpu || step.kind == Step::Kind::resume)
            visits.push_back({cpu, {}});
        // A visit that begins at a context switch is announced by a resume that the trace lacks.
        if (step.kind != Step::Kind::resume || visits.size() == 1)
            visits.back().second.push_back({step.time, step.from, step.to});
    });
    recording.scan({.exit = [&](const Exit& exit) {
        if (!exit.is_paired()) return;
        visits.clear();
        decoder.decode(exit);
        std::erase_if(visits, [](const auto& visit) { return visit.second.empty(); });
        const bool has_start = !visits.empty() && !visits.front().second.front().from,
                   has_end = !visits.empty() && !visits.back().second.back().to;
        const bool agrees = std::ranges::all_of(visits, [&](const auto& visit) {
            return branches += visit.second.size(), occurs(visit.second, perfs[visit.first]);
        });
        ++exits;
        if (!(has_start && has_end && agrees) && ++wrong <= 10)
            fmt::print(stderr, "{} has its start: {}, has its end: {}, equals perf's: {}\n",
                       exit.id(), has_start, has_end, agrees);
        if (visits.empty()) return;
        const auto is_early = [&](const Branch& branch) { return branch.time < exit.begin; };
        longest_lead =
            std::max<u64>(longest_lead, std::ranges::count_if(visits.front().second, is_early));
    }});
    fmt::print(R"({{"exits": {}, "branches": {}, "wrong": {}, "gaps": {}, "longest_lead": {}}})"
               "\n",
               exits, branches, wrong, gaps, longest_lead);
} catch (const std::exception& error) {
    return fprintf(stderr, "%s\n", error.what()), 1;
}
