// SPDX-License-Identifier: GPL-2.0
// Usage: capture VMM-PID SCENES FILE [io|all]
// Runs on the emulated host until SIGINT. It keeps every event, samples stacks all the time, and
// takes a snapshot of the VMM at each poll, so that a replay can answer whatever a recorder asks.
// With "io", it keeps the samples of the guest's I/O in place of its exits; with "all", both.
#include <fmt/format.h>

#include <sstream>

#include "base/text.h"
#include "capture_file.h"
#include "detect/io/io_tracker.h"
#include "recorder/sampler.h"
#include "recorder/waiter.h"
#include "sources/io/live_io.h"
#include "sources/kernel/bpf_probes.h"
#include "sources/kernel/clock_map.h"
#include "symbols/image.h"
#include "symbols/unwinder.h"

namespace kvmpt::replay {
namespace {

constexpr u64 poll_period = 20 * millisecond, sample_period = 12 * millisecond;

class Capturer : public EventListener, public Probes::Listener {
public:
    Capturer(u32 vmm, std::string_view what) : capture_{vmm}, keeps_exits_(what != "io") {
        if (what.empty()) return;
        io_probes_.emplace(IoSource::period_for(io_threshold)).attach();
        io_.emplace(*io_probes_, io_threshold, exits_, losses_);
    }

    void run() {
        Waiter waiter({});
        exits_.prepare();
        exits_.start(*this);
        fmt::print(stderr, "kvmpt: recording exits\n");
        Periodic process_timer(1 * second);
        while (!waiter.was_told_to_stop()) {
            waiter.wait(poll_period);
            poll();
            if (process_timer.fire(monotonic_now())) learn_processes();
        }
        poll();
        learn_processes();
        if (losses_.any() || has_loss_) throw Error("events were lost\n{}", losses_.describe());
    }

    Capture finish(const std::string& scenes) {
        std::istringstream lines(scenes);
        for (std::string name; lines >> name;)
            lines >> capture_.scenes[name].begin >> capture_.scenes[name].end;
        for (const auto& [stack, is_of_snapshot] : stacks_) add_unwound(stack, is_of_snapshot);
        std::ranges::stable_sort(capture_.sightings, {}, [](auto& one) { return one.second.time; });
        std::ranges::stable_sort(capture_.items, {}, &Item::time);
        return std::move(capture_);
    }

private:
    void poll() {
        const auto [offset, error] = offset_from_monotonic([&] { return exits_.present(); });
        clock_.correct(exits_.present(), offset, error);
        probes_.sample_stacks(60 * second, sample_period);
        exits_.poll();
        if (io_) sample_io();
        probes_.read_stacks(*this);
        snapshot_began_ = monotonic_now();
        if (inspection_timer_.fire(snapshot_began_)) inspect();
        for (const u32 pid : std::exchange(holders_, {}))
            probes_.snapshot_stacks(snapshot_pid_ = pid, *this);
        for (const u32 pid : vmms_with_exits_) probes_.snapshot_stacks(snapshot_pid_ = pid, *this);
        probes_.read_events(0, *this);
        snapshot_began_ = forever;
    }

    void inspect() {
        std::vector<Question> questions;
        questions.reserve(vmms_with_exits_.size());
        for (const u32 pid : vmms_with_exits_)
            questions.push_back({.pid = pid, .may_be_paused = true});
        io_tracker_.visit_open([&](const Stall& stall) {
            std::ranges::copy(questions_about(stall), std::back_inserter(questions));
        });
        probes_.inspect(std::move(questions));
    }

    void on_sighting(const Resource& of, Sighting sighting) override {
        if (sighting.blocker.holder_pid) holders_.insert(sighting.blocker.holder_pid);
        sighting.time = clock_.to_recording(sighting.time);
        sighting.site = {number_of_site(sighting.site.user), number_of_site(sighting.site.kernel)};
        capture_.sightings.emplace_back(of, std::move(sighting));
    }

    void sample_io() {
        for (const IoSample& sample : io_->sample(io_tracker_.suspects())) {
            io_tracker_.add(sample);
            capture_.io_samples.push_back(sample);
        }
    }

    void on_vm(const Vm& vm) override {
        if (!io_) return;
        io_->add(vm);
        fmt::print(stderr, "watching {}\n", vm.pid);
    }

