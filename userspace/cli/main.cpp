// SPDX-License-Identifier: GPL-2.0
// The command line.
#include <CLI/CLI.hpp>

#include "base/terminal.h"
#include "base/text.h"
#include "cli/commands.h"

namespace kvmpt {
namespace {

constexpr u32 most_slowest = 10'000;

constexpr const char* examples = R"(Examples:
  sudo kvmpt doctor --load             can this host be recorded?
  sudo kvmpt record --slower-than 1ms  wait for slow exits; stop with Ctrl-C
  sudo kvmpt explain                   what was the host doing in them?

kvmpt COMMAND --help lists a command's options; man kvmpt has more.)";

std::string versions() {
    const std::string module = read_line("/sys/module/" KVMPT_GENL_NAME "/version");
    return fmt::format("kvmpt {}\nmodule {}", KVMPT_RELEASE,
                       module.empty() ? "not loaded" : module);
}

// An option with a unit, which must not be zero.
CLI::Option* add_amount(CLI::App& command, const std::string& name, u64& into,
                        u64 (*parse)(std::string_view), const char* help) {
    const auto take = [name, &into, parse](const std::string& text) {
        try {
            into = parse(text);
        } catch (const Error& error) {
            throw Error("{}: {}", name, error.what());
        }
        if (!into) throw Error("{} must be more than 0", name);
    };
    return command.add_option_function<std::string>(name, take, help)
        ->type_name(parse == parse_time ? "TIME" : "SIZE");
}

void add_target(CLI::App& command, TargetArguments& target) {
    command.add_option("-p,--pid", target.pids, "Only these processes and their children")
        ->type_name("PID,...");
    command.add_option("--vm", target.vms, "Only the VM with this name")
        ->type_name("NAME")
        ->allow_extra_args(false);
    command.add_option("-C,--cpu", target.cpus, "Only these CPUs, like 0,4-7")->type_name("CPUS");
}

void add_record(CLI::App& command, RecordArguments& arguments) {
    RecordOptions& options = arguments.options;
    command
        .add_option("-o,--output", options.output, "Default perf.data; - writes a stream to stdout")
        ->type_name("PATH");
    auto* all = command.add_flag("-a,--all-cpus", options.system_wide,
                                 "The whole host; the default with no COMMAND");
    add_target(command, arguments.target);
    all->excludes("--pid", "--vm");
    add_amount(command, "--duration", options.duration, parse_time,
               "Stop after this time, like 30s");
    auto* max_size = add_amount(command, "--max-size", options.max_size, parse_size,
                                "Stop at this size, like 1GiB");
    add_amount(command, "--aux-size", options.aux_size, parse_size,
               "The PT buffer of each CPU, a power of two");
    command.add_flag("-z,--compress", options.compress, "Compress all but the trace with zstd");
    auto* no_pt = command.add_flag("--no-pt", arguments.no_pt, "Record exits alone");
    command.add_flag("--require-pt", arguments.require_pt, "Fail where PT cannot be used")
        ->excludes(no_pt);
    auto* snapshot = command.add_flag("--snapshot", options.snapshot,
                                      "Save trace only on SIGUSR2 and at the end");
    add_amount(command, "--slower-than", options.slower_than, parse_time,
               "Save trace only for exits slower than this")
        ->excludes(snapshot);
    add_amount(command, "--keep", options.keep, parse_size,
               "Rotate files, and keep this much of them")
        ->excludes(max_size);
    command.add_option("--metrics", options.metrics, "Keep a Prometheus text file up to date")
        ->type_name("FILE");
    command.add_flag("--guest-state", options.guest_state,
                     "Record guest RIP, CR3 and fault addresses");
    command.add_flag("--trace-guest", options.trace_guest, "Trace the guests' code too")
        ->excludes(no_pt);
    command
        .add_option("--guest-kernel", options.guest_kernels,
                    "Name a VM's RIPs from its vmlinux or kallsyms")
        ->type_name("PID=FILE")
        ->allow_extra_args(false);
    command.add_option("COMMAND", options.command, "After --: run this, and record until it ends")
        ->type_name("");
    command.footer(R"(Examples:
  sudo kvmpt record --duration 2s
  sudo kvmpt record --vm web1 --slower-than 1ms --keep 1GiB
  sudo kvmpt record -- qemu-system-x86_64 -accel kvm disk.img)");
}

void add_top(CLI::App& command, TopArguments& arguments) {
    add_target(command, arguments.target);
    add_amount(command, "--interval", arguments.interval, parse_time,
               "Between updates; default 1s");
    command.add_option("-n,--count", arguments.count, "Stop after this many updates")
        ->type_name("N");
    command
        .add_option("--sort", arguments.sort, "count (the default), p50, p99, max, time or name")
        ->type_name("KEY");
    command.add_flag("--json", arguments.json, "Print a line of JSON for each update");
    command.footer(
        "Keys: up and down select a row, s changes the order, space pauses, q quits.\n\nExample:\n "
        " sudo kvmpt top --sort max");
}

void add_input(CLI::App& command, ReadArguments& arguments, const std::string& example) {
    command.add_option("-i,--input", arguments.input, "Default perf.data; - reads standard input")
        ->type_name("PATH");
    command.add_flag("--json", arguments.json, "Print JSON");
    command.footer("Examples:\n" + example);
}

void add_selection(CLI::App& command, ReadArguments& arguments, const char* slowest_help) {
    Selection::Options& filter = arguments.filter;
    command.add_option("--vm", filter.vm, "Only this VM, by name or pid")->type_name("VM");
    command.add_option("--vcpu", filter.vcpus, "Only these vCPUs, like 0,2-3")->type_name("VCPUS");
    command.add_option("--reason", filter.reasons, "Only these exit reasons")
        ->type_name("NAME,...");
    command
        .add_option("--time", filter.time, "Only this span: 2s,3s from the start, or timestamps")
        ->type_name("FROM,TO");
    command
        .add_option_function<std::string>(
            "--slowest",
            [&](const std::string& text) {
                const u64 count = to_number(trim(text)).value_or(forever);
                if (count > most_slowest)
                    throw Error(
                        "--slowest takes a count up to {}, not '{}'\nexplain --folded covers every "
                        "exit.",
                        most_slowest, text);
                arguments.slowest = count;
            },
            slowest_help)
        ->type_name("N");
    command
        .add_option("--debug-file", arguments.debug_paths,
                    "A stripped VMM's debug file, or a directory of them")
        ->type_name("PATH")
        ->allow_extra_args(false);
}

void add_exits(CLI::App& command, ReadArguments& arguments) {
    command.add_option("--exit", arguments.exits, "This exit, by the id that report gives")
        ->type_name("ID")
        ->allow_extra_args(false)
        ->excludes("--slowest");
}

// Leaves out CLI11's lists of what an option excludes, which do not fit a line.
struct Help : CLI::Formatter {
    std::string make_option_opts(const CLI::Option* option) const override {
        return option->get_type_size() && !option->get_type_name().empty()
                   ? " " + option->get_type_name()
                   : "";
    }
};

int run(int count, char** words) {
    // All that follows is perf's, --help included.
    if (count > 2 && words[1] == std::string_view("perf") &&
        !(count == 3 && contains(" -h --help ", fmt::format(" {} ", words[2]))))
        return run_perf({words + 2, words + count});

    CLI::App app("Shows what a KVM host does in a VM exit.", "kvmpt");
    app.formatter(std::make_shared<Help>())->get_formatter()->column_width(27);
    app.set_version_flag("-V,--version", versions, "Print the program's and the module's release");
    app.require_subcommand(0, 1);
    int status = 0;
    const auto command = [&](const char* name, const char* job, auto run_it) -> CLI::App& {
        return *app.add_subcommand(name, job)->group("Commands")->callback([&status, run_it] {
            status = run_it();
        });
    };
    RecordArguments recording;
    TopArguments watching;
    ReadArguments reading;
    bool load = false;

    add_record(command("record", "Record exits, and the host's trace",
                       [&] { return run_record(recording); }),
               recording);

    CLI::App& explain = command("explain", "Show the host's calls within slow exits",
                                [&] { return run_explain(reading); });
    add_input(explain, reading,
              "  kvmpt explain --slowest 5\n  kvmpt explain --reason EPT_VIOLATION   (slow exits "
              "beside typical ones)\n"
              "  kvmpt explain --folded | flamegraph.pl > exits.svg");
    add_selection(explain, reading, "How many exits to explain; default 3");
    add_exits(explain, reading);
    explain
        .add_option("--fold", reading.fold_percent,
                    "Hide calls below this share of the exit; default 2")
        ->type_name("PERCENT")
        ->transform([](std::string text) {
            return text.ends_with('%') ? text.erase(text.size() - 1) : text;
        })
        ->check(CLI::Range(0.0, 100.0).description(""));
    explain.add_flag("--folded", reading.folded, "Print all exits' stacks for flame-graph tools");

    CLI::App& report =
        command("report", "Count exits, and split their time", [&] { return run_report(reading); });
    add_input(report, reading,
              "  kvmpt report --vm web1 --time 10s,20s\n  kvmpt report --html > report.html");
    add_selection(report, reading, "How many slow exits to list; default 5");
    report.add_flag("--html", reading.html, "Print one self-contained web page")
        ->excludes("--json");
    report.add_option("-o,--output", reading.output, "Write to this file")->type_name("FILE");

    add_top(command("top", "Count exits live", [&] { return run_top(watching); }), watching);

    CLI::App& timeline = command("export", "Write a timeline that Perfetto opens",
                                 [&] { return run_export(reading); });
    add_input(timeline, reading, "  kvmpt export --time 2s,3s -o exits.json");
    timeline.get_option("--json")->description("The timeline is JSON anyway");
    add_selection(timeline, reading, "How many slow exits get their calls; default 10");
    add_exits(timeline, reading);
    timeline.add_option("-o,--output", reading.output, "The file to write; - for stdout")
        ->type_name("FILE")
        ->required();

    add_input(command("verify", "Say whether a perf.data holds anything of a guest",
                      [&] { return run_verify(reading); }),
              reading, "  kvmpt verify -i perf.data && scp -r perf.data support:");

    CLI::App& doctor = command("doctor", "Check this host, and say how to mend it",
                               [&] { return run_doctor(load, reading.json); });
    doctor.add_flag("--load", load, "Load the module; fail only if nothing can be recorded");
    doctor.add_flag("--json", reading.json, "Print JSON");
    doctor.footer("Example:\n  sudo kvmpt doctor --load");

    command("perf", "Run stock perf with guests kept out of its trace", [] {
        return run_perf({});
    }).footer("Example:\n  sudo kvmpt perf record -e intel_pt// -a -- sleep 1");
    app.footer(examples);

    try {
        app.parse(count, words);
    } catch (const CLI::ParseError& error) {
        if (!error.get_exit_code()) return app.exit(error);
        const auto chosen = app.get_subcommands();
        throw Error("{}\nSee kvmpt {}--help.", error.what(),
                    chosen.empty() ? "" : chosen[0]->get_name() + " ");
    }
    if (!app.get_subcommands().empty()) return status;
    fmt::print(stderr, "{}", app.help());
    return status_error;
}

}  // namespace
}  // namespace kvmpt

int main(int count, char** words) try {
    const int status = kvmpt::run(count, words);
    kvmpt::check(fflush(stdout), "write the output");
    return status;
} catch (const std::exception& error) {
    // Where SIGPIPE is ignored, a reader that has seen enough shows up here.
    const auto* failure = dynamic_cast<const std::system_error*>(&error);
    if (ferror(stdout) && (failure ? failure->code().value() : errno) == EPIPE) return 0;
    kvmpt::print_notice(error.what());
    return kvmpt::status_error;
}
