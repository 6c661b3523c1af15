// SPDX-License-Identifier: GPL-2.0
// Parses and applies --vm, --vcpu, --reason, and the options that give a time.
#include "report/selection.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/calendar.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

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

Moment moment_in(const char* option, const std::string& text) try {
    return parse_moment(text, wall_clock_now());
} catch (const Error& error) {
    throw Error("{}: {}", option, error.what());
}

std::string text_of(Interval span) {
    if (!span.begin) return "until " + format_moment(span.end);
    if (span.end == forever) return "since " + format_moment(span.begin);
    return "from " + format_moments(span.begin, span.end);
}

std::optional<Interval> days_in(const Selection::Options& options) {
    if (!options.at.empty()) {
        const Moment moment = moment_in("--at", options.at);
        return Interval{moment.begin, moment.end};
    }
    if (options.since.empty() && options.until.empty()) return {};
    const Interval days{options.since.empty() ? 0 : moment_in("--since", options.since).time,
                        options.until.empty() ? forever : moment_in("--until", options.until).time};
    if (days.begin > days.end)
        throw Error("--since {} is after --until {}\nSwap the two, or give each its date.",
                    format_moment(days.begin), format_moment(days.end));
    return days;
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

Selection::Selection(Options options) : options_(std::move(options)), days_(days_in(options_)) {
    options_.vm = printable(trim(options_.vm));
    if (!options_.vcpus.empty()) vcpus_ = parse_cpus(options_.vcpus);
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

// Serials begin again with each recorder, and pids with each boot.
bool Selection::has_vm(const Vm& vm) {
    const auto key = std::tie(vm.serial, vm.pid, vm.index, vm.name);
    if (const auto known = vms_.find(key); known != vms_.end()) return known->second.is_wanted;
    const std::string& wanted = options_.vm;
    const bool is_wanted = wanted == printable(vm.name) || wanted == printable(vm.label()) ||
                           wanted == std::to_string(vm.pid);
    vms_[key] = {vm.label(), is_wanted};
    return is_wanted;
}

bool Selection::has_vcpu(u16 vcpu) {
    if (vcpu != unknown_vcpu) vcpus_seen_.insert(vcpu);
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
    const bool is_vm = passes(facts.vm(key.vm));
    const bool is_vcpu = is_vm && (vcpus_.empty() || has_vcpu(key.vcpu));
    const bool is_reason = options_.reasons.empty() || has_reason(key.reason);
    if (!is_vcpu || !is_reason) return false;
    if (!days_) return end >= time_of(from_) && begin <= time_of(to_);
    const u64 wall_time = facts.wall_clock.at(begin);
    return wall_time && days_->meets({wall_time, wall_time + Interval{begin, end}.length()});
}

bool Selection::passes(const Facts& facts, const HostTime& exit, Interval when) {
    if (has_time_of_day() && facts.is_flight() && exit.ending == Exit::Ending::open)
        when.end += open_stall_period;
    const bool is_selected = passes(facts, RowKey::of(exit), when.begin, when.end);
    has_selected_stall_ |= is_selected;
    return is_selected;
}

bool Selection::passes(const Facts& facts, const Stall& stall) {
    if (!days_ && !stall.sum) return passes(facts, stall, {stall.begin, stall.end});
    const StallSum total = stall.total();
    return passes(facts, stall, {total.begin, total.end});
}

bool Selection::passes(const Catch& one) {
    Interval when = one.when();
    if (!one.is_finished) when.end += open_stall_period;
    const bool is_selected = passes(one.vm) && (!days_ || days_->meets(when));
    has_selected_stall_ |= is_selected;
    return is_selected;
}

Interval Selection::clamp(const Facts& facts, Interval span) const {
    if (days_) return facts.wall_clock.when_it_showed(*days_, span);
    return span.within({time_of(from_), time_of(to_)});
}

bool Selection::touches(const Facts& facts) const {
    const auto [begin, end] = clamp(facts, facts.span());
    return !has_time_of_day() || begin <= end;
}

void Selection::cover(const Facts& facts) {
    if (facts.first_time > facts.last_time) return;
    start_ = std::min(start_, facts.first_time);
    const Interval whole = facts.span();
    const auto add_days = [&](Interval span) {
        std::ranges::copy(facts.wall_clock.during(span), std::back_inserter(days_recorded_));
    };
    if (options_.vm.empty()) add_days(whole);
    // A VM that ran without an exit worth keeping was still recorded.
    for (const auto& [serial, vm] : facts.vms) {
        if (options_.vm.empty() || !has_vm(vm)) continue;
        const auto life = facts.vm_lives.find(serial);
        add_days(life == facts.vm_lives.end() ? whole : whole.within(life->second));
    }
    coalesce(days_recorded_, second);
    // A rotated file begins where the one before it ends.
    if (!spans_.empty() && whole.begin >= spans_.back().begin && whole.begin <= spans_.back().end)
        spans_.back().end = std::max(spans_.back().end, whole.end);
    else
        spans_.push_back(whole);
}

std::vector<Interval> Selection::days_covered() const {
    if (!days_) return days_recorded_;
    std::vector<Interval> covered;
    for (const Interval& span : days_recorded_)
        if (days_->meets(span)) covered.push_back(span.within(*days_));
    return covered;
}

std::string Selection::days_missing_text() const {
    // A recorder that runs is this far behind the present at most.
    constexpr u64 least_gap = 2 * second;
    if (!days_) return "";
    std::vector<Interval> covered = days_covered();
    const u64 end = std::min(days_->end, asked_at_);
    covered.push_back({end, end});
    std::vector<std::string> gaps;
    // With no --since, the question begins where the recording does.
    for (u64 reached = days_->begin ? days_->begin : covered[0].begin;
         const Interval& next : covered) {
        const Interval gap{std::exchange(reached, next.end), next.begin};
        const bool is_all = covered.size() == 1 && gap.length();
        if (gap.length() > least_gap || is_all) gaps.push_back(text_of(gap));
    }
    if (gaps.empty()) return "";
    return fmt::format("nothing{} was recorded {}; a stall in that time may be missing",
                       options_.vm.empty() ? "" : " of " + options_.vm, listed(gaps, ", nor "));
}

void Selection::require_days() const {
    constexpr size_t most_listed = 10;
    if (!days_ || has_selected_stall_ || !days_covered().empty()) return;
    if (days_recorded_.empty())
        throw Error("the recording has no time of day, as only kvmpt record saves it\nUse --time.");
    std::vector<std::string> latest;
    for (auto span = days_recorded_.rbegin();
         span != days_recorded_.rend() && latest.size() < most_listed; ++span)
        latest.push_back(format_moments(span->begin, span->end));
    throw Error("nothing{} was recorded {}\nThe recording covers {}{}.",
                options_.vm.empty() ? "" : " of " + options_.vm, text_of(*days_),
                fmt::join(latest, ",\nand "),
                days_recorded_.size() > most_listed ? ", and earlier times" : "");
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
    for (const u8 isa : {isa_vmx, isa_svm, isa_io})
        std::ranges::copy(Reason::all(isa), std::back_inserter(known));
    for (const std::string_view name : split(options_.reasons, ", "))
        if (std::ranges::none_of(known, [&](const Reason& one) { return one.is_called(name); }))
            throw absence_of("exit with reason", name, names);
}

void Selection::require_match() const {
    require_time();
    require_vm();
    require_days();
    require_vcpu();
    require_reasons();
}

}  // namespace kvmpt