    void learn_processes() {
        for (const auto& [tid, name] : exits_.processes().names_of(tids_))
            capture_.tasks[tid].second = name;
        for (const auto& [tid, task] : capture_.tasks)
            if (const auto& code = exits_.processes()[task.first].code; !code.empty())
                mappings_[task.first] = code;
    }

    void note_task(u32 tid, u32 pid) {
        if (tid && tids_.insert(tid).second) capture_.tasks[tid].first = pid;
    }

    u32 number_of_site(u32 site) { return sites_.try_emplace(site, sites_.size()).first->second; }

    // The scheduler's events have the other threads' switches.
    void on_events(std::span<const Event> events) override {
        for (Event event : events) {
            if (event.kind == Kind::exit && vcpus_.insert(event.tid).second)
                probes_.set_vcpu(event.tid, true);
            if (event.kind == Kind::switch_in || event.kind == Kind::switch_out) event.value = 0;
            // One entry makes a VM.
            const bool is_wanted =
                keeps_exits_ ? vcpus_.contains(event.tid)
                             : event.kind == Kind::entry && vmms_.insert(event.pid).second;
            if (is_wanted) note_task(event.tid, event.pid);
            if (is_wanted && keeps_exits_ && event.kind == Kind::exit)
                vmms_with_exits_.insert(event.pid);
            if (is_wanted) capture_.items.push_back({event.time, event});
        }
    }

    void on_guest_state(const GuestState& state) override {
        if (!io_ && Reason::of(state.exit).is_port_io())
            capture_.items.push_back({state.exit.time + 1, Port{u16(state.qualification >> 16)}});
    }

    void note_name(const Resource& resource) {
        if (!capture_.names.contains(resource))
            capture_.names[resource] = probes_.name_of(resource);
    }

    void on_event(const probe_event& raw) override {
        probe_event event = raw;
        note_task(event.tid, event.pid);
        if (event.source != PROBE_BY_NETWORK) note_task(event.other, event.other_pid);
        event.standing.user_site = number_of_site(event.standing.user_site);
        event.standing.kernel_site = number_of_site(event.standing.kernel_site);
        if (event.type == PROBE_LONG_HANDLER)
            note_name({Resource::Kind::handler, event.standing.object});
        if (event.state == PROBE_ASLEEP_ON_KERNEL_LOCK)
            note_name({Resource::Kind::kernel_lock, event.standing.object});
        if (event.state == PROBE_ASLEEP_ON_FROZEN_FILES)
            note_name({Resource::Kind::frozen_files, event.standing.object});
        if (event.source == PROBE_BY_DISK) note_name({Resource::Kind::disk, event.detail});
        if (event.source == PROBE_BY_IRQ) note_name({Resource::Kind::irq, event.detail});

        const u64 time = clock_.to_recording(event.time);
        const bool is_of_snapshot = event.type == PROBE_SNAPSHOT && event.time >= snapshot_began_;
        if (!is_of_snapshot) return capture_.items.push_back({time, event});
        const std::tuple state(event.switches, event.state, u64(event.standing.object));
        if (std::exchange(last_states_[event.tid], state) != state)
            capture_.items.push_back({time, SnapshotState{event}});
    }

    void on_stack(RawStack stack) override {
        const probe_capture& head = stack.head;
        const bool is_of_snapshot = head.time >= snapshot_began_ && head.pid == snapshot_pid_ &&
                                    head.type == PROBE_SLEEP && head.kernel_frames &&
                                    !stack.bytes.empty();
        const std::tuple sleep(head.switches, stack.lock_holder, u64(head.memory_cgroup));
        if (is_of_snapshot && std::exchange(last_sleeps_[head.tid], sleep) == sleep) return;
        stack.head.time = clock_.to_recording(head.time);
        stacks_.emplace_back(std::move(stack), is_of_snapshot);
    }

    void on_loss(u64 /*until*/) override { has_loss_ = true; }
    void on_running(u16 cpu, const probe_cpu& running) override {
        if (std::exchange(priorities_[running.tid], running.priority) != running.priority)
            capture_.items.push_back(
                {exits_.present(), NewPriority{cpu, running.tid, running.priority}});
    }
    void on_cgroup(const probe_cgroup& cgroup) override {
        probe_cgroup& kept = capture_.cgroups[cgroup.id] = cgroup;
        if (cgroup.controller != PROBE_CPU_WEIGHT) std::ranges::fill(kept.shares, 0);
        for (u32 level = std::max(cgroup.levels, 1U); level < PROBE_CGROUP_LEVELS; ++level)
            kept.names[level][0] = 0;
    }

