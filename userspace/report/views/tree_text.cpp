// SPDX-License-Identifier: GPL-2.0
#include <fmt/ranges.h>

#include "base/calendar.h"
#include "base/terminal.h"
#include "base/text.h"
#include "report/views/text.h"
#include "wording/incidents.h"
#include "wording/names.h"
#include "wording/story.h"

namespace kvmpt {
namespace {

class TreePrinter {
public:
    // A gap in a trace shows however short it is. Between samples, short ones are to be expected.
    TreePrinter(u64 shortest, u64 resolution, size_t width, bool is_from_trace)
        : shortest_(shortest),
          resolution_(resolution),
          width_(width),
          is_from_trace_(is_from_trace) {}

    void print_children(const Call& parent, size_t depth) const {
        u64 folded_time = 0, folded_calls = 0;
        const auto shown = std::ranges::count_if(parent.children,
                                                 [&](const Call& call) { return is_shown(call); });
        for (const Call& call : parent.children) {
            if (is_shown(call))
                print(call, parent, depth, shown == 1);
            else {
                folded_time += call.total;
                folded_calls += call.count;
            }
        }
        if (shown && folded_time >= std::max<u64>(shortest_, 1))
            print_line(folded_time, "", depth + 1,
                       fmt::format("({})", count_of(folded_calls, "shorter call")));
    }

private:
    [[nodiscard]] bool is_shown(const Call& call) const {
        return call.total >= shortest_ || (is_from_trace_ && hides_gap(call));
    }

    static bool hides_gap(const Call& call) {
        return call.kind == Call::Kind::gap || std::ranges::any_of(call.children, hides_gap);
    }

    void print_line(u64 total, const std::string& self, size_t depth,
                    const std::string& text) const {
        fmt::print("{}\n",
                   clipped(fmt::format("{:>8}{:>8} {:{}}{}", format_time(total, resolution_), self,
                                       "", depth, text),
                           width_));
    }

    // An only child goes straight under its caller, which keeps a deep stack narrow.
    void print(const Call& call, const Call& parent, size_t depth, bool is_only) const {
        std::string text = (is_only ? "" : "+ ") + call.name;
        if (call.count > 1) text += fmt::format(" x{}", grouped(call.count));
        if (call.kind == Call::Kind::interrupt) text += " [interrupt]";
        if (call.kind == Call::Kind::exception) text += " [exception]";
        if (call.is_code() && call.object != parent.object)
            text += fmt::format(" ({})", call.object);
        text += text_of(call.source);
        print_line(
            call.total,
            call.self >= std::max<u64>(shortest_, 1) ? format_time(call.self, resolution_) : "",
            depth + 1, text);
        print_children(call, is_only ? depth : depth + 2);
    }

