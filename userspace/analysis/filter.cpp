// SPDX-License-Identifier: GPL-2.0
#include "analysis/filter.h"

#include <fmt/format.h>

#include "base/text.h"

namespace kvmpt {

Filter::Bound Filter::parse_bound(std::string_view text, u64 absent) {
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

Filter::Filter(Options options) : options_(std::move(options)) {
    options_.vm = trim(options_.vm);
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

bool Filter::has_vm(const Vm& vm) {
    const auto [known, is_new] = vms_.try_emplace({vm.serial, vm.pid, vm.index});
    const std::string& wanted = options_.vm;
    if (is_new)
        known->second = {vm.label(), wanted == vm.name || wanted == vm.label() ||
                                         wanted == std::to_string(vm.pid)};
    return known->second.second;
}

bool Filter::has_reason(const Reason& reason) {
    const auto [known, is_new] = reasons_.try_emplace(reason);
    if (is_new)
        known->second = std::ranges::any_of(split(options_.reasons, ", "),
                                            [&](auto name) { return reason.is_called(name); });
    return known->second;
}

bool Filter::passes(const Facts& facts, const RowKey& key, u64 begin, u64 end) {
    start_ = std::min(start_, facts.first_time);
    const bool is_vm = options_.vm.empty() || has_vm(facts.vm(key.vm));
    const bool is_reason = options_.reasons.empty() || has_reason(key.reason);
    return is_vm && is_reason && (vcpus_.empty() || vcpus_.contains(key.vcpu)) &&
           end >= time_of(from_) && begin <= time_of(to_);
}

void Filter::require_known_names() const {
    constexpr size_t most_listed = 20;
    const auto require = [](const auto& seen, auto describe, std::string_view what,
                            const std::string& typed) {
        std::vector<std::string> names;
        for (const auto& entry : seen) {
            const auto [name, passed] = describe(entry);
            if (passed) return;
            if (names.size() <= most_listed)
                names.push_back(names.size() < most_listed ? name : "...");
        }
        if (!names.empty())
            throw Error("the recording has no {} '{}'\nIt has: {}", what, typed,
                        fmt::join(names, ", "));
    };
    require(
        vms_, [](const auto& entry) { return entry.second; }, "VM", options_.vm);
    require(
        reasons_, [](const auto& entry) { return std::pair(entry.first.name(), entry.second); },
        "exit with reason", options_.reasons);
}

}  // namespace kvmpt