    u32 index_of(const Symbol& symbol) {
        const auto [known, is_new] =
            symbols_.try_emplace({symbol.object, symbol.name}, symbols_.size());
        if (is_new) capture_.symbols.push_back(symbol);
        return known->second;
    }

    Frames frames_of(const RawStack& stack) {
        const probe_capture& head = stack.head;
        Frames frames;
        for (const u64 address : std::span(head.kernel).first(head.kernel_frames)) {
            const auto [known, is_new] = kernel_symbols_.try_emplace(address);
            if (is_new)
                known->second =
                    index_of({"", probes_.name_of({Resource::Kind::handler, address - 1})});
            frames.kernel.push_back(known->second);
        }
        Unwinder& unwinder =
            unwinders_.try_emplace(head.pid, mappings_[head.pid], open_mapped_code).first->second;
        std::array<u64, PROBE_REGISTERS> registers{};
        std::ranges::copy(head.registers, registers.begin());
        for (const auto& [mapping, offset] : unwinder.unwind(registers, stack.bytes)) {
            const Image& image =
                images_.try_emplace(mapping->path, "", *mapping, std::vector<fs::path>())
                    .first->second;
            frames.user.push_back(index_of({image.name(), image.symbol_at(offset).name}));
        }
        return frames;
    }

    void add_unwound(const RawStack& stack, bool is_of_snapshot) {
        const probe_capture& head = stack.head;
        const auto [frames, is_new] = frames_.try_emplace(frames_of(stack), frames_.size());
        if (is_new) capture_.frames.push_back(frames->first);
        TakenStack taken{head.type,
                         head.tid,
                         head.pid,
                         0,
                         0,
                         u16(head.switches),
                         stack.lock_holder,
                         frames->second,
                         head.memory_cgroup,
                         is_of_snapshot};
        if (head.type != PROBE_SAMPLE) {
            taken.user_site = number_of_site(head.user_site);
            taken.kernel_site = number_of_site(head.kernel_site);
        }
        capture_.items.push_back({head.time, taken});
    }

    Capture capture_;
    bool keeps_exits_;
    std::set<u32> vmms_with_exits_{capture_.vmm}, holders_;
    u32 snapshot_pid_ = 0;
    Periodic inspection_timer_{100 * millisecond};
    Losses losses_;
    BpfProbes probes_{60 * second};
    LiveSource exits_{{.code = ProcessTable::Code::of_all, .guest_state = true}, losses_};
    std::optional<IoProbes> io_probes_;
    std::optional<LiveIo> io_;
    IoTracker io_tracker_{io_threshold, IoSource::period_for(io_threshold), [](const Stall&) {}};
    ClockMap clock_;
    u64 snapshot_began_ = forever;
    bool has_loss_ = false;
    std::set<u32> vmms_, vcpus_, tids_;
    std::vector<std::pair<RawStack, bool>> stacks_;
    // By tid. A snapshot is kept only where it differs from the last.
    std::map<u32, std::tuple<u16, u8, u64>> last_states_;
    std::map<u32, std::tuple<u32, u32, u64>> last_sleeps_;
    std::map<u32, u32> priorities_;
    std::map<u32, u32> sites_{{0, 0}};
    std::map<std::pair<std::string, std::string>, u32> symbols_;
    std::map<u64, u32> kernel_symbols_;
    std::map<Frames, u32> frames_;
    std::map<u32, Unwinder::Mappings> mappings_;
    std::map<u32, Unwinder> unwinders_;
    std::map<std::string, Image> images_;
};

}  // namespace
}  // namespace kvmpt::replay

int main(int count, char** arguments) try {
    using namespace kvmpt;
    replay::Capturer capturer(to_number(arguments[1]).value_or(0), count > 4 ? arguments[4] : "");
    capturer.run();
    fmt::print(stderr, "unwinding\n");
    write_capture(capturer.finish(read_file(arguments[2]).value_or("")), arguments[3]);
} catch (const std::exception& error) {
    return fprintf(stderr, "%s\n", error.what()), 1;
}
