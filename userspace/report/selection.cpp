// SPDX-License-Identifier: GPL-2.0
// Parses and applies --vm, --vcpu, --reason, and the options that give a time.
#include "report/selection.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/calendar.h"
#include "base/error.h"
#include "base/text.h"

namespace kvmpt {
namespace {

std::string listed(std::vector<std::string> items, std::string_view separator) {
    constexpr size_t most_listed = 20;
    if (items.size() > most_listed) {
        items.resize(most_listed);
        items.emplace_back("...");
    }
    return fmt::format("{}", fmt::join(items, separator));
}

Error absence_of(std::string_view what, std::string_view typed,
                 const std::vector<std::string>& present) {
    return Error("the recording has no {} '{}'\n{}", what, typed,
                 present.empty() ? "It has no exits at all." : "It has: " + listed(present, ", "));
}

}  // namespace

Selection::Bound Selection::parse_bound(std::string_view text, u64 absent) {
    text = trim(text);
    if (text.empty()) return {absent};
    if (text.find_first_not_of("0123456789.") != std::string_view::npos)
        return {parse_time(text), true};
    if (text == "0") return {};
    if (const auto timestamp = parse_timestamp(text)) return {*timestamp};
    throw Error(
        "'{}' is no time\nGive one with a unit, like 2s, or a timestamp of perf script, like "
        "81.250.",
        text);
}

Selection::Selection(Options options) : options_(std::move(options)) {
    options_.vm = trim(options_.vm);
    if (!options_.vcpus.empty()) vcpus_ = parse_cpus(options_.vcpus);
    parse_days();
    if (options_.time.empty()) return;
    const size_t comma = options_.time.find(',');
    if (comma == std::string::npos || comma != options_.time.rfind(','))
        throw Error(
            "--time takes FROM,TO; got '{}'\nFor example 2s,3.5s from the start, or 2s, for all "
            "after it.",
            options_.time);
    from_ = parse_bound(std::string_view(options_.time).substr(0, comma), 0);
    to_ = parse_bound(std::string_view(options_.time).substr(comma + 1), forever);
    if (from_.is_relative == to_.is_relative && from_.time > to_.time)
        throw Error("--time {} ends before it begins\nSwap the two.", options_.time);
}

void Selection::parse_days() {
    const u64 now = wall_clock_now();
    const auto parse = [&](const char* option, const std::string& text) {
        try {
            return parse_moment(text, now);
        } catch (const Error& error) {
            throw Error("{}: {}", option, error.what());
        }
    };
    if (!options_.at.empty()) {
        const Moment moment = parse("--at", options_.at);
        days_ = {moment.begin, moment.end};
    }
    if (!options_.since.empty() || !options_.until.empty())
        days_ = {options_.since.empty() ? 0 : parse("--since", options_.since).time,
                 options_.until.empty() ? forever : parse("--until", options_.until).time};
    if (days_ && days_->begin > days_->end)
        throw Error("--since {} is after --until {}\nSwap the two, or give each its date.",
                    format_moment(days_->begin), format_moment(days_->end));
}

bool Selection::has_vm(const Vm& vm) {
    const auto [known, is_new] = vms_.try_emplace({vm.serial, vm.pid, vm.index});
    const std::string& wanted = options_.vm;
    if (is_new)
        known->second = {vm.label(), wanted == vm.name || wanted == vm.label() ||
                                         wanted == std::to_string(vm.pid)};
    return known->second.is_wanted;
}

bool Selection::has_vcpu(u16 vcpu) {
    vcpus_seen_.insert(vcpu);
    return vcpus_.contains(vcpu);
}

bool Selection::has_reason(const Reason& reason) {
    const auto [known, is_new] = reasons_.try_emplace(reason);
    if (is_new)
        known->second = std::ranges::any_of(split(options_.reasons, ", "),
                                            [&](auto name) { return reason.is_called(name); });
    return known->second;
}

bool Selection::passes(const Facts& facts, const RowKey& key, u64 begin, u64 end) {
    start_ = std::min(start_, facts.first_time);
    const bool is_vm = options_.vm.empty() || has_vm(facts.vm(key.vm));
    const bool is_vcpu = is_vm && (vcpus_.empty() || has_vcpu(key.vcpu));
    const bool is_reason = options_.reasons.empty() || has_reason(key.reason);
    const Interval selected = clamp(facts, {0, forever});
    return is_vcpu && is_reason && end >= selected.begin && begin <= selected.end;
}

bool Selection::passes(const Catch& one) {
    Interval when = one.when();
    if (!one.is_finished) when.end += open_stall_period;
    return (options_.vm.empty() || has_vm(one.vm)) && (!days_ || days_->meets(when));
}

Interval Selection::clamp(const Facts& facts, Interval span) const {
    if (!days_) return span.within({time_of(from_), time_of(to_)});
    // A clock of an earlier boot has no time for it.
    if (days_->end < facts.wall_clock.at(0)) return {forever, 0};
    return span.within(
        {facts.wall_clock.time_at(days_->begin), facts.wall_clock.time_at(days_->end)});
}

bool Selection::touches(const Facts& facts) const {
    return !days_ || days_->meets(facts.wall_clock.at({facts.first_time, facts.last_time}));
}

std::vector<Interval> Selection::days_covered() const {
    std::vector<Interval> covered;
    for (const Interval& span : recorded_days_)
        if (!days_ || days_->meets(span)) covered.push_back(days_ ? span.within(*days_) : span);
    return covered;
}

void Selection::cover(const Facts& facts) {
    // A VM that ran without an exit worth keeping was still recorded.
    if (facts.is_flight() && !options_.vm.empty())
        for (const auto& [serial, vm] : facts.vms) has_vm(vm);
    if (facts.first_time > facts.last_time) return;
    start_ = std::min(start_, facts.first_time);
    if (facts.wall_clock.is_known()) {
        recorded_days_.push_back(facts.wall_clock.at({facts.first_time, facts.last_time}));
        coalesce(recorded_days_, second);
    }
    // A rotated file begins where the one before it ends.
    if (!spans_.empty() && facts.first_time >= spans_.back().begin &&
        facts.first_time <= spans_.back().end)
        spans_.back().end = std::max(spans_.back().end, facts.last_time);
    else
        spans_.push_back({facts.first_time, facts.last_time});
}

void Selection::require_days() const {
    if (!days_ || !days_covered().empty()) return;
    if (recorded_days_.empty())
        throw Error("the recording has no time of day, as only kvmpt record saves it\nUse --time.");
    std::vector<std::string> covered;
    for (auto span = recorded_days_.rbegin(); span != recorded_days_.rend(); ++span)
        covered.push_back(format_moments(span->begin, span->end));
    const std::string asked = !days_->begin ? "until " + format_moment(days_->end)
                              : days_->end == forever
                                  ? "since " + format_moment(days_->begin)
                                  : "from " + format_moments(days_->begin, days_->end);
    throw Error("nothing was recorded {}\nThe recording covers {}.", asked,
                listed(covered, ",\nand "));
}

void Selection::require_time() const {
    if (options_.time.empty()) return;
    std::vector<std::string> covered;
    for (const Interval& span : spans_) {
        if (span.meets({time_of(from_), time_of(to_)})) return;
        covered.push_back(fmt::format("{} to {} from its start, which is timestamps {} to {}",
                                      format_time(span.begin - start_),
                                      format_time(span.end - start_), format_timestamp(span.begin),
                                      format_timestamp(span.end)));
    }
    throw Error(
        "--time {} is outside the recording\nIt covers {}.\n"
        "A time from the start needs a unit; one without is a timestamp.",
        options_.time, covered.empty() ? "no time" : listed(covered, "; "));
}

void Selection::require_vm() const {
    if (options_.vm.empty()) return;
    std::vector<std::string> labels;
    for (const auto& [key, seen] : vms_) {
        if (seen.is_wanted) return;
        labels.push_back(seen.label);
    }
    throw absence_of("VM", options_.vm, labels);
}

void Selection::require_vcpu() const {
    const auto was_seen = [&](u32 vcpu) { return vcpus_seen_.contains(vcpu); };
    if (vcpus_.empty() || std::ranges::any_of(vcpus_, was_seen)) return;
    std::vector<std::string> seen;
    if (!vcpus_seen_.empty()) seen.push_back(format_cpus(vcpus_seen_));
    throw absence_of(options_.vm.empty() ? "vCPU" : "vCPU of that VM numbered", options_.vcpus,
                     seen);
}

void Selection::require_reasons() const {
    if (options_.reasons.empty()) return;
    std::vector<std::string> names;
    std::vector<Reason> known;
    bool has_any = false;
    for (const auto& [reason, is_wanted] : reasons_) {
        names.push_back(reason.name());
        known.push_back(reason);
        has_any |= is_wanted;
    }
    if (!has_any) throw absence_of("exit with reason", options_.reasons, names);

    // A list may name a reason that did not occur, but not one that does not exist.
    for (const u8 isa : {isa_vmx, isa_svm})
        std::ranges::copy(Reason::all(isa), std::back_inserter(known));
    for (const std::string_view name : split(options_.reasons, ", "))
        if (std::ranges::none_of(known, [&](const Reason& one) { return one.is_called(name); }))
            throw absence_of("exit with reason", name, names);
}

void Selection::require_match() const {
    require_days();
    require_time();
    require_vm();
    require_vcpu();
    require_reasons();
}

}  // namespace kvmpt