    u64 shortest_, resolution_;
    size_t width_;
    bool is_from_trace_;
};

std::string split_text(const Stall& exit) {
    const TimeSplit& split = exit.split;
    std::vector<std::string> parts;
    for (const PhaseInfo& info : phases)
        if (split[info.phase] && !info.is_idle)
            parts.push_back(fmt::format("{} {}", info.short_name, format_time(split[info.phase])));
    if (split.halted())
        parts.push_back(fmt::format("halted {} (not counted)", format_time(split.halted())));
    if (exit.storm()) parts.push_back("guest " + format_time(exit.storm()->guest_time));
    return fmt::format("{}", fmt::join(parts, ", "));
}

std::string heading_of_own_tree(const Finding& finding) {
    if (!finding.tree_is_from_trace)
        return thread_name(finding, finding.stall.tid) + ", from stacks";
    if (finding.stall.lacks_stretches())
        return "FUNCTION (scaled up from the first and last waits)";
    return finding.others.empty() ? "FUNCTION"
                                  : thread_name(finding, finding.stall.tid) + ", from the trace";
}

void print_chain(const Finding& finding, const Story& story, size_t width) {
    if (!story.chain.empty()) fmt::print("\n");
    for (const Story::Line& line : story.chain) {
        const std::string time = line.hop->time ? format_time(line.hop->time) : "";
        const std::string indent =
            line.depth ? fmt::format("{:{}}-> ", "", 2 * line.depth - 2) : "";
        fmt::print("{}\n", wrapped(fmt::format("{:>8}  {}{}{}", time, indent, line.text,
                                               text_of(line.source)),
                                   width));
    }
    const u64 explained = finding.explained_time();
    if (!story.chain.empty() && !is_nearly_all(explained, finding.stall.latency()))
        fmt::print("{:10}(the chain and its shares cover {} of the stall)\n", "",
                   format_time(explained));
    if (!story.advice.empty()) fmt::print("\n{}\n", wrapped("  To change: " + story.advice, width));
    if (story.threads.empty()) return;
    fmt::print("\n  Where the VMM's threads stand:\n");
    for (const Story::Line& line : story.threads)
        fmt::print("{}\n", wrapped("    " + line.text, width));
}

std::string place_text(const Finding& finding) {
    const Stall& exit = finding.stall;
    if (exit.io()) return fmt::format("  VM {}, request {}", finding.vm().label(), exit.id());
    const std::string others =
        exit.exits() > 1 ? fmt::format(" and the next {}", grouped(exit.exits() - 1)) : "";
    return fmt::format("  VM {}, vCPU {}{}, exit {}{}", finding.vm().label(),
                       vcpu_number(exit.vcpu), exit.nested ? " (nested guest)" : "", exit.id(),
                       others);
}

std::string remark_on(const Finding& finding) {
    const Catch brief = catch_of(finding);
    if (brief.was_found) return "It was under way when the recorder started, and may be older.";
    if (brief.stalls == 1) return "";
    return fmt::format("It is the longest of a sum, in which {}.",
                       extent_text({brief.stalls, brief.total, brief.when()}));
}

}  // namespace

void print_finding(const Finding& finding, double fold_below, size_t width) {
    const Stall& exit = finding.stall;
    const u64 wall_time = finding.wall_time();
    const Story story = story_of(finding);
    const std::string verdict =
        fmt::format("{} {}{} {}: {:.0f}% {}", format_time(exit.latency()),
                    exit.ending == Exit::Ending::open ? "unfinished " : "", exit.reason.name(),
                    exit.io()      ? "request"
                    : exit.storm() ? "exits"
                                   : "exit",
                    100 * story.share, story.text);
    std::vector<std::string> times{
        wall_time ? format_moment(wall_time) + " " + zone_at(wall_time) : "",
        exit.io() ? "" : split_text(exit)};
    std::erase(times, "");
    fmt::print("{}\n{}\n{}\n", emphasized(wrapped(verdict, width)),
               wrapped(place_text(finding), width),
               wrapped(fmt::format("  {}", fmt::join(times, "; ")), width));
    if (const std::string remark = remark_on(finding); !remark.empty())
        fmt::print("{}\n", wrapped("  " + remark, width));
    print_chain(finding, story, width);

    const auto print_tree = [&](const Call& tree, const std::string& heading, bool is_from_trace) {
        fmt::print("\n{}\n",
                   clipped(fmt::format("{:>8}{:>8}  {}", "TOTAL", "SELF", heading), width));
        TreePrinter(u64(fold_below * double(tree.total)), finding.resolution, width, is_from_trace)
            .print_children(tree, 0);
    };
    if (finding.tree)
        print_tree(*finding.tree, heading_of_own_tree(finding), finding.tree_is_from_trace);
    for (const ThreadTree& other : finding.others) {
        const std::string source = other.is_from_trace
                                       ? "its last " + format_time(other.tree.total) + " of trace"
                                       : "stacks";
        print_tree(other.tree, fmt::format("{}, from {}", thread_name(finding, other.tid), source),
                   other.is_from_trace);
    }
}

void print_comparison(const Comparison& comparison, size_t width) {
    constexpr size_t most_listed = 20;
    const std::string heading = fmt::format(
        "{} of {} or more, beside {} of about {}", count_of(comparison.slow.exits, "slow exit"),
        format_time(comparison.slow_latency), count_of(comparison.typical.exits, "typical exit"),
        format_time(comparison.typical_latency));
    fmt::print("{}\n", emphasized(wrapped(heading, width)));
    fmt::print(
        "Mean time per exit in each function, its callees aside:\n\n{:>9}{:>9}{:>9}  FUNCTION\n",
        "MORE", "SLOW", "TYPICAL");
    const std::vector<Difference> list = differences(comparison);
    const auto time = [&](u64 value) {
        return value ? format_time(value, comparison.resolution) : "-";
    };
    for (const Difference& one : std::span(list).first(std::min(list.size(), most_listed)))
        if (one.slow > one.typical)
            fmt::print("{}\n",
                       clipped(fmt::format("{:>9}{:>9}{:>9}  {}", time(one.slow - one.typical),
                                           time(one.slow), time(one.typical), one.function),
                               width));
}

void print_folded(const std::string& stack, const Call& call) {
    if (call.self) fmt::print("{} {}\n", stack, call.self);
    for (const Call& child : call.children) {
        std::string name = printable(child.name);
        std::ranges::replace(name, ';', ':');
        print_folded(fmt::format("{};{}", stack, name), child);
    }
}

}  // namespace kvmpt
