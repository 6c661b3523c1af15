// SPDX-License-Identifier: GPL-2.0
// Usage: replay-capture CAPTURE DIRECTORY [delay|drop|drift SEED | kill SEED SCENE]
// Runs the real flight recorder over a capture, on a made-up clock. DIRECTORY gets what the live
// catalogue leaves, and the journal. "kill" replays one scene once for each of its polls, with the
// VM killed just before that one, and prints a line of JSON for each.
#include <fmt/format.h>

#include "../unit/fake_probes.h"
#include "base/text.h"
#include "recorder/recorder.h"
#include "recorder/sinks/flight_sink.h"
#include "recorder/sinks/journal_sink.h"
#include "replayed_probes.h"
#include "report/finding.h"
#include "report/views/json.h"
#include "wording/incidents.h"

namespace kvmpt::replay {
namespace {

constexpr u64 threshold = 400 * millisecond, poll_period = 20 * millisecond;
constexpr u64 boot = 1'800'000'000 * second;  // on the wall clock
constexpr u32 cpus = 3, polls_for_each_delay = 40;
constexpr u64 longest_delay = 1500 * millisecond;
// A scene's replay begins this early, and goes on this long after its VM is killed.
constexpr u64 lead = 100 * millisecond, aftermath = 300 * millisecond;

// The vCPU's records, through the probes' own counting code. With guest state, none is counted.
class ReplayedExits : public FakeProbes {
public:
    ReplayedExits(std::span<const Item> items, const Capture& capture, const ReplayedProbes& probes,
                  bool has_guest_state, Losses& losses)
        : FakeProbes({threshold, Sampler::sample_after(threshold), true}, cpus, losses),
          items_(items),
          capture_(capture),
          probes_(probes),
          has_guest_state_(has_guest_state) {
        pass_time_until(items.front().time);
    }

    u64 start(EventListener& listener) override {
        listener_ = &listener;
        return FakeProbes::start(listener);
    }
    [[nodiscard]] bool is_runnable(u32 tid) const override { return probes_.is_runnable(tid); }
    [[nodiscard]] std::vector<ContextSwitch> switches(u32 cpu, Interval when,
                                                      u64 most) const override {
        return probes_.switches(cpu, when, most);
    }

    void run_until(u64 time) {
        for (; !items_.empty() && items_[0].time <= time; items_ = items_.subspan(1)) {
            const Item& item = items_[0];
            if (const auto* event = std::get_if<Event>(&item.what)) add(*event, item.time);
            if (const auto* port = std::get_if<Port>(&item.what); port && has_guest_state_)
                listener_->on_guest_state(
                    {.exit = exit_, .qualification = u64(port->number) << 16});
        }
        pass_time_until(time);
    }

private:
    void add(Event event, u64 time) {
        event.time = time;
        event.pid =
            capture_.tasks.contains(event.tid) ? capture_.tasks.at(event.tid).first : capture_.vmm;
        // The samples of I/O have numbered the VMs.
        const auto sample = std::ranges::find(capture_.io_samples, event.pid, &IoSample::pid);
        if (event.is_entry_or_exit())
            event.vm = sample == capture_.io_samples.end() ? 1 : sample->vm;
        if (event.kind == Kind::exit) exit_ = event;
        if (has_guest_state_ && !vms().empty()) return listener_->on_events({&event, 1});
        // A reader that counts learns the kind of a sleep from its switch.
        if (event.kind == Kind::halt_sleep || event.kind == Kind::page_wait) {
            sleep_ = u64(event.kind);
            return;
        }
        if (event.kind == Kind::switch_out) event.value = std::exchange(sleep_, 0);
        take(event);
    }

    std::span<const Item> items_;
    const Capture& capture_;
    const ReplayedProbes& probes_;
    bool has_guest_state_;
    EventListener* listener_ = nullptr;
    Event exit_;
    u64 sleep_ = 0;
};

// A poll that is late has missed the samples in between, but no slow request that ended then.
class ReplayedIo : public IoSource {
public:
    ReplayedIo(std::span<const IoSample> samples, const u64& now) : samples_(samples), now_(now) {}

