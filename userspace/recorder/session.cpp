// SPDX-License-Identifier: GPL-2.0
// Puts the live source, the trace and the sinks together, and tells the user how it goes.
#include "recorder/session.h"

#include <fmt/ranges.h>
#include <sys/prctl.h>

#include "base/terminal.h"
#include "base/text.h"
#include "host/io_checks.h"
#include "pt/pt_capture.h"
#include "recorder/heap_trimmer.h"
#include "recorder/pacer.h"
#include "recorder/placement.h"
#include "recorder/recorder.h"
#include "recorder/sinks/flight_sink.h"
#include "recorder/sinks/full_sink.h"
#include "recorder/sinks/journal_sink.h"
#include "recorder/sinks/metrics_sink.h"
#include "recorder/waiter.h"
#include "sources/cpus.h"
#include "sources/io/live_io.h"
#include "sources/kernel/bpf_probes.h"
#include "wording/incidents.h"

namespace kvmpt {
namespace {

// Between polls.
constexpr u64 usual_wait = 10 * millisecond, shortest_wait = 2 * millisecond,
              longest_wait = 20 * millisecond;
// The recorder keeps no vCPU off its CPU for much longer than a slice.
constexpr u64 usual_slice = 5 * millisecond, shortest_slice = 250 * microsecond,
              longest_slice = 10 * millisecond, slices_in_threshold = 8;
// Its disk may hang from the start.
constexpr u64 longest_wait_for_first_file = 5 * second;
constexpr u64 longest_backlog_of_notices = 1 * mib;

PtCapture::Options trace_options(const RecordOptions& options, u8 isa) {
    using enum PtCapture::Mode;
    return {.mode = options.slower_than ? flight
                    : options.snapshot  ? snapshots
                                        : stream,
            .target = options.target,
            .aux_size = options.aux_size,
            .max_size = options.max_size,
            .isa = isa,
            .trace_guest = options.trace_guest,
            .lends = options.is_service,
            .starts_at_exec = options.command_is_target};
}

// Null if there is no threshold, or if this host refuses them.
std::unique_ptr<BpfProbes> load_probes(const RecordOptions& options, const Host& host) {
    if (!options.slower_than) return nullptr;
    Check obstacle = check_stacks(host);
    try {
        if (obstacle.grade == Check::Grade::ok)
            return std::make_unique<BpfProbes>(Sampler::sample_after(options.slower_than));
    } catch (const Error& refusal) {
        obstacle = refusal_of_stacks(refusal.what());
    }
    notice("{}", obstacle.message());
    return nullptr;
}

// Null if it is not to be watched, or cannot be. `unseen` says why.
std::unique_ptr<IoProbes> load_io_probes_for(const RecordOptions& options, const Host& host,
                                             std::string& unseen) {
    if (options.slow_io == 0U) unseen = "it was recorded with --slow-io off";
    if (!options.io_threshold()) return nullptr;
    std::unique_ptr<IoProbes> probes = load_io_probes(host, options.io_threshold(), unseen);
    if (!unseen.empty()) notice("slow I/O may stay unseen: {}", unseen);
    return probes;
}

// A stall can lead to any process.
ProcessTable::Code code_for(const Host& host, bool takes_stacks) {
    using enum ProcessTable::Code;
    if (takes_stacks) return of_all;
    return host.pt ? of_targets : of_none;
}

std::optional<Counting> counting_for(const RecordOptions& options) {
    if (!options.slower_than) return {};
    return Counting{options.slower_than, Sampler::sample_after(options.slower_than), true};
}

// perf kvm stat names exits by this vendor, so it follows KVM and not the CPU.
std::string cpu_id(const CpuModel& cpu, u8 isa) {
    return fmt::format("{},{},{},{}", isa == isa_vmx ? "GenuineIntel" : "AuthenticAMD", cpu.family,
                       cpu.model, cpu.stepping);
}

// What the header of each of a recording's files says about the host and the options.
RecordingWriter::Setup describe_file(const RecordOptions& options, const Host& host,
                                     std::optional<perfdata::Clock> clock) {
    using namespace perfdata;
    RecordingWriter::Setup setup{.info = {.run = wall_clock_now(),
                                          .slower_than = options.slower_than,
                                          .pt = host.pt.has_value(),
                                          .guest_state = options.guest_state,
                                          .trace_guest = options.trace_guest},
                                 .isa = host.isa,
                                 .clock = clock};
    if (host.pt && clock) {
        setup.pt_attr = host.pt->attr(options.trace_guest);
        setup.pt_info = host.pt->info(*clock, options.snapshot || options.slower_than);
    }
    setup.features = {{feature_hostname, encode_text(read_line("/proc/sys/kernel/hostname"))},
                      {feature_osrelease, encode_text(host.kernel)},
                      {feature_arch, encode_text("x86_64")},
                      {feature_nrcpus, Builder().put(possible_cpu_count(), u32(host.cpus)).bytes()},
                      {feature_cpudesc, encode_text(cpu_name())},
                      {feature_cpuid, encode_text(cpu_id(host.cpu, host.isa))}};
    return setup;
}

class Session {
public:
    Session(const RecordOptions& options, const Host& host, GuestSymbols guests,
            Workload* workload);
    int run();

private:
    u64 unpaused_entries() {
        return source_.module() ? source_.module()->info().unpaused_entries : 0;
    }
    void set_up_flight();
    void record(Recorder& recorder, Pacer& pacer);
    void set_up_metrics();
    void tell(const std::string& text);
    void tell_of(const CatchNews& news);
    void require_whole_recording();
    [[nodiscard]] std::string command_line_of(u32 pid) const;
    [[nodiscard]] std::string progress(const Recorder& recorder) const;
    ArchiveSink& file_sink() { return flight_ ? static_cast<ArchiveSink&>(*flight_) : *full_; }

