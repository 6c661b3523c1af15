// SPDX-License-Identifier: GPL-2.0
// kvmpt top
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>

#include "base/signals.h"
#include "base/terminal.h"
#include "base/text.h"
#include "cli/target.h"
#include "host/io_checks.h"
#include "recorder/pacer.h"
#include "recorder/placement.h"
#include "recorder/recorder.h"
#include "recorder/sinks/live_sink.h"
#include "report/views/json.h"
#include "report/views/top_screen.h"
#include "sources/io/live_io.h"

namespace kvmpt {
namespace {

constexpr u64 wait = 20 * millisecond, slice = 2 * millisecond;
constexpr Counting counting{.threshold = 100 * millisecond, .show_after = 1 * millisecond};

void print_update(const Summary& summary, size_t order, bool json) {
    if (json) {
        fmt::print("{}\n", json_of(summary));
    } else {
        fmt::print("{}\n{} VM\n", top_totals(summary), row_heading());
        for (const RowKey& key : sorted_rows(summary, order))
            fmt::print("{} {}\n", row_text(key, summary.rows.at(key), summary.duration),
                       printable(summary.vms[key.vm].label()));
        for (const std::string& line : disk_lines(summary, summary.disks.size()))
            fmt::print("{}\n", printable(line));
        fmt::print("{}\n", summary.losses.describe());
    }
    check(fflush(stdout), "write the output");
}

class Top : public Command {
public:
    Top() : Command("top", "Count exits live") {}

    void declare(Options& options) override {
        target_.declare(options);
        options.time("--interval", interval_, "Between updates; default 1s");
        options.count("-n,--count", count_, "Stop after this many updates");
        options.text("--sort", "KEY", sort_, "count (the default), p50, p99, max, time or name");
        options.flag("--no-module", no_module_,
                     "Take the exits from BPF, even if the module is there");
        options.flag("--json", json_, "Print a line of JSON for each update");
        options.footer(
            R"(Keys: up and down select a row, s changes the order, space pauses, q quits.

Example:
  sudo kvmpt top --sort max)");
    }

    int run() override {
        const size_t order = std::ranges::find(top_orders, lower(sort_)) - top_orders.begin();
        if (order == top_orders.size())
            throw Error("--sort takes one of {}; got '{}'", fmt::join(top_orders, ", "), sort_);
        const Target target = target_.resolve();
        const Host host = Host::inspect(no_module_ ? Host::Module::unwanted : Host::Module::load);
        require_and_tell(check_basics(host));

        const Signals signals{SIGINT, SIGTERM, SIGHUP};
        Losses losses;
        std::string unseen_io;
        const std::unique_ptr<IoProbes> io_probes =
            load_io_probes(host, default_slow_io, unseen_io);
        if (!unseen_io.empty()) notice("disks may be missing: {}", unseen_io);
        LiveSource source(
            {.target = target, .uses_module = host.uses_module(), .counting = counting}, losses);
        LiveSink live(interval_);
        Placement placement(std::bind_front(&LiveSource::vcpu_threads, &source));
        Recorder recorder(source, {&live, &placement});
        std::optional<LiveIo> io;
        if (io_probes)
            recorder.watch_io(io.emplace(*io_probes, default_slow_io, source, losses),
                              default_slow_io);
        Pacer pacer(slice);
        recorder.start();
        std::optional<TopScreen> screen;
        if (!json_ && isatty(STDOUT_FILENO) && isatty(STDIN_FILENO)) screen.emplace(order);

        for (u64 updates = 0; !signals.next() && (!count_ || updates < count_);) {
            pacer.rest(wait);
            poll(nullptr, 0, wait / millisecond);
            if (screen && !screen->handle_keys()) break;
            recorder.step();
            if (!live.is_due()) continue;

            const LiveSink::Counts counts = live.take();
            Summary summary = summarize(counts.rows, counts.disks, source.vms());
            summary.duration = counts.duration;
            summary.longest_stall = counts.longest_stall;
            summary.losses = std::exchange(losses, {});
            if (screen)
                screen->show(std::move(summary));
            else
                print_update(summary, order, json_);
            ++updates;
        }
        return 0;
    }

private:
    TargetArguments target_;
    u64 interval_ = second, count_ = 0;
    std::string sort_ = "count";
    bool json_ = false, no_module_ = false;
};

}  // namespace

std::unique_ptr<Command> top_command() { return std::make_unique<Top>(); }

}  // namespace kvmpt