    std::vector<IoSample> sample(const std::set<u32>& /*suspects*/) override {
        std::map<u32, std::vector<HostRequest>> ended;
        std::vector<IoSample> latest;
        for (; !samples_.empty() && samples_[0].time <= now_; samples_ = samples_.subspan(1)) {
            const IoSample& next = samples_[0];
            const auto missed = std::ranges::find(latest, next.vm, &IoSample::vm);
            if (next.has_details) detailed_[next.vm] = &next;
            if (missed == latest.end() || next.has_ended) {
                latest.push_back(next);
                continue;
            }
            std::ranges::copy_if(missed->requests, std::back_inserter(ended[next.vm]),
                                 [](const HostRequest& one) { return one.when.end != forever; });
            std::vector<FailedRequest> failures = std::move(missed->failures);
            *missed = next;
            missed->failures.insert(missed->failures.begin(), failures.begin(), failures.end());
        }
        for (IoSample& sample : latest) put_first(std::exchange(ended[sample.vm], {}), sample);
        return latest;
    }

private:
    void put_first(const std::vector<HostRequest>& ended, IoSample& sample) const {
        sample.requests.insert(sample.requests.begin(), ended.begin(), ended.end());
        if (ended.empty() || sample.has_details) return;
        // The live source would have read the disks, for those requests.
        const std::vector<VirtualDevice>& devices = detailed_.at(sample.vm)->devices;
        for (size_t i = 0; i < devices.size(); ++i) {
            if (i == sample.devices.size()) sample.devices.push_back(devices[i]);
            sample.devices[i].disks = devices[i].disks;
        }
    }

    std::span<const IoSample> samples_;
    std::map<u32, const IoSample*> detailed_;  // by VM
    const u64& now_;
};

class Replay {
public:
    Replay(const fs::path& capture, fs::path directory, const Faults& faults)
        : capture_(read_capture(capture)),
          directory_(std::move(directory)),
          code_(capture_, directory_ / "code"),
          faults_(faults),
          random_(faults.seed + 1) {
        for (const auto& [tid, task] : capture_.tasks) {
            ProcessTable::Process& process = processes_[task.first];
            process.thread_names[tid] = task.second;
            process.code = code_.mappings_of(task.first);
        }
    }

    void run_catalogue() {
        write_file(directory_ / "journal", record("perf.data", capture_.items, false));
        std::string list;
        if (capture_.io_samples.empty()) {
            const Interval storm = capture_.scenes.at("polling_of_full_uart");
            record("with-state", items_within({storm.begin - lead, storm.end + threshold}), true);
            list = fmt::format("polling_with_guest_state {} {}\n", storm.begin, storm.end);
        }
        for (const auto& [name, when] : capture_.scenes)
            list += fmt::format("{} {} {}\n", name, when.begin, when.end);
        write_file(directory_ / "stalls", list);
    }

    void kill_at_each_poll(const std::string& scene) {
        const Interval when = capture_.scenes.at(scene);
        const std::vector<Item> quiet = last_snapshots(when.begin - lead);
        for (u64 poll = when.begin + poll_period; poll < when.end; poll += poll_period) {
            const u64 time = poll - random_() % poll_period;
            const std::string journal = record("perf.data", items_with_kill(quiet, time), false);
            Query query(directory_ / "perf.data", {}, {});
            std::vector<Finding> findings = explain_chosen(query, {.slowest = 10});
            for (Finding& finding : findings) {
                finding.tree.reset();
                finding.others.clear();
            }
            fmt::print(R"({{"killed_ns":{},"journal":{},"explained":{}}})"
                       "\n",
                       time, json_string(journal), json_of(findings, query));
        }
    }

private:
    [[nodiscard]] std::span<const Item> items_within(Interval when) const {
        const std::vector<Item>& all = capture_.items;
        return {std::ranges::lower_bound(all, when.begin, {}, &Item::time),
                std::ranges::upper_bound(all, when.end, {}, &Item::time)};
    }

    // Of each of the VMM's threads, for one that sleeps through a scene has no event in it.
    [[nodiscard]] std::vector<Item> last_snapshots(u64 time) const {
        std::map<u32, std::map<size_t, Item>> last;  // by tid and kind
        for (const Item& item : items_within({0, time})) {
            if (const auto* state = std::get_if<SnapshotState>(&item.what))
                last[state->event.tid][item.what.index()] = {time, *state};
            if (const auto* stack = std::get_if<TakenStack>(&item.what);
                stack && stack->is_of_snapshot)
                last[stack->tid][item.what.index()] = {time, *stack};
            const auto* event = std::get_if<probe_event>(&item.what);
            const bool is_threads_end =
                event && event->type == PROBE_SWITCH && event->state == PROBE_UNKNOWN;
            if (is_threads_end) last.erase(event->tid);
        }
        std::vector<Item> items;
        for (const auto& [tid, of_thread] : last)
            for (const auto& [kind, item] : of_thread) items.push_back(item);
        return items;
    }

