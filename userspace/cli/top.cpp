// SPDX-License-Identifier: GPL-2.0
// kvmpt top
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>

#include "base/signals.h"
#include "base/terminal.h"
#include "base/text.h"
#include "cli/target.h"
#include "host/checks.h"
#include "recorder/recorder.h"
#include "recorder/sinks/live_sink.h"
#include "report/views/json.h"
#include "report/views/top_screen.h"
#include "sources/module/module_source.h"

namespace kvmpt {
namespace {

void print_update(const Summary& summary, size_t order, bool json) {
    if (json) {
        fmt::print("{}\n", json_of(summary));
    } else {
        fmt::print("{}\n{} VM\n", top_totals(summary), row_heading());
        for (const RowKey& key : sorted_rows(summary, order))
            fmt::print("{} {}\n", row_text(key, summary.rows.at(key), summary.duration),
                       printable(summary.vms[key.vm].label()));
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
        options.flag("--json", json_, "Print a line of JSON for each update");
        options.footer(
            R"(Keys: up and down select a row, s changes the order, space pauses, q quits.

Example:
  sudo kvmpt top --sort max)");
    }

    int run() override {
        constexpr int wait_ms = 20;
        const size_t order = std::ranges::find(top_orders, lower(sort_)) - top_orders.begin();
        if (order == top_orders.size())
            throw Error("--sort takes one of {}; got '{}'", fmt::join(top_orders, ", "), sort_);
        const Target target = target_.resolve();
        require_and_tell(check_basics(Host::inspect(true)));

        const Signals signals{SIGINT, SIGTERM, SIGHUP};
        Losses losses;
        ModuleSource source({target}, losses);
        LiveSink live;
        Recorder recorder(source, {&live});
        recorder.start();
        std::optional<TopScreen> screen;
        if (!json_ && isatty(STDOUT_FILENO) && isatty(STDIN_FILENO)) screen.emplace(order);

        for (u64 updates = 0; !signals.next() && (!count_ || updates < count_);) {
            poll(nullptr, 0, wait_ms);
            if (screen && !screen->handle_keys()) break;
            recorder.step();
            if (live.elapsed() < interval_) continue;

            const LiveSink::Counts counts = live.take();
            Summary summary = summarize(counts.rows, source.vms());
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
    bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> top_command() { return std::make_unique<Top>(); }

}  // namespace kvmpt
