// SPDX-License-Identifier: GPL-2.0
// Renders counts in Prometheus's text format.
#include "recorder/sinks/metrics_sink.h"

#include "base/error.h"
#include "base/text.h"

namespace kvmpt {
namespace {

constexpr u64 longest_wait_at_end = 5 * second;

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

std::string histogram(std::string_view name, std::string_view labels, const Histogram& times,
                      u64 first_bound) {
    std::string out;
    const auto line = [&](std::string_view suffix, std::string_view more, auto value) {
        out += fmt::format("kvmpt_{}_{}{{{}{}}} {}\n", name, suffix, labels, more, value);
    };
    for (u64 bound = first_bound; bound <= first_bound << 22; bound *= 4)
        line("bucket", fmt::format(R"(,le="{}")", seconds(bound)), times.count_below(bound));
    line("bucket", R"(,le="+Inf")", times.count());
    line("sum", "", seconds(times.sum()));
    line("count", "", times.count());
    return out;
}

}  // namespace

void MetricsSink::require_place(const fs::path& path) {
    std::error_code unreadable;
    if (fs::is_directory(path, unreadable))
        throw Error("--metrics {} is a directory\nName a file in it.", path.string());
    const fs::path folder = fs::absolute(path).parent_path();
    if (!fs::is_directory(folder, unreadable) && unreadable != std::errc::permission_denied)
        throw Error(
            "cannot create --metrics {}: there is no directory {}\nMake it, or name another.",
            path.string(), folder.string());
}

MetricsSink::MetricsSink(const Vms& vms, const Losses& losses, Options options)
    : vms_(vms), losses_(losses), options_(std::move(options)), writer_(options_.launch) {}

void MetricsSink::on_vm_gone(const Vm& vm) {
    rows_.erase(rows_.lower_bound({vm.serial}), rows_.lower_bound({vm.serial + 1}));
    disks_.erase(disks_.lower_bound({vm.serial}), disks_.lower_bound({vm.serial + 1}));
}

void MetricsSink::on_disk_counts(const DiskRows& rows) {
    for (auto& [key, row] : disks_) row.oldest = 0;
    for (const auto& [key, row] : rows)
        if (vms_.contains(key.vm)) disks_[key].add(row);
}

void MetricsSink::count(const CatchNews& news) {
    Stalls& stalls = stalls_[{news.stall.vm.name_or_command(), news.stall.cause.kind}];
    stalls.time += news.new_time;
    stalls.changed = now_;
    if (!news.is_first) return;
    stalls.count += news.stall.stalls;
    stalls.latest = wall_clock_now();
}

// They outlast their VM, which a stall may have ended, for longer than the alert's ten minutes.
void MetricsSink::forget_old_stalls() {
    constexpr u64 afterlife = 15 * 60 * second;
    std::set<std::string_view> running;
    for (const auto& [serial, vm] : vms_) running.insert(vm.name_or_command());
    std::erase_if(stalls_, [&](const auto& one) {
        return now_ > one.second.changed + afterlife && !running.contains(one.first.first);
    });
}

void MetricsSink::tick(u64 now, const OpenStalls&) {
    now_ = now;
    if (!timer_.fire(now)) return;
    forget_old_stalls();
    // Or a restart would end the alert of a VM that still hangs.
    if (options_.cases && !options_.cases->has_told_what_it_found()) return;
    if (!writer_.backlog()) update();
}

void MetricsSink::finish(u64 /*now*/) {
    update();
    writer_.wait(longest_wait_at_end);
}

void MetricsSink::update() {
    writer_.post([this, text = render()] { write(text); });
    if (options_.launch == std::launch::deferred) writer_.wait();
}

// The collector never sees half a file.
void MetricsSink::write(const std::string& text) try {
    const fs::path& path = options_.path;
    const fs::path draft = path.string() + ".new";
    write_file(draft, text);
    fs::permissions(draft, fs::perms(0644));  // node_exporter runs as another user
    check(rename(draft.c_str(), path.c_str()), "replace {}", path.string());
    has_failed_ = false;
} catch (const std::runtime_error& error) {
    if (!std::exchange(has_failed_, true))
        options_.tell(fmt::format("{}; recording goes on", error.what()));
}

std::string MetricsSink::render_stalls() const {
    const auto line = [](std::string_view name, const auto& key, auto value) {
        return fmt::format("kvmpt_{}{{vm={},cause={}}} {}\n", name, label_value(key.first),
                           label_value(key.second), value);
    };
    std::string counts = heading("stalls_total", "counter", "Stalls, by their root cause.");
    std::string latest =
        heading("last_stall_timestamp_seconds", "gauge", "When the last of those was counted.");
    std::string times = heading("stalled_seconds_total", "counter", "All the time in stalls.");
    for (const auto& [key, stalls] : stalls_) {
        times += line("stalled_seconds_total", key, seconds(stalls.time));
        // A hang is counted under the cause that it had at first.
        if (!stalls.count) continue;
        counts += line("stalls_total", key, stalls.count);
        latest += line("last_stall_timestamp_seconds", key, stalls.latest / second);
    }
    std::string out = counts + latest + times;

    std::map<std::pair<std::string, std::string>, u64> longest;
    for (const Catch& stall :
         options_.cases ? options_.cases->unfinished() : std::vector<Catch>()) {
        u64& latency = longest[{stall.vm.name_or_command(), stall.cause.kind}];
        latency = std::max(latency, stall.latency);
    }
    out +=
        heading("unfinished_stall_seconds", "gauge", "The length so far of a stall that goes on.");
    for (const auto& [key, latency] : longest)
        out += line("unfinished_stall_seconds", key, seconds(latency));
    return out;
}

std::string MetricsSink::render_disks() const {
    std::map<std::string, DiskRow> series;
    for (const auto& [key, row] : disks_)
        if (const auto vm = vms_.find(key.vm); vm != vms_.end())
            series[fmt::format(R"(vm={},pid="{}",device={},backing={})",
                               label_value(vm->second.name_or_command()), vm->second.pid,
                               label_value(key.device), label_value(key.backing))]
                .add(row);
    std::string out = heading("disk_latency_seconds", "histogram",
                              "Time of a VMM's requests to the host's files.");
    for (const auto& [labels, row] : series)
        out += histogram("disk_latency_seconds", labels, row.latency, 1 << 14);
    out += heading("disk_oldest_request_seconds", "gauge", "The age of the oldest that waits.");
    for (const auto& [labels, row] : series)
        out += fmt::format("kvmpt_disk_oldest_request_seconds{{{}}} {}\n", labels,
                           seconds(row.oldest));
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
    for (const auto& [labels, row] : series)
        out += histogram("exit_latency_seconds", labels, row.latency, 1 << 10);
    out += render_disks();
    out += render_stalls();
    const auto add_counter = [&](const char* name, const auto& value, const char* help) {
        out += heading(name, "counter", help) +
               fmt::format("kvmpt_{} {}\n", name, value ? value() : 0);
    };
    add_counter("snapshots_total", options_.snapshots,
                "Slow exits caught, and snapshots asked for.");
    add_counter("exits_without_slot_total", options_.exits_without_slot,
                "Exits that went to userspace, because all counter slots were in use.");
    out += heading("lost_total", "counter", "What the recorder lost, by cause.");
    for (size_t i = 0; i < loss_causes.size(); ++i)
        out += fmt::format("kvmpt_lost_total{{cause=\"{}\"}} {}\n", loss_causes[i].key,
                           losses_.counts[i]);
    return out;
}

}  // namespace kvmpt
