// SPDX-License-Identifier: GPL-2.0
// The service on a crowded host, through restarts and a disk that hangs or fills.
#include <regex>

#include "base/text.h"
#include "crowded_host.h"
#include "expect.h"
#include "fake_probes.h"
#include "full_disk.h"
#include "recorder/sinks/journal_sink.h"
#include "recorder/sinks/metrics_sink.h"
#include "recordings.h"
#include "scripted_probes.h"
#include "wording/incidents.h"

namespace kvmpt::crowd {
namespace {

constexpr u64 threshold = 10 * millisecond;
using Times = std::map<std::string, u64>;  // by VM

std::string name_of(const PlannedStall& stall) { return fmt::format("vm{}", stall.vm); }

template <typename Item>
std::span<const Item> within(const std::vector<Item>& all, u64 after, u64 until) {
    return {std::ranges::upper_bound(all, after, {}, &Item::time),
            std::ranges::upper_bound(all, until, {}, &Item::time)};
}

struct CrowdedProbes : ScriptedProbes {
    void take(const probe_event& event) {
        events.push_back(event);
        if (event.type != PROBE_SWITCH) return;
        asleep[event.pid] = event;
        asleep.erase(event.other_pid);
        running[event.cpu] = {.tid = event.other, .pid = event.other_pid, .is_known = true};
    }
    void read_events(u64 since, Listener& into) override {
        ScriptedProbes::read_events(since, into);
        for (const auto& [cpu, task] : running) into.on_running(cpu, task);
    }
    void snapshot_stacks(u32 pid, Listener&) override {
        if (!asleep.contains(pid)) return;
        probe_event& event = events.emplace_back(asleep[pid]);
        event.time = now;
        event.type = PROBE_SNAPSHOT;
    }

    std::map<u32, probe_event> asleep;  // by pid
    std::map<u16, probe_cpu> running;
};

// What one run of the service has told.
struct Told {
    Interval uptime;
    std::vector<std::pair<u64, CatchNews>> news;  // with when
    std::vector<JournalLine> journal;
    std::string metrics;
};

class Crowds : public testing::TestWithParam<u32> {
protected:
    // Each fault has a third of the time to itself, in any order.
    Crowds() {
        std::array<Interval*, 3> faults{&downtime, &hang, &fullness};
        std::ranges::shuffle(faults, std::minstd_rand(GetParam()));
        for (u64 from = dawn; Interval * fault : faults) {
            fault->begin = from + host.pick(second, 5 * second);
            fault->end =
                fault->begin + host.pick(second, fault == &downtime ? 3 * second : 20 * second);
            from += (dusk - dawn) / faults.size();
        }
        for (const Interval uptime : {Interval{dawn, downtime.begin}, {downtime.end, dusk}})
            serve(runs.emplace_back(Told{uptime}));
    }

    void write_queue(Worker& worker, u64 now) const {
        std::optional<FullDisk> full;
        if (fullness.meets({now, now})) full.emplace();
        if (!hang.meets({now, now})) worker.wait();
    }

    void serve(Told& told) {
        const auto [start, stop] = told.uptime;
        CrowdedProbes probes;
        u64& now = probes.now = start;
        for (const probe_event& event : within(host.kernel_events, 0, start)) probes.take(event);
        probes.events.clear();
        Losses losses;
        FakeProbes exits({threshold, Sampler::sample_after(threshold), true}, host.vms + 1, losses);
        exits.pass_time_until(start);
        Worker worker(std::launch::deferred);
        Archive archive(
            {.file = {.info = {.run = boot + start, .slower_than = threshold}, .isa = isa_vmx},
             .clock = [] { return wall_clock_now() - boot; },
             .worker = &worker,
             .tell = [&](const std::string& text) { notices += text + "\n"; }},
            options, exits.vms(), processes, losses);
        TraceCapture no_trace;
        Sampler sampler(probes.source, threshold, {});
        JournalSink journal([&](const JournalLine& line) { told.journal.push_back(line); });
        std::optional<MetricsSink> metrics;
        const auto tell = [&](const CatchNews& news) {
            told.news.emplace_back(now, news);
            journal.add(news);
            metrics->count(news);
        };
        FlightSink flight(exits, archive, no_trace, losses,
                          {threshold, 0, &sampler, tell, std::launch::deferred});
        const fs::path metrics_file = directory.path() / "kvmpt.prom";
        metrics.emplace(
            exits.vms(), losses,
            MetricsSink::Options{
                .path = metrics_file, .cases = &flight.cases(), .launch = std::launch::deferred});
        Recorder recorder(exits, {&flight, &*metrics, &journal});

        recorder.start();
        for (const PlannedStall& stall : host.stalls)
            if (stall.when.begin <= start && start < stall.when.end)
                exits.find(stall.found(),
                           {.time = stall.when.begin, .vm = stall.vm, .flags = flag_vmx});
        while (now < stop) {
            const u64 last =
                std::exchange(now, std::min(stop, now + host.pick(5, 15) * millisecond));
            for (const Event& event : within(host.events, last, now)) exits.take(event);
            for (const probe_event& event : within(host.kernel_events, last, now))
                probes.take(event);
            exits.pass_time_until(now);
            recorder.step();
            write_queue(worker, now);
        }
        recorder.finish();
        told.metrics = read_file(metrics_file).value_or("");
        EXPECT_EQ(losses[Loss::triggers] + losses[Loss::exits] + losses[Loss::records], 0U);
    }

