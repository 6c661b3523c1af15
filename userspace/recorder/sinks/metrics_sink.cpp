// SPDX-License-Identifier: GPL-2.0
// Renders counts in Prometheus's text format.
#include "recorder/sinks/metrics_sink.h"

#include "base/error.h"
#include "base/terminal.h"
#include "base/text.h"

namespace kvmpt {
namespace {

std::string label_value(std::string_view value) {
    std::string out = "\"";
    for (const char letter : printable(value))
        out += letter == '"' || letter == '\\' ? std::string{'\\', letter} : std::string{letter};
    return out + '"';
}

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
    return fmt::format("# HELP kvmpt_{0} {2}\n# TYPE kvmpt_{0} {1}\n", name, type, help);
}

double seconds(u64 time) { return double(time) / second; }

}  // namespace

MetricsSink::MetricsSink(fs::path path, const Vms& vms, const Losses& losses,
                         std::function<u64()> snapshots,
                         std::function<std::vector<Catch>()> open_stalls)
    : path_(std::move(path)),
      vms_(vms),
      losses_(losses),
      snapshots_(std::move(snapshots)),
      open_stalls_(std::move(open_stalls)) {
    // The file's own age must show that a recorder fails again and again at its start.
    if (fs::is_directory(path_))
        throw Error("--metrics {} is a directory\nName a file in it.", path_.string());
    write_file(draft(), "");
    fs::remove(draft());
}

void MetricsSink::on_vm_gone(const Vm& vm) {
    rows_.erase(rows_.lower_bound({vm.serial}), rows_.lower_bound({vm.serial + 1}));
}

void MetricsSink::count(const Catch& stall) {
    Stalls& stalls = stalls_[{stall.vm.name_or_command(), stall.cause.kind}];
    stalls = {stalls.count + 1, wall_clock_now()};
}

// They outlast their VM, which a stall may have ended, for long enough to raise an alert.
void MetricsSink::forget_old_stalls() {
    constexpr u64 hour = 3600 * second;
    std::set<std::string_view> running;
    for (const auto& [serial, vm] : vms_) running.insert(vm.name_or_command());
    std::erase_if(stalls_, [&](const auto& one) {
        return wall_clock_now() > one.second.latest + hour && !running.contains(one.first.first);
    });
}

void MetricsSink::tick(u64 now, const OpenStalls&) {
    if (!timer_.fire(now)) return;
    forget_old_stalls();
    update();
}

// The collector never sees half a file.
void MetricsSink::update() try {
    write_file(draft(), render());
    fs::permissions(draft(), fs::perms(0644));  // node_exporter runs as another user
    check(rename(draft().c_str(), path_.c_str()), "replace {}", path_.string());
    has_failed_ = false;
} catch (const std::runtime_error& error) {
    if (!std::exchange(has_failed_, true)) notice("{}; recording goes on", error.what());
}

std::string MetricsSink::render_stalls() const {
    const auto line = [](std::string_view name, const auto& key, auto value) {
        return fmt::format("kvmpt_{}{{vm={},cause={}}} {}\n", name, label_value(key.first),
                           label_value(key.second), value);
    };
    std::string out = heading("stalls_total", "counter", "Stalls caught, by their root cause.");
    for (const auto& [key, stalls] : stalls_) out += line("stalls_total", key, stalls.count);
    out += heading("last_stall_timestamp_seconds", "gauge", "When the last of those was counted.");
    for (const auto& [key, stalls] : stalls_)
        out += line("last_stall_timestamp_seconds", key, stalls.latest / second);

    std::map<std::pair<std::string, std::string>, u64> longest;
    for (const Catch& stall : open_stalls_ ? open_stalls_() : std::vector<Catch>()) {
        u64& latency = longest[{stall.vm.name_or_command(), stall.cause.kind}];
        latency = std::max(latency, stall.latency);
    }
    out +=
        heading("unfinished_stall_seconds", "gauge", "The length so far of a stall that goes on.");
    for (const auto& [key, latency] : longest)
        out += line("unfinished_stall_seconds", key, seconds(latency));
    return out;
}

std::string MetricsSink::render() const {
    // VMs of one process, or with a reused pid, share their labels.
    std::map<std::string, Row> series;
    for (const auto& [key, row] : rows_) {
        const auto vm = vms_.find(key.vm);
        if (vm == vms_.end()) continue;
        const std::string labels =
            fmt::format(R"(vm={},pid="{}",reason={})", label_value(vm->second.name_or_command()),
                        vm->second.pid, label_value(key.reason.name()));
        series[labels].add(row);
    }

    std::string out = heading("exits_total", "counter", "VM exits.");
    for (const auto& [labels, row] : series)
        out += fmt::format("kvmpt_exits_total{{{}}} {}\n", labels, row.exits);
    out += heading("exit_latency_seconds", "histogram",
                   "Time from a VM exit to the next entry, halts aside.");
    for (const auto& [labels, row] : series) {
        const auto line = [&, &labels = labels](std::string_view suffix, std::string_view more,
                                                auto value) {
            out += fmt::format("kvmpt_exit_latency_seconds_{}{{{}{}}} {}\n", suffix, labels, more,
                               value);
        };
        for (u64 bound = 1 << 10; bound <= 1ULL << 32; bound *= 4)
            line("bucket", fmt::format(R"(,le="{}")", seconds(bound)),
                 row.latency.count_below(bound));
        line("bucket", R"(,le="+Inf")", row.latency.count());
        line("sum", "", seconds(row.latency.sum()));
        line("count", "", row.latency.count());
    }
    out += render_stalls();
    out += heading("snapshots_total", "counter", "Slow exits caught, and snapshots asked for.");
    out += fmt::format("kvmpt_snapshots_total {}\n", snapshots_());
    out += heading("lost_total", "counter", "What the recorder lost, by cause.");
    for (size_t i = 0; i < loss_causes.size(); ++i)
        out += fmt::format("kvmpt_lost_total{{cause=\"{}\"}} {}\n", loss_causes[i].key,
                           losses_.counts[i]);
    return out;
}

}  // namespace kvmpt
