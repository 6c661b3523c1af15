// SPDX-License-Identifier: GPL-2.0
#include "report/views/chrome_trace.h"

#include "report/views/json.h"
#include "wording/names.h"
#include "wording/story.h"

namespace kvmpt {
namespace {

class ChromeTrace {
public:
    explicit ChromeTrace(FILE* out) : out_(out) {
        fmt::print(out_, R"({{"displayTimeUnit":"ns","traceEvents":[)");
    }

    // The exit, and the guest's run before it.
    void add(const Facts& facts, const Exit& exit) {
        const Track track = track_of(facts, exit);
        if (exit.guest_since && exit.guest_since < exit.begin)
            add_slice(track, "guest", exit.nested ? "nested guest" : "guest", exit.guest_since,
                      exit.begin);
        add_slice(
            track, "exit", exit.reason.name(), exit.begin, exit.end,
            fmt::format(R"(,"args":{{"id":"{}","latency_ns":{}}})", exit.id(), exit.latency()));
    }

    // The calls within an exit that has been added.
    void add(const Finding& finding) {
        // Calls must lie within one exit's slice.
        if (finding.stall.exits() != 1) return;
        const Track track = track_of(finding.facts(), finding.stall);
        // A viewer nests equal spans in the order they come, and callers end last.
        std::vector<Slice> slices(finding.slices.rbegin(), finding.slices.rend());
        std::ranges::stable_sort(slices, {}, &Slice::begin);
        for (const Slice& slice : slices)
            add_slice(track, "call", slice.name, slice.begin, slice.end);
    }

    // As a process of its own, with a thread for each hop.
    void add_chain(const Finding& finding) {
        const Story story = story_of(finding);
        if (story.chain.empty()) return;
        const Stall& stall = finding.stall;
        const u32 process = ++last_id_;
        Track track{process, ++last_id_};
        add_name(track, "process",
                 fmt::format("Chain of {} of {}", stall.id(), finding.vm().label()));
        add_name(track, "thread", "root cause");
        add_slice(track, "cause", fmt::format("{:.0f}% {}", 100 * story.share, story.text),
                  stall.begin, stall.end,
                  fmt::format(R"(,"args":{{"id":"{}","advice":{}}})", stall.id(),
                              json_string(story.advice)));
        for (const Story::Line& line : story.chain) {
            track.thread = ++last_id_;
            const bool is_request = line.hop->kind == Hop::Kind::request;
            add_name(track, "thread",
                     fmt::format("{:>>{}} {}", "", line.depth + 1,
                                 is_request ? request_text(stall) : doer_text(finding, *line.hop)));
            for (const auto& [begin, end] : line.hop->spans)
                add_slice(track, "chain", line.text, begin, end,
                          fmt::format(R"(,"args":{{"total_ns":{}}})", line.hop->time));
        }
    }

    void finish() { fmt::print(out_, "\n]}}\n"); }

private:
    struct Track {
        u32 process, thread;
    };

    void add_name(Track track, const char* what, const std::string& text) {
        fmt::print(
            out_, R"({}{{"ph":"M","name":"{}_name","pid":{},"tid":{},"args":{{"name":{}}}}})",
            std::exchange(separator_, ",\n"), what, track.process, track.thread, json_string(text));
    }

    Track track_of(const Facts& facts, const HostTime& exit) {
        const auto [process, is_new_vm] = processes_.try_emplace({facts.run(), exit.vm});
        if (is_new_vm) process->second = ++last_id_;
        const auto [thread, is_new_vcpu] = threads_.try_emplace({process->second, exit.vcpu});
        if (is_new_vcpu) thread->second = ++last_id_;
        const Track track{process->second, thread->second};
        if (is_new_vm) add_name(track, "process", facts.vm(exit.vm).label());
        if (is_new_vcpu) add_name(track, "thread", fmt::format("vCPU {}", vcpu_number(exit.vcpu)));
        return track;
    }

    void add_slice(Track track, const char* category, std::string_view name, u64 begin, u64 end,
                   std::string_view arguments = "") {
        fmt::print(
            out_,
            R"({}{{"ph":"X","cat":"{}","name":{},"pid":{},"tid":{},"ts":{}.{:03},"dur":{}.{:03}{}}})",
            std::exchange(separator_, ",\n"), category, json_string(name), track.process,
            track.thread, begin / microsecond, begin % microsecond, (end - begin) / microsecond,
            (end - begin) % microsecond, arguments);
    }

    FILE* out_;
    const char* separator_ = "\n";
    std::map<std::pair<u64, u32>, u32> processes_;  // by run and serial
    std::map<std::pair<u32, u16>, u32> threads_;
    // Perfetto takes a thread whose id is a process's for that process's main thread.
    u32 last_id_ = 0;
};

}  // namespace

u64 write_chrome_trace(FILE* out, Query& query, const std::vector<Finding>& findings) {
    ChromeTrace trace(out);
    u64 exits = 0;
    query.scan({.exit = [&](Recording& recording, const Exit& exit) {
        if (!exit.has_latency()) return;
        trace.add(recording.facts(), exit);
        ++exits;
    }});
    for (const Finding& finding : findings) {
        trace.add(finding);
        trace.add_chain(finding);
    }
    trace.finish();
    return exits;
}

}  // namespace kvmpt