    // Nobody can see the end of one that ends while the service is down.
    [[nodiscard]] u64 visible_length(const PlannedStall& stall) const {
        const auto [begin, end] = stall.when;
        const u64 length =
            Interval{begin, downtime.meets({end, end}) ? downtime.begin : end}.length();
        return length > threshold ? length : 0;
    }

    [[nodiscard]] bool is_whole_freeze(const PlannedStall& stall) const {
        return stall.when.length() >= second && visible_length(stall) == stall.when.length();
    }

    static void expect_within_two_percent(Times reported, const Times& truth) {
        for (const auto& [vm, time] : truth)
            EXPECT_NEAR(reported[vm], time, 0.02 * double(time)) << vm;
        EXPECT_EQ(reported.size(), truth.size());
    }

    static Times in_metrics(const Told& told, const std::string& name, double unit) {
        Times sums;
        const std::regex series("kvmpt_" + name + R"re(\{vm="(\w+)".*\} (.*))re");
        std::istringstream lines(told.metrics);
        std::smatch parts;
        for (std::string line; std::getline(lines, line);)
            if (line.starts_with("kvmpt_" + name) && std::regex_match(line, parts, series))
                sums[parts[1]] += std::llround(std::stod(parts[2]) * unit);
        return sums;
    }

    void check_list() {
        Times listed, truth;
        for (const Incident& incident : find_incidents(
                 query.emplace(options.output, Recording::Options(), Selection::Options()))) {
            for (const Catch& one : incident.stalls) {
                listed[one.vm.name] += one.total;
                catches[{one.tid, one.begin}] = one;
            }
        }
        EXPECT_THAT(query->damage(), testing::IsEmpty());
        for (const PlannedStall& stall : host.stalls) {
            truth[name_of(stall)] += visible_length(stall);
            if (!is_whole_freeze(stall)) continue;
            const Catch& one = catches[{stall.tid(), stall.when.begin}];
            EXPECT_NEAR(one.latency, stall.when.length(), microsecond) << one.id();
            // No event tells what a sleep is for until it ends.
            EXPECT_EQ(one.cause.kind, stall.label()) << one.id() << ": " << one.cause.text;
        }
        expect_within_two_percent(listed, truth);
    }

    void check_explain() {
        Choice choice;
        for (const PlannedStall& stall : host.stalls)
            if (is_whole_freeze(stall))
                choice.ids.push_back(catches[{stall.tid(), stall.when.begin}].id());
        const std::vector<Finding> findings = explain_chosen(
            query.emplace(options.output, Recording::Options(), Selection::Options()), choice);
        EXPECT_EQ(findings.size(), choice.ids.size());
        for (const Finding& finding : findings) {
            const Catch explained = catch_of(finding);
            const Catch& listed = catches[Cases::key_of(finding.stall)];
            EXPECT_EQ(explained.latency, listed.latency) << listed.id();
            EXPECT_EQ(explained.cause.text, listed.cause.text) << listed.id();
        }
    }

    void check_metrics(const Told& told) const {
        Times truth;
        for (const PlannedStall& stall : host.stalls) {
            const u64 seen_length =
                Interval{stall.when.begin, std::min(stall.when.end, told.uptime.end)}.length();
            truth[name_of(stall)] +=
                seen_length > threshold ? stall.when.within(told.uptime).length() : 0;
        }
        expect_within_two_percent(in_metrics(told, "stalled_seconds_total", second), truth);
    }

    void check_journal(const Told& told) {
        std::map<u64, u64> stalls_by_incident;
        std::string text;
        for (const JournalLine& line : told.journal) {
            text += announcement_of(line) + "\n";
            if (line.longest.state == CatchNews::State::goes_on) continue;
            stalls_by_incident[line.incident] = line.tally.stalls;
            const Catch& named = line.longest.stall;
            if (!named.is_finished) continue;
            const Catch& listed = catches[{named.tid, named.begin}];
            EXPECT_EQ(named.latency, listed.latency) << named.id();
            EXPECT_EQ(named.cause.text, listed.cause.text) << named.id();
        }
        u64 in_journal = 0, counted = 0;
        for (const auto& [incident, stalls] : stalls_by_incident) in_journal += stalls;
        for (const auto& [vm, stalls] : in_metrics(told, "stalls_total", 1)) counted += stalls;
        EXPECT_EQ(in_journal, counted);
        EXPECT_LE(told.journal.size(), 60 + told.uptime.length() / second) << text;
        // Whatever the disk does.
        for (const auto& [time, news] : told.news)
            EXPECT_TRUE(news.stall.is_sum || time < news.stall.end + 7 * second) << news.stall.id();
    }

    Host host{GetParam()};
    Interval downtime, hang, fullness;
    TemporaryDirectory directory;
    RecordOptions options{
        .output = directory.path() / "perf.data", .slower_than = threshold, .keep = 64 * mib};
    ProcessTable processes{{}, ProcessTable::Code::of_none};
    std::vector<Told> runs;
    std::string notices;
    std::optional<Query> query;
    std::map<Cases::Key, Catch> catches;
};

TEST_P(Crowds, LoseNoTimeAndEveryViewAgrees) {
    EXPECT_THAT(notices, testing::HasSubstr("perf.data again"));
    check_list();
    check_explain();
    for (const Told& told : runs) {
        check_metrics(told);
        check_journal(told);
    }
}

u32 seeds() { return u32(to_number(getenv("CROWD_SEEDS") ?: "4").value_or(0)); }

INSTANTIATE_TEST_SUITE_P(Seeded, Crowds, testing::Range(1U, seeds() + 1),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace kvmpt::crowd
