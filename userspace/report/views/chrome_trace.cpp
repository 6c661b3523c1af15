// SPDX-License-Identifier: GPL-2.0
#include "report/views/chrome_trace.h"

#include <ranges>

#include "report/views/json.h"
#include "report/views/text.h"

namespace kvmpt {
namespace {

class ChromeTrace {
public:
    explicit ChromeTrace(FILE* out);
    // The exit, and the guest's run before it.
    void add(const Facts& facts, const Exit& exit);
    // The calls within an exit that has been added.
    void add(const Finding& finding);
    void finish();

private:
    struct Track {
        u32 process, thread;
    };
    Track track_of(const Facts& facts, const Exit& exit);
    void add_slice(Track track, const char* category, std::string_view name, u64 begin, u64 end,
                   std::string_view arguments = "");

    FILE* out_;
    const char* separator_ = "\n";
    std::map<std::pair<u64, u32>, u32> processes_;  // by run and serial
    std::map<std::pair<u32, u16>, u32> threads_;
};

ChromeTrace::ChromeTrace(FILE* out) : out_(out) {
    fmt::print(out_, R"({{"displayTimeUnit":"ns","traceEvents":[)");
}

ChromeTrace::Track ChromeTrace::track_of(const Facts& facts, const Exit& exit) {
    // Perfetto takes a thread whose id is a process's for that process's main thread.
    const auto next_id = [&] { return processes_.size() + threads_.size() + 1; };
    const auto [process, is_new_vm] = processes_.try_emplace({facts.run(), exit.vm}, next_id());
    const auto [thread, is_new_vcpu] =
        threads_.try_emplace({process->second, exit.vcpu}, next_id());
    const Track track{process->second, thread->second};
    const auto name = [&](const char* what, const std::string& text) {
        fmt::print(
            out_, R"({}{{"ph":"M","name":"{}_name","pid":{},"tid":{},"args":{{"name":{}}}}})",
            std::exchange(separator_, ",\n"), what, track.process, track.thread, json_string(text));
    };
    if (is_new_vm) name("process", facts.vm(exit.vm).label());
    if (is_new_vcpu) name("thread", "vCPU " + vcpu_text(exit.vcpu));
    return track;
}

void ChromeTrace::add_slice(Track track, const char* category, std::string_view name, u64 begin,
                            u64 end, std::string_view arguments) {
    fmt::print(
        out_,
        R"({}{{"ph":"X","cat":"{}","name":{},"pid":{},"tid":{},"ts":{}.{:03},"dur":{}.{:03}{}}})",
        std::exchange(separator_, ",\n"), category, json_string(name), track.process, track.thread,
        begin / microsecond, begin % microsecond, (end - begin) / microsecond,
        (end - begin) % microsecond, arguments);
}

void ChromeTrace::add(const Facts& facts, const Exit& exit) {
    const Track track = track_of(facts, exit);
    if (exit.guest_since && exit.guest_since < exit.begin)
        add_slice(track, "guest", exit.nested ? "nested guest" : "guest", exit.guest_since,
                  exit.begin);
    add_slice(track, "exit", exit.reason.name(), exit.begin, exit.end,
              fmt::format(R"(,"args":{{"id":"{}","latency_ns":{}}})", exit.id(), exit.latency()));
}

void ChromeTrace::add(const Finding& finding) {
    // Calls must lie within one exit's slice.
    if (finding.exit.exits > 1) return;
    const Track track = track_of(finding.recording->facts(), finding.exit);
    // A viewer nests equal spans in the order they come, and callers end last.
    std::vector<Slice> slices(finding.slices.rbegin(), finding.slices.rend());
    std::ranges::stable_sort(slices, {}, &Slice::begin);
    for (const Slice& slice : slices) add_slice(track, "call", slice.name, slice.begin, slice.end);
}

void ChromeTrace::finish() { fmt::print(out_, "\n]}}\n"); }

}  // namespace

u64 write_chrome_trace(FILE* out, Query& query, const std::vector<Finding>& findings) {
    ChromeTrace trace(out);
    u64 exits = 0;
    query.scan({.exit = [&](Recording& recording, const Exit& exit) {
        if (!exit.has_latency()) return;
        trace.add(recording.facts(), exit);
        ++exits;
    }});
    for (const Finding& finding : findings) trace.add(finding);
    trace.finish();
    return exits;
}

}  // namespace kvmpt
