// SPDX-License-Identifier: GPL-2.0
#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include "base/terminal.h"
#include "base/text.h"
#include "report/views/text.h"

namespace kvmpt {
namespace {

class TreePrinter {
public:
    TreePrinter(u64 shortest, u64 resolution, size_t width)
        : shortest_(shortest), resolution_(resolution), width_(width) {}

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
        return call.total >= shortest_ || hides_gap(call);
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
        print_line(
            call.total,
            call.self >= std::max<u64>(shortest_, 1) ? format_time(call.self, resolution_) : "",
            depth + 1, text);
        print_children(call, is_only ? depth : depth + 2);
    }

    u64 shortest_, resolution_;
    size_t width_;
};

// Printable, and broken after commas unless `width` is 0.
std::string wrapped(std::string_view text, size_t width) {
    std::string whole = printable(text);
    const size_t comma =
        width && width_of(whole) > width ? whole.rfind(", ", width - 1) : std::string::npos;
    if (comma == std::string::npos) return whole;
    return whole.substr(0, comma) + ",\n" + wrapped("   " + whole.substr(comma + 1), width);
}

std::string split_text(const TimeSplit& split) {
    std::vector<std::string> parts;
    for (const PhaseInfo& info : phases)
        if (split[info.phase] && !info.is_idle)
            parts.push_back(fmt::format("{} {}", info.short_name, format_time(split[info.phase])));
    if (split.halted())
        parts.push_back(fmt::format("halted {} (not counted)", format_time(split.halted())));
    return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace

void print_finding(const Finding& finding, double fold_below, size_t width) {
    const Exit& exit = finding.exit;
    const u64 latency = std::max<u64>(exit.latency(), 1),
              wall_clock = finding.recording->facts().wall_clock_offset;
    const std::string verdict =
        fmt::format("{}{} exit: {:.0f}% {}", format_time(exit.latency()),
                    (exit.ending == Exit::Ending::open ? " unfinished " : " ") + exit.reason.name(),
                    100.0 * double(finding.cause.time) / double(latency), finding.cause_text());
    const std::string others =
        exit.exits > 1 ? fmt::format(" and the next {}", grouped(exit.exits - 1)) : "";
    const std::string place =
        fmt::format("  VM {}, vCPU {}{}, exit {}{}", finding.vm().label(), vcpu_text(exit.vcpu),
                    exit.nested ? " (nested guest)" : "", exit.id(), others);
    const std::string when =
        wall_clock
            ? fmt::format("{:%F %T} UTC; ", fmt::gmtime(time_t((wall_clock + exit.begin) / second)))
            : "";
    fmt::print("{}\n{}\n{}\n", emphasized(wrapped(verdict, width)), wrapped(place, width),
               wrapped("  " + when + split_text(exit.split), width));
    if (!finding.tree) return;
    fmt::print("\n{:>8}{:>8}  FUNCTION\n", "TOTAL", "SELF");
    TreePrinter(u64(fold_below * double(latency)), finding.resolution, width)
        .print_children(*finding.tree, 0);
}

void print_comparison(const Comparison& comparison, size_t width) {
    constexpr size_t most_listed = 20;
    fmt::print("{}\n", emphasized(fmt::format("{} of {} or more, beside {} of about {}",
                                              count_of(comparison.slow.exits, "slow exit"),
                                              format_time(comparison.slow_latency),
                                              count_of(comparison.typical.exits, "typical exit"),
                                              format_time(comparison.typical_latency))));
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
