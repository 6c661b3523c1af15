// SPDX-License-Identifier: GPL-2.0
#include <sys/resource.h>

#include <csignal>

#include "base/terminal.h"
#include "base/text.h"
#include "cli/commands.h"
#include "host/checks.h"
#include "recorder/recorder.h"

namespace kvmpt {
namespace {

constexpr u64 smallest_aux = 16 * kib, largest_aux = 1 * gib;

void validate(const RecordOptions& options) {
    if (options.output.empty()) throw Error("-o needs a path");
    if (options.output == "-" && isatty(STDOUT_FILENO))
        throw Error(
            "-o - writes binary data, and standard output is a terminal\nPipe it on, as in: kvmpt "
            "record -o - | kvmpt report -i -");
    if (options.is_stream() && options.keep)
        throw Error("--keep rotates files, and -o {} is a stream\nGive -o the path of a recording.",
                    options.output);
    if (const u64 size = options.aux_size;
        size && (!std::has_single_bit(size) || size < smallest_aux || size > largest_aux))
        throw Error("--aux-size must be a power of two from 16K to 1G\nTry {}K.",
                    std::clamp(std::bit_floor(size), smallest_aux, largest_aux) / kib);
}

// Leaves the host without PT if it is not to be used.
void choose_tracing(const RecordArguments& arguments, Host& host) {
    if (!arguments.no_pt) host.inspect_pt(arguments.options.target.cpus);
    std::vector<Check> checks = check_pt(host, arguments.options.aux_size);
    if (const auto obstacle = std::ranges::find(checks, Check::Grade::no_pt, &Check::grade);
        obstacle != checks.end()) {
        if (arguments.require_pt || arguments.options.trace_guest)
            throw Error("{}", obstacle->message());
        if (!arguments.no_pt)
            notice("{}; recording exits alone\n{}", obstacle->text, obstacle->remedy);
        host.pt.reset();
        checks = check_pt(host, 0);
    }
    require(checks);
    for (const Check& check : checks)
        if (check.grade == Check::Grade::limited) notice("{}", check.message());
}

// Tracing a process takes a descriptor for each thread on each CPU.
void raise_descriptor_limit() {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

int run_record(RecordArguments arguments) {
    RecordOptions& options = arguments.options;
    if (options.output == "/dev/stdout" || options.output == "/dev/fd/1")
        options.output = std::string("-");
    validate(options);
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

    Host host = Host::inspect(true);
    require(check_basics(host));
    if (!options.aux_size) options.aux_size = default_aux_size(host.cpus);
    choose_tracing(arguments, host);
    return Recorder(options, host, std::move(guests), workload ? &*workload : nullptr).run();
}

}  // namespace kvmpt
