// SPDX-License-Identifier: GPL-2.0
#include <fmt/format.h>
#include <poll.h>

#include "recorder/sinks/live_sink.h"
#include "base/terminal.h"
#include "base/text.h"
#include "cli/commands.h"
#include "host/checks.h"
#include "base/signals.h"
#include "report/views/json.h"
#include "report/views/top_screen.h"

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

}  // namespace

int run_top(const TopArguments& arguments) {
    const size_t order = std::ranges::find(top_orders, lower(arguments.sort)) - top_orders.begin();
    if (order == top_orders.size())
        throw Error("--sort takes one of {}; got '{}'", fmt::join(top_orders, ", "),
                    arguments.sort);
    const Target target = arguments.target.resolve();
    require(check_basics(Host::inspect(true)));
    const Signals signals{SIGINT, SIGTERM, SIGHUP};
    Monitor monitor(target);
    std::optional<TopScreen> screen;
    if (!arguments.json && isatty(STDOUT_FILENO) && isatty(STDIN_FILENO)) screen.emplace(order);

    for (u64 updates = 0; !signals.next() && (!arguments.count || updates < arguments.count);) {
        poll(nullptr, 0, 20);
        if (screen && !screen->handle_keys()) break;
        if (monitor.poll() < arguments.interval) continue;
        screen ? screen->show(monitor.summarize())
               : print_update(monitor.summarize(), order, arguments.json);
        ++updates;
    }
    return 0;
}

}  // namespace kvmpt
