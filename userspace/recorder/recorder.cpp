// SPDX-License-Identifier: GPL-2.0
#include "recorder/recorder.h"

#include <cpuid.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/terminal.h"
#include "base/text.h"
#include "host/checks.h"

namespace kvmpt {

using namespace perfdata;

namespace {

constexpr u64 checkpoint_period = 400 * millisecond, checkpoint_volume = 16 * mib;
constexpr u64 host_period = 50 * millisecond, metrics_period = 5 * second,
              histogram_period = 10 * second;

// perf kvm stat names exits by this vendor, so it follows KVM and not the CPU.
std::string cpu_id(u8 isa) {
    u32 signature = 0, unused = 0;
    __get_cpuid(1, &signature, &unused, &unused, &unused);
    const u32 family = signature >> 8 & 15;
    return fmt::format("{},{},{},{}", isa == KVMPT_ISA_VMX ? "GenuineIntel" : "AuthenticAMD",
                       family + (family == 15 ? signature >> 20 & 255 : 0),
                       (signature >> 4 & 15) | (signature >> 12 & 0xf0), signature & 15);
}

RecordingWriter::Setup describe_file(const RecordOptions& options, const Host& host, u8 isa,
                            std::optional<Clock> clock) {
    RecordingWriter::Setup setup{.info = {.run = wall_clock_now(),
                                 .slower_than = options.slower_than,
                                 .pt = host.pt.has_value(),
                                 .guest_state = options.guest_state,
                                 .trace_guest = options.trace_guest},
                        .isa = isa,
                        .clock = clock};
    if (host.pt && clock) {
        setup.pt_attr = host.pt->attr(options.trace_guest);
        setup.pt_info = host.pt->info(*clock, options.snapshot || options.slower_than);
    }
    const u32 possible_cpus =
        *parse_cpus(read_line("/sys/devices/system/cpu/possible")).rbegin() + 1;
    setup.features = {{feature_hostname, encode_text(read_line("/proc/sys/kernel/hostname"))},
                      {feature_osrelease, encode_text(host.kernel)},
                      {feature_arch, encode_text("x86_64")},
                      {feature_nrcpus, Builder().put(possible_cpus, u32(host.cpus)).bytes()},
                      {feature_cpuid, encode_text(cpu_id(isa))}};
    return setup;
}

}  // namespace

Recorder::Recorder(const RecordOptions& options, const Host& host, GuestSymbols guests,
                   Workload* workload)
    : options_(options),
      workload_(workload),
      epoll_(check(epoll_create1(EPOLL_CLOEXEC), "create an epoll descriptor")),
      collector_({options.target, host.pt.has_value(), options.guest_state, options.trace_guest},
                 *this, losses_) {
    watch(signals_.fd());
    for (const u32 pid : workload ? std::set{u32(workload->pid())} : options.target.pids) {
        Fd process(int(check(syscall(SYS_pidfd_open, pid, 0), "watch process {}", pid)));
        watch(process.get());
        targets_[process.get()] = std::move(process);
    }
    const ModuleInfo module = collector_.channel().info();
    unpaused_before_ = module.unpaused_entries;
    if (!options.metrics.empty()) metrics_.emplace(options.metrics).publish("");
    if (host.pt)
        tracer_.emplace(options, *host.pt, module.isa, collector_, losses_,
                        std::bind_front(&Recorder::watch, this));
    if (options.slower_than)
        flight_.emplace(
            options.slower_than,
            [this](u32 cpu, u64 time) {
                return tracer_ ? tracer_->snapshot(cpu, time) : std::nullopt;
            },
            losses_);
    if (flight_ || metrics_)
        tracker_.emplace([this](const Exit& exit) {
            if (flight_) flight_->on_exit(exit);
            if (metrics_) metrics_->add(exit);
        });
    // Last, because it moves an earlier recording aside.
    if (isatty(STDERR_FILENO)) show_status("Saving the kernel's code and the processes' mappings");
    archive_.emplace(
        options, describe_file(options, host, module.isa, collector_.clock()), std::move(guests),
        host.pt && host.can_read_kcore && host.sees_kernel_addresses, collector_, losses_);
}

void Recorder::watch(int fd) {
    epoll_event event{EPOLLIN | EPOLLET, {.fd = fd}};
    check(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event), "watch a descriptor");
}

void Recorder::on_events(std::span<const Event> events) {
    if (!flight_) archive_->output().add(events);
    if (tracker_)
        for (const Event& event : events) timeline_.add(event);
}

void Recorder::on_guest_state(const GuestState& state) {
    archive_->on_guest_state(state);
    flight_ ? flight_->add(state) : archive_->output().add(state);
}

void Recorder::on_vm(const Vm& vm) {
    ++vms_seen_;
    archive_->on_vm(vm);
}

void Recorder::on_vm_gone(const Vm& vm) {
    if (metrics_) metrics_->forget(vm);
}

void Recorder::start() {
    // The rings must not wait behind busy vCPUs. Without the right to, we run as we are.
    setpriority(PRIO_PROCESS, gettid(), -15);
    began_ = now_ = checkpoint_time_ = round_time_ = period_time_ = collector_.start();
    archive_->checkpoint(now_);
    if (flight_) flight_->write_period(now_, archive_->output());
    if (tracer_) tracer_->start(*archive_);
    notice("recording {}{}", tracer_ ? "exits and Intel PT" : "exits",
           workload_ || options_.duration ? "" : "; stop with Ctrl-C");
    if (workload_) workload_->release(), workload_->confirm();
}