    const RecordOptions& options_;
    Workload* workload_;
    Waiter waiter_;
    Losses losses_;
    Worker notices_;
    std::optional<Worker> disk_worker_;
    std::optional<HeapTrimmer> heap_trimmer_;
    std::string unseen_io_;
    // These two come first, so that the kernel's saved code has them.
    std::unique_ptr<BpfProbes> probes_;
    std::unique_ptr<IoProbes> io_probes_;
    LiveSource source_;  // before the trace, so that the module outlasts the PT events
    u64 unpaused_at_start_;
    std::unique_ptr<TraceCapture> trace_;
    std::optional<Archive> archive_;
    std::optional<KernelSource> kernel_;
    std::optional<Sampler> sampler_;
    std::optional<FullSink> full_;  // this or the next
    std::optional<FlightSink> flight_;
    std::optional<MetricsSink> metrics_;
    std::optional<JournalSink> journal_;
};

Session::Session(const RecordOptions& options, const Host& host, GuestSymbols guests,
                 Workload* workload)
    : options_(options),
      workload_(workload),
      waiter_(workload ? std::set{u32(workload->pid())} : options.target.pids),
      probes_(load_probes(options, host)),
      io_probes_(load_io_probes_for(options, host, unseen_io_)),
      source_({.target = options.target,
               .code = code_for(host, probes_ != nullptr),
               .guest_state = options.guest_state,
               .guest_clock = options.trace_guest,
               .uses_module = host.uses_module(),
               .counting = counting_for(options),
               .command_line_of = [this](u32 pid) { return command_line_of(pid); },
               .knows_ended_vmms = probes_ != nullptr},
              losses_),
      unpaused_at_start_(unpaused_entries()) {
    if (options.outlasts_its_disk()) {
        disk_worker_.emplace();
        heap_trimmer_.emplace();
    }
    if (host.pt)
        trace_ = std::make_unique<PtCapture>(trace_options(options, host.isa), *host.pt, source_,
                                             losses_, std::bind_front(&Waiter::watch, &waiter_));
    else
        trace_ = std::make_unique<TraceCapture>();

    // After all that can be refused, because it moves an earlier recording aside.
    if (isatty(STDERR_FILENO)) show_status("Saving the kernel's code and the processes' mappings");
    RecordingWriter::Setup file = describe_file(options, host, source_.clock());
    file.info.slow_io = io_probes_ ? options.io_threshold() : 0;
    file.info.unseen_io = unseen_io_;
    archive_.emplace(Archive::Setup{.file = std::move(file),
                                    .guests = std::move(guests),
                                    .with_kernel_text = host.pt && host.can_read_kcore &&
                                                        host.sees_kernel_addresses,
                                    .clock = std::bind_front(&LiveSource::present, &source_),
                                    .worker = disk_worker_ ? &*disk_worker_ : nullptr,
                                    .tell = std::bind_front(&Session::tell, this)},
                     options, source_.vms(), source_.processes(), losses_);
    if (options.slower_than)
        set_up_flight();
    else
        full_.emplace(*archive_, *trace_, options.max_size, options.snapshot);
    if (!options.metrics.empty()) set_up_metrics();
    if (options.is_service)
        journal_.emplace([this](const JournalLine& line) { tell(announcement_of(line)); });
    archive_->disk().wait(longest_wait_for_first_file);
}

void Session::set_up_metrics() {
    metrics_.emplace(
        source_.vms(), losses_,
        MetricsSink::Options{options_.metrics, [this] { return file_sink().snapshots(); },
                             std::bind_front(&LiveSource::exits_without_slot, &source_),
                             flight_ ? &flight_->cases() : nullptr,
                             std::bind_front(&Session::tell, this)});
}

void Session::set_up_flight() {
    FlightSink::Options flight{options_.slower_than, options_.max_size};
    flight.io_threshold = options_.io_threshold();
    // A core dump would hold the copies of stacks, and of bits of QEMU's heap.
    if (probes_ || io_probes_) prctl(PR_SET_DUMPABLE, 0);
    if (probes_) {
        const std::function<u64()> now = std::bind_front(&LiveSource::present, &source_);
        kernel_.emplace(*probes_,
                        KernelSource::Clock{now, std::bind_front(offset_from_monotonic, now)});
        flight.sampler = &sampler_.emplace(*kernel_, options_.slower_than, isolated_cpus());
    }
    if (options_.gives_verdicts()) flight.tell = std::bind_front(&Session::tell_of, this);
    flight_.emplace(source_, *archive_, *trace_, losses_, std::move(flight));
}

std::string Session::command_line_of(u32 pid) const {
    std::string words = probes_ ? probes_->command_line_of(pid) : kvmpt::command_line_of(pid);
    if (!words.empty()) return words;
    if (workload_ && u32(workload_->pid()) == pid)
        return fmt::format("{}", fmt::join(options_.command, std::string_view("\0", 1)));
    if (has_memory(pid))
        notice(
            "the command line of VMM {} is in swap or locked, where kvmpt leaves it, so its VM may "
            "lack a name",
            pid);
    return "";
}

// The journal's own disk may hang too.
void Session::tell(const std::string& text) {
    if (notices_.backlog() < longest_backlog_of_notices)
        notices_.post([text] { print_notice(text); }, text.size());
}

void Session::tell_of(const CatchNews& news) {
    if (metrics_) metrics_->count(news);
    if (journal_) journal_->add(news);
}

std::string Session::progress(const Recorder& recorder) const {
    const u64 exits = source_.exits() - losses_[Loss::unwritten_exits];
    std::string text =
        fmt::format("{} of {} in {}", count_of(exits, "exit"), count_of(recorder.vms_seen(), "VM"),
                    format_time(recorder.elapsed()));
    if (flight_) text += fmt::format(", {} caught", grouped(flight_->snapshots()));
    if (flight_ && flight_->cases().summed())
        text += fmt::format(" and {} summed", grouped(flight_->cases().summed()));
    text += fmt::format("; {} written", format_size(archive_->bytes_written()));
    if (trace_->is_tracing()) text += fmt::format(", {} of it trace", format_size(trace_->bytes()));
    return text + (losses_.any() ? "; with losses" : "; nothing lost");
}

void Session::record(Recorder& recorder, Pacer& pacer) {
    // A flight recorder races the overwriting of the trace and of the scheduler's history.
    const u64 wait =
        flight_ ? std::clamp(options_.slower_than / 2, shortest_wait, longest_wait) : usual_wait;
    const auto is_time_up = [&] {
        return options_.duration && recorder.elapsed() >= options_.duration;
    };
    while (!recorder.is_over() && !waiter_.was_told_to_stop() && !is_time_up()) {
        const u64 sleep = source_.is_settling() ? shortest_wait : wait;
        pacer.rest(sleep);
        waiter_.wait(sleep);
        if (waiter_.take_snapshot_request() && full_) full_->take_snapshot();
        recorder.step();
        if (status_is_due()) show_status(progress(recorder));
    }
    if (file_sink().is_full()) notice("stopping at --max-size {}", format_size(options_.max_size));
}

void Session::require_whole_recording() {
    if (const int error = archive_->error(); error && error != EPIPE)
        throw Error(
            "cannot write {}: {}\nWhat was written until then is whole. Free some space, or use "
            "--max-size or --keep.",
            options_.output, strerror(error));
    archive_->disk().wait(forever);
    if (const std::string failure = archive_->disk().failure(); !failure.empty())
        throw Error("cannot write {}: {}\nWhat was written until then is whole, and lacks {}.",
                    options_.output, failure, count_of(flight_->unsaved(), "stall"));
}

int Session::run() {
    Placement placement(std::bind_front(&LiveSource::vcpu_threads, &source_));
    std::vector<Sink*> sinks{&placement, &file_sink()};
    if (metrics_) sinks.push_back(&*metrics_);
    if (journal_) sinks.push_back(&*journal_);
    if (heap_trimmer_) sinks.push_back(&*heap_trimmer_);
    Recorder recorder(source_, sinks);
    std::optional<LiveIo> io;
    if (io_probes_)
        recorder.watch_io(io.emplace(*io_probes_, options_.io_threshold(), source_, losses_),
                          options_.io_threshold());
    const u64 fitting = options_.slower_than / slices_in_threshold;
    Pacer pacer(flight_ ? std::clamp(fitting, shortest_slice, longest_slice) : usual_slice);
    recorder.start();
    notice("recording {}{}{}", trace_->is_tracing() ? "exits and Intel PT" : "exits",
           source_.module() ? "" : ", without the module",
           workload_ || options_.duration || options_.is_service ? "" : "; stop with Ctrl-C");
    if (workload_) {
        workload_->release();
        workload_->confirm();
    }
    record(recorder, pacer);
    recorder.finish();
    notices_.wait();

    notice("recorded {}\n{}", progress(recorder), losses_.describe());
    if (const u64 unpaused = unpaused_entries() - unpaused_at_start_)
        notice("{}", describe_unpaused(unpaused));
    require_whole_recording();
    if (!workload_) return 0;
    const std::optional<int> status = workload_->status();
    workload_->terminate();
    return status.value_or(0);
}

}  // namespace

int record_host(const RecordOptions& options, const Host& host, GuestSymbols guests,
                Workload* workload) {
    return Session(options, host, std::move(guests), workload).run();
}

}  // namespace kvmpt
