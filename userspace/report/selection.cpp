// SPDX-License-Identifier: GPL-2.0
#include "report/selection.h"

#include <fmt/format.h>

#include "base/text.h"

namespace kvmpt {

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

bool Selection::has_vm(const Vm& vm) {
    const auto [known, is_new] = vms_.try_emplace({vm.serial, vm.pid, vm.index});
    const std::string& wanted = options_.vm;
    if (is_new)
        known->second = {vm.label(), wanted == vm.name || wanted == vm.label() ||
                                         wanted == std::to_string(vm.pid)};
    return known->second.second;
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
    const bool is_reason = options_.reasons.empty() || has_reason(key.reason);
    return is_vm && is_reason && (vcpus_.empty() || vcpus_.contains(key.vcpu)) &&
           end >= time_of(from_) && begin <= time_of(to_);
}

void Selection::require_known_names() const {
    const auto refuse = [](std::string_view what, std::string_view typed,
                           std::vector<std::string> names) {
        constexpr size_t most_listed = 20;
        if (names.empty()) return;
        if (names.size() > most_listed) names.resize(most_listed), names.emplace_back("...");
        throw Error("the recording has no {} '{}'\nIt has: {}", what, typed,
                    fmt::join(names, ", "));
    };
    std::vector<std::string> vms, reasons;
    std::vector<Reason> known;
    bool has_vm = false, has_reason = false;
    for (const auto& [key, seen] : vms_) vms.push_back(seen.first), has_vm |= seen.second;
    for (const auto& [reason, passed] : reasons_) {
        reasons.push_back(reason.name()), known.push_back(reason);
        has_reason |= passed;
    }
    if (!has_vm) refuse("VM", options_.vm, vms);
    if (!has_reason) refuse("exit with reason", options_.reasons, reasons);

    // A list may name a reason that did not occur, but not one that does not exist.
    for (const u8 isa : {KVMPT_ISA_VMX, KVMPT_ISA_SVM})
        std::ranges::copy(Reason::all(isa), std::back_inserter(known));
    for (const std::string_view name : split(options_.reasons, ", "))
        if (std::ranges::none_of(known, [&](const Reason& one) { return one.is_called(name); }))
            refuse("exit with reason", name, reasons);
}

}  // namespace kvmpt
