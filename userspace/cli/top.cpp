// SPDX-License-Identifier: GPL-2.0
#include <fmt/format.h>
#include <poll.h>

#include "base/terminal.h"
#include "base/text.h"
#include "cli/commands.h"
#include "host/checks.h"
#include "recorder/signals.h"
#include "views/json.h"
#include "views/top_screen.h"

namespace kvmpt {
namespace {

// Counts exits as they happen.
class Monitor : private Listener {
public:
    explicit Monitor(const Target& target)
        : collector_({target}, *this, losses_),
          tracker_([this](const Exit& exit) { rows_[RowKey::of(exit)].add(exit); }),
          since_(collector_.start()),
          now_(since_) {}

    // Returns the time since the last summary.
    u64 poll() {
        now_ = std::max(now_, collector_.poll());
        timeline_.release(now_, [&](const Event& event) { tracker_.add(event); });
        return now_ - since_;
    }

    Summary summarize() {
        Summary out{.losses = std::exchange(losses_, {}),
                    .duration = now_ - std::exchange(since_, now_)};
        u32 last = 0;
        for (const auto& [key, row] : std::exchange(rows_, {})) {
            if (const auto vm = collector_.vms().find(key.vm);
                std::exchange(last, key.vm) != key.vm)
                out.vms.push_back(vm == collector_.vms().end() ? Vm() : vm->second);
            out.rows[{u32(out.vms.size() - 1), key.vcpu, key.reason}] = row;
            out.total.add(row);
        }
        if (collector_.saw_uevent()) collector_.follow_hotplug();
        return out;
    }

private:
    void on_events(std::span<const Event> events) override {
        for (const Event& event : events) timeline_.add(event);
    }

    Losses losses_;
    Timeline timeline_;
    Rows rows_;
    Collector collector_;
    Tracker tracker_;
    u64 since_, now_;
};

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
