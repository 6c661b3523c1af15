// SPDX-License-Identifier: GPL-2.0
// kvmpt record
#include "cli/record.h"

#include <sys/resource.h>

#include <csignal>

#include "base/terminal.h"
#include "base/text.h"
#include "base/units.h"
#include "host/checks.h"
#include "recorder/session.h"
#include "recorder/sinks/metrics_sink.h"
#include "sources/cpus.h"

namespace kvmpt {
namespace {

constexpr u64 smallest_aux = 16 * kib, largest_aux = 1 * gib;

// Leaves the host without PT if it is not to be used.
void choose_tracing(const RecordArguments& arguments, Host& host, std::optional<PtLoan>& loan) {
    const RecordOptions& options = arguments.options;
    if (options.trace_guest && !host.uses_module())
        throw Error(
            "--trace-guest needs the module, for the guests' clocks\nLoad it: sudo modprobe kvmpt");
    // The kernel's own pause makes an exit three times as costly, which is too much to leave on.
    const bool is_too_costly = options.slower_than && !host.uses_module() && !arguments.require_pt;
    if (is_too_costly && !arguments.no_pt && PtUnit::pmu_type())
        notice(
            "without the module, --slower-than traces only with --require-pt; calls come from "
            "stacks");
    const bool wants_pt = !arguments.no_pt && !is_too_costly;

    if (wants_pt) host.inspect_pt(options.target.cpus);
    // It asks for CPUs that the service is about to take back, too.
    if (host.pt && !options.is_service && host.steering_obstacle.empty()) {
        loan.emplace(options.target.cpus.empty() ? possible_cpus() : options.target.cpus);
        if (!host.busy_cpus.empty() || loan->is_granted()) host.inspect_pt(options.target.cpus);
    }
    if (options.is_service && !host.busy_cpus.empty() && !arguments.require_pt)
        notice("Intel PT is in use on CPUs {}, so they are traced once it is free",
               format_cpus(std::exchange(host.busy_cpus, {})));
    std::vector<Check> checks = check_pt(host, options.aux_size);
    if (const auto obstacle = std::ranges::find(checks, Check::Grade::no_pt, &Check::grade);
        obstacle != checks.end()) {
        if (arguments.require_pt || options.trace_guest) throw Error("{}", obstacle->message());
        if (wants_pt) notice("{}; recording exits alone\n{}", obstacle->text, obstacle->remedy);
        host.pt.reset();
        loan.reset();
        checks = check_pt(host, 0);
    }
    require_and_tell(checks);
}

u64 parse_slow_io(const std::string& text) {
    constexpr u64 least = 50 * millisecond;
    if (lower(trim(text)) == "off") return 0;
    const u64 time = parse_time(text);
    if (time < least)
        throw Error("--slow-io {} is less than sampling can tell\nGive at least {}, or off.", text,
                    format_time(least));
    return time;
}

// Tracing a process takes a descriptor for each thread on each CPU.
void raise_descriptor_limit() {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

class Record : public Command {
public:
    Record() : Command("record", "Record exits, and the host's trace") {}

    void declare(Options& options) override {
        arguments_.declare(options);
        options.footer(R"(Examples:
  sudo kvmpt record --duration 2s
  sudo kvmpt record --vm web1 --slower-than 1ms --keep 1GiB
  sudo kvmpt record -- qemu-system-x86_64 -accel kvm disk.img)");
    }
    int run() override { return run_record(arguments_); }

private:
    RecordArguments arguments_;
};

}  // namespace

void RecordArguments::declare(Options& declared) {
    declared.text("-o,--output", "PATH", options.output,
                  "Default perf.data; - writes a stream to stdout");
    declared.flag("-a,--all-cpus", options.system_wide,
                  "The whole host; the default with no COMMAND");
    target.declare(declared);
    declared.time("--duration", options.duration, "Stop after this time, like 30s");
    declared.size("--max-size", options.max_size, "Stop at this size, like 1GiB");
    declared.size("--aux-size", options.aux_size, "The PT buffer of each CPU, a power of two");
    declared.flag("-z,--compress", options.compress, "Compress all but the trace with zstd");
    declared.flag("--no-pt", no_pt, "Record exits alone");
    declared.flag("--require-pt", require_pt, "Fail where PT cannot be used");
    declared.flag("--no-module", no_module, "Take the exits from BPF, even if the module is there");
    declared.flag("--snapshot", options.snapshot, "Save trace only on SIGUSR2 and at the end");
    declared.time("--slower-than", options.slower_than,
                  "Save only longer stalls, with their causes");
    declared.parsed(
        "--slow-io", "TIME",
        [this](const std::string& text) { options.slow_io = parse_slow_io(text); },
        "The same for a guest's I/O; default 500ms, or off");
    declared.size("--keep", options.keep, "Rotate files, and keep this much of them");
    declared.text("--metrics", "FILE", options.metrics, "Keep a Prometheus text file up to date");
    declared.flag("--guest-state", options.guest_state,
                  "Record guest RIP, CR3 and fault addresses");
    declared.flag("--trace-guest", options.trace_guest, "Trace the guests' code too");
    declared.list("--guest-kernel", "PID=FILE", options.guest_kernels,
                  "Name a VM's RIPs from its vmlinux or kallsyms");
    declared.rest("COMMAND", options.command, "After --: run this, and record until it ends");

    declared.exclude("--all-cpus", "--pid");
    declared.exclude("--all-cpus", "--vm");
    declared.exclude("--require-pt", "--no-pt");
    declared.exclude("--slower-than", "--snapshot");
    declared.exclude("--keep", "--max-size");
    declared.exclude("--trace-guest", "--no-pt");
    declared.exclude("--trace-guest", "--no-module");
}

void RecordArguments::validate() const {
    if (options.output.empty()) throw Error("-o needs a path");
    if (options.output == "-" && isatty(STDOUT_FILENO))
        throw Error(
            "-o - writes binary data, and standard output is a terminal\nPipe it on, as in: kvmpt "
            "record -o - | kvmpt report -i -");
    if (options.is_stream() && options.keep)
        throw Error("--keep rotates files, and -o {} is a stream\nGive -o the path of a recording.",
                    options.output);
    if (options.keep && options.keep < RecordOptions::least_keep)
        throw Error("--keep {} is too small for a few files\nGive at least {}, with its unit.",
                    format_size(options.keep), format_size(RecordOptions::least_keep));
    if (options.slow_io.value_or(0) && !options.slower_than && !options.is_service)
        throw Error(
            "--slow-io needs the flight recorder\nAdd --slower-than, like --slower-than 10ms.");
    if (!options.metrics.empty()) MetricsSink::require_place(options.metrics);
    if (const u64 size = options.aux_size;
        size && (!std::has_single_bit(size) || size < smallest_aux || size > largest_aux))
        throw Error("--aux-size must be a power of two from 16K to 1G\nTry {}K.",
                    std::clamp(std::bit_floor(size), smallest_aux, largest_aux) / kib);
}

int run_record(RecordArguments arguments) {
    RecordOptions& options = arguments.options;
    if (options.output == "/dev/stdout" || options.output == "/dev/fd/1")
        options.output = std::string("-");
    arguments.validate();
    options.target = arguments.target.resolve();
    options.guest_state |= !options.guest_kernels.empty();
    std::optional<Workload> workload;
    if (!options.command.empty()) {
        workload.emplace(options.command, [&] {
            if (options.output == "-") dup2(STDERR_FILENO, STDOUT_FILENO);
        });
        options.command_is_target =
            !options.system_wide && options.target.pids.empty() && options.target.cpus.empty();
        if (options.command_is_target) options.target.pids = {u32(workload->pid())};
    }
    GuestSymbols guests(options.guest_kernels);
    raise_descriptor_limit();
    // A failed write ends the recording in good order.
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    Host host = Host::inspect(arguments.no_module ? Host::Module::unwanted : Host::Module::load);
    require_and_tell(check_basics(host));
    if (!options.aux_size) options.aux_size = default_aux_size(host.cpus);
    std::optional<PtLoan> loan;
    choose_tracing(arguments, host, loan);
    return record_host(options, host, std::move(guests), workload ? &*workload : nullptr);
}

std::unique_ptr<Command> record_command() { return std::make_unique<Record>(); }

}  // namespace kvmpt