    // SIGKILL wakes all threads at once. They then end one by one, in any order, over a few polls.
    std::vector<Item> items_with_kill(std::vector<Item> items, u64 time) {
        constexpr u32 killer = 4000, ordinary_priority = 120;
        std::ranges::copy(items_within({items.front().time, time}), std::back_inserter(items));
        ReplayedProbes probes(items, capture_, code_, {}, forever);
        probes.pass_time_until(time);
        std::vector<probe_event> threads = probes.threads_of(capture_.vmm);
        std::ranges::shuffle(threads, random_);
        for (probe_event event : threads) {
            event.type = PROBE_WAKE;
            event.source = PROBE_BY_KILL;
            event.other = event.other_pid = killer;
            if (event.state >= PROBE_ASLEEP) items.push_back({++time, event});
        }
        for (const probe_event& thread : threads) {
            time += random_() % (poll_period / 2);
            if (thread.state != PROBE_RUNNING)
                items.push_back({++time, probe_event{.other = thread.tid,
                                                     .other_pid = thread.pid,
                                                     .detail = ordinary_priority,
                                                     .cpu = cpus,
                                                     .other_switches = thread.switches}});
            items.push_back({++time, probe_event{.tid = thread.tid,
                                                 .pid = thread.pid,
                                                 .cpu = cpus,
                                                 .switches = u16(thread.switches + 1)}});
            items.push_back({++time, Event{.tid = thread.tid, .kind = Kind::thread_end}});
        }
        items.push_back({time + aftermath, Port()});
        return items;
    }

    u64 next_wait() {
        const bool is_late = faults_.delays_polls && random_() % polls_for_each_delay == 0;
        return poll_period + (is_late ? random_() % longest_delay : 0);
    }

    // Returns the journal.
    std::string record(const char* name, std::span<const Item> items, bool has_guest_state) {
        const RecordOptions options{.output = directory_ / name,
                                    .slower_than = threshold,
                                    .keep = gib,
                                    .guest_state = has_guest_state};
        fs::remove_all(options.output);
        u64 now = items.front().time;
        Losses losses;
        ReplayedProbes probes(items, capture_, code_, faults_, Sampler::sample_after(threshold));
        probes.pass_time_until(now);
        ReplayedExits exits(items, capture_, probes, has_guest_state, losses);
        KernelSource kernel(probes, {[&] { return now; }, [&] { return probes.measure_offset(); }});
        Sampler sampler(kernel, threshold, {});
        const Info info{.run = boot, .slower_than = threshold, .guest_state = has_guest_state};
        Archive archive({.file = {.info = info, .isa = isa_svm},
                         .clock = [] { return wall_clock_now() - boot; }},
                        options, exits.vms(), processes_, losses);
        TraceCapture no_trace;
        std::string journal;
        JournalSink teller(
            [&](const JournalLine& line) { journal += announcement_of(line) + "\n"; });
        const auto tell = std::bind_front(&JournalSink::add, &teller);
        FlightSink flight(exits, archive, no_trace, losses,
                          {threshold, 0, &sampler, tell, std::launch::deferred, io_threshold});
        Recorder recorder(exits, {&flight, &teller});
        ReplayedIo io(capture_.io_samples, now);
        recorder.watch_io(io, io_threshold);

        recorder.start();
        while (now < items.back().time) {
            now = std::min(now + next_wait(), items.back().time);
            probes.pass_time_until(now);
            exits.run_until(now);
            recorder.step();
        }
        recorder.finish();
        return journal;
    }

    Capture capture_;
    fs::path directory_;
    StandInCode code_;
    Faults faults_;
    std::minstd_rand random_;
    ProcessTable processes_{{}, ProcessTable::Code::of_none};
};

}  // namespace
}  // namespace kvmpt::replay

int main(int count, char** arguments) try {
    using namespace kvmpt;
    const std::string_view fault = count > 4 ? arguments[3] : "";
    const auto seed = u32(count > 4 ? to_number(arguments[4]).value_or(0) : 0);
    replay::Replay replay(arguments[1], arguments[2],
                          {seed, fault == "delay", fault == "drop", fault == "drift"});
    if (fault == "kill")
        replay.kill_at_each_poll(arguments[5]);
    else
        replay.run_catalogue();
} catch (const std::exception& error) {
    return fprintf(stderr, "%s\n", error.what()), 1;
}
