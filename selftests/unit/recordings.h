// SPDX-License-Identifier: GPL-2.0
// Records from a fake source on a made-up clock, and reads the files back.
#pragma once

#include <gtest/gtest.h>
#include <linux/kvm.h>

#include "events.h"
#include "recorder/recorder.h"
#include "recorder/sinks/flight_sink.h"
#include "recorder/sinks/full_sink.h"
#include "report/finding.h"
#include "report/incidents.h"
#include "report/summary.h"
#include "wording/incidents.h"

namespace kvmpt {

constexpr u64 boot = 1'700'000'000 * second;  // on the wall clock
constexpr u64 origin = 100 * second, poll_interval = 10 * millisecond;

// One vCPU, whose exits go to the VMM.
class FakeSource : public EventSource {
public:
    void add_exits(u64 count, u64 latency, u64 guest_run) {
        for (; count; --count) {
            begin_exit(guest_run);
            end_ += latency;
            events_.push_back(at(end_ - 1, Kind::from_vmm));
            events_.push_back(at(end_, Kind::entry));
        }
    }
    void begin_exit(u64 guest_run) {
        end_ += guest_run;
        events_.push_back(at(end_, Kind::exit, 30, flag_vmx));
        events_.push_back(at(end_ + 1, Kind::to_vmm, KVM_EXIT_IO));
    }
    void add_late_wake_up(u64 idle, u64 wait) {
        events_.push_back(at(++end_, Kind::exit, hlt_exit, flag_vmx));
        for (const Kind kind : {Kind::halt_sleep, Kind::switch_out}) add(kind);
        end_ += idle;
        add(Kind::wake);
        end_ += wait;
        for (const Kind kind : {Kind::switch_in, Kind::entry}) add(kind);
    }
    // The VMM does the halting, and waits for a CPU before it gets to sleep.
    void add_preempted_halt(u64 wait, u64 idle) {
        events_.push_back(at(++end_, Kind::exit, hlt_exit, flag_vmx));
        events_.push_back(at(++end_, Kind::to_vmm, KVM_EXIT_HLT));
        events_.push_back(at(++end_, Kind::switch_out, 0, flag_preempted));
        end_ += wait;
        for (const Kind kind : {Kind::switch_in, Kind::switch_out}) add(kind);
        end_ += idle;
        for (const Kind kind : {Kind::wake, Kind::switch_in, Kind::from_vmm, Kind::entry})
            add(kind);
    }
    void pass_time(u64 time) { end_ += time; }
    void add(Kind kind) { events_.push_back(at(++end_, kind)); }
    [[nodiscard]] bool is_only_prepared() const { return is_prepared_ && !listener_; }

    void prepare() override { is_prepared_ = true; }
    u64 start(EventListener& listener) override {
        listener_ = &listener;
        return now_;
    }
    u64 poll() override {
        if (vms_.empty()) listener_->on_vm(vms_[1] = {.serial = 1, .pid = 1, .name = name});
        now_ = is_late ? end_ + poll_interval : now_ + poll_interval;
        const auto first = events_.begin() + i64(sent_);
        const auto last = std::ranges::upper_bound(first, events_.end(), now_, {}, &Event::time);
        exits_ += std::ranges::count(first, last, Kind::exit, &Event::kind);
        sent_ += last - first;
        listener_->on_events({first, last});
        return now_;
    }
    [[nodiscard]] bool has_ended() const { return now_ >= end_; }
    [[nodiscard]] u64 exits() const { return exits_; }
    [[nodiscard]] const Vms& vms() const override { return vms_; }

    std::string name = "web1";
    bool is_late = false;  // the first poll comes when all is over

private:
    EventListener* listener_ = nullptr;
    bool is_prepared_ = false;
    std::vector<Event> events_{at(origin + 1, Kind::entry)};
    Vms vms_;
    u64 now_ = origin, end_ = origin + 1, exits_ = 0;
    size_t sent_ = 0;
};

struct FakeTrace : TraceCapture {
    void start(const Destination&) override { on_start(); }
    std::optional<u64> snapshot(u32, u64 since, u64) override {
        windows.push_back(since);
        return since;
    }
    void on_new_file() override { ++new_files; }

    std::function<void()> on_start = [] {};
    std::vector<u64> windows;
    u64 new_files = 0;
};

class Recordings : public testing::Test {
protected:
    Archive& open_archive(const Vms& vms, Worker* worker = nullptr) {
        options.output = directory.path() / "perf.data";
        const RecordingWriter::Setup file{.info = {.run = 1, .slower_than = options.slower_than},
                                          .isa = isa_vmx};
        return archive.emplace(
            Archive::Setup{.file = file,
                           .clock = [] { return wall_clock_now() - boot; },
                           .worker = worker,
                           .tell = [this](const std::string& text) { told.push_back(text); }},
            options, vms, processes, losses);
    }

    static void run(FakeSource& from, Sink& sink, bool is_killed = false) {
        Recorder recorder(from, {&sink});
        recorder.start();
        while (!from.has_ended() && !recorder.is_over()) recorder.step();
        if (!is_killed) recorder.finish();
    }

    void record_all() {
        FullSink sink(open_archive(source.vms()), trace, options.max_size, false);
        run(source, sink);
    }

    // Returns how many stalls it caught.
    u64 record_flight(u64 threshold, bool is_killed = false) {
        options.slower_than = threshold;
        const auto tell = [&](const CatchNews& news) {
            told.push_back(announcement_of(news.stall));
        };
        FlightSink sink(source, open_archive(source.vms()), trace, losses,
                        {.threshold = threshold, .tell = tell, .launch = std::launch::deferred});
        run(source, sink, is_killed);
        return sink.snapshots();
    }

    Summary report(const Selection::Options& selection = {}) {
        return summarize(query.emplace(options.output, Recording::Options(), selection), 100);
    }

    std::vector<Incident> incidents(const Selection::Options& selection = {}) {
        return find_incidents(query.emplace(options.output, Recording::Options(), selection));
    }

    static std::string day_time(u64 time) { return "@" + format_timestamp(boot + origin + time); }

    std::vector<std::string> told;
    TemporaryDirectory directory;
    RecordOptions options;
    FakeSource source;
    FakeTrace trace;
    ProcessTable processes{{}, ProcessTable::Code::of_none};
    Losses losses;
    std::optional<Archive> archive;
    std::optional<Query> query;
};

}  // namespace kvmpt