void Recorder::wait() {
    // A flight recorder races the buffer's overwriting.
    const int period_ms =
        flight_ && tracer_ ? int(std::clamp<u64>(options_.slower_than / millisecond, 2, 10)) : 10;
    std::array<epoll_event, 64> ready;
    const int count = epoll_wait(epoll_.get(), ready.data(), ready.size(), period_ms);
    for (int i = 0; i < count; ++i) {
        if (targets_.erase(ready[i].data.fd) && targets_.empty()) was_told_to_stop_ = true;
        while (const auto signal =
                   ready[i].data.fd == signals_.fd() ? signals_.next() : std::nullopt) {
            if (signal->ssi_signo != SIGUSR2)
                was_told_to_stop_ = true;
            else if (options_.snapshot && tracer_)
                tracer_->snapshot_all(), ++snapshots_;
        }
    }
}

void Recorder::analyse(u64 until) {
    if (!tracker_) return;
    timeline_.release(until, [&](const Event& event) {
        if (flight_) flight_->add(event);
        tracker_->add(event);
    });
    if (until == forever) tracker_->finish(now_);
    if (flight_ && flight_->tick(now_, *tracker_, archive_->output())) {
        archive_->mark_caught();
        has_new_catch_ = true;
    }
}

void Recorder::follow_host() {
    if (!collector_.saw_uevent()) return;
    const std::set<u32> cpus = collector_.follow_hotplug();
    if (tracer_ && !cpus.empty()) tracer_->add_cpus(cpus);
    archive_->follow_modules();
}

void Recorder::checkpoint() {
    if (flight_ && is_due(period_time_, histogram_period))
        flight_->write_period(now_, archive_->output());
    checkpoint_time_ = now_;
    // What waits to be compressed does not count as written.
    const bool has_news = std::exchange(has_new_catch_, false) || period_time_ == now_ ||
                          archive_->bytes_written() != checkpoint_size_;
    if (flight_ && !has_news) return;
    // A flight recorder writes records that are as old as its horizon.
    if (is_due(round_time_, flight_ ? 2 * FlightRecorder::horizon : 0)) archive_->end_round(now_);
    archive_->checkpoint(now_);
    if (archive_->is_due_to_rotate()) {
        if (flight_) flight_->write_period(now_, archive_->output());
        archive_->rotate(now_);
        if (tracer_) tracer_->forget_snapshots();
    }
    checkpoint_size_ = archive_->bytes_written();
}

void Recorder::publish_metrics() try {
    metrics_->publish(metrics_->render(collector_.vms(),
                                       snapshots_ + (flight_ ? flight_->caught() : 0), losses_));
    metrics_failed_ = false;
} catch (const std::runtime_error& error) {
    if (!std::exchange(metrics_failed_, true)) notice("{}; recording goes on", error.what());
}

void Recorder::step() {
    now_ = std::max(now_, collector_.poll());
    analyse(now_);
    const bool is_checkpoint = now_ - checkpoint_time_ >= checkpoint_period ||
                               archive_->bytes_written() >= checkpoint_size_ + checkpoint_volume ||
                               archive_->is_due_to_rotate();
    if (tracer_) tracer_->drain(now_, is_checkpoint);
    if (is_due(host_time_, host_period) || is_checkpoint) follow_host();
    if (is_checkpoint) checkpoint();
    if (metrics_ && is_due(metrics_time_, metrics_period)) publish_metrics();
    if (status_is_due()) show_status(progress());
}

bool Recorder::is_over() const {
    const bool is_full = (options_.max_size && archive_->bytes_written() >= options_.max_size) ||
                         (tracer_ && tracer_->hit_size_limit());
    if (is_full) notice("stopping at --max-size {}", format_size(options_.max_size));
    return is_full || was_told_to_stop_ ||
           (options_.duration && now_ - began_ >= options_.duration);
}

void Recorder::stop() {
    // The records end first, so that there is trace for each of them.
    now_ = std::max(now_, collector_.poll());
    if (tracer_) tracer_->stop();
    collector_.stop();
    analyse(forever);
    if (flight_) flight_->write_period(now_, archive_->output());
    if (tracer_) tracer_->drain(now_, true);
    if (tracer_ && options_.snapshot) tracer_->snapshot_all(), ++snapshots_;
    archive_->follow_modules();
}

std::string Recorder::progress() const {
    std::string text = fmt::format(
        "{} of {} in {}", count_of(collector_.exits() - losses_[Loss::unwritten_exits], "exit"),
        count_of(vms_seen_, "VM"), format_time(now_ - began_));
    if (flight_) text += fmt::format(", {} caught", grouped(flight_->caught()));
    text += fmt::format("; {} written", format_size(archive_->bytes_written()));
    if (tracer_) text += fmt::format(", {} of it trace", format_size(tracer_->bytes()));
    return text + (losses_.describe().empty() ? "; nothing lost" : "; with losses");
}

int Recorder::run() {
    start();
    while (!archive_->output().error() && !is_over()) wait(), step();
    stop();
    archive_->output().checkpoint();
    const int error = archive_->output().error();
    archive_->finish(now_);
    if (metrics_) publish_metrics();
    notice("recorded {}\n{}", progress(), losses_.describe());
    if (const u64 unpaused = collector_.channel().info().unpaused_entries - unpaused_before_)
        notice("{}", describe_unpaused(unpaused));
    if (const int failure = error ? error : archive_->output().error(); failure && failure != EPIPE)
        throw Error(
            "cannot write {}: {}\nWhat was written until then is whole. Free some space, or use "
            "--max-size or --keep.",
            options_.output, strerror(failure));
    if (!workload_) return 0;
    const std::optional<int> status = workload_->status();
    workload_->terminate();
    return status.value_or(0);
}

}  // namespace kvmpt
