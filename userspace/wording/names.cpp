// SPDX-License-Identifier: GPL-2.0
#include "wording/names.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/files.h"
#include "base/text.h"

namespace kvmpt {
namespace {

constexpr const char* page_fault_text = "in a host page fault on guest memory";
constexpr const char* throttled_text = "waiting for a CPU, throttled by a quota";

std::string text_of(const Wait& wait, const Facts& facts) {
    const bool is_task = wait.other.kind == Party::Kind::task;
    switch (wait.kind) {
        case Wait::Kind::cpu:
            if (wait.other.kind == Party::Kind::quota) return throttled_text;
            return is_task ? "waiting for a CPU behind " + name_of(wait.other, facts)
                           : "waiting for a CPU";
        case Wait::Kind::wake_up:
            return is_task ? "blocked until woken by " + name_of(wait.other, facts) : "blocked";
        case Wait::Kind::page: break;
    }
    return "blocked while KVM fetches a page";
}

// The longest, and how many others there were.
std::string names_of(const std::vector<Cause::Share>& others, const Facts& facts) {
    const std::string first = name_of(others[0].party, facts);
    return others.size() == 1
               ? first
               : fmt::format("{} and {}", first, count_of(others.size() - 1, "other"));
}

std::string text_of_wait(const Cause& cause, const Facts& facts) {
    // Time whose other side is unknown is in no share.
    const bool is_known =
        !cause.others.empty() && cause.others[0].time * cause.others.size() * 2 >= cause.time;
    if (cause.phase == Phase::blocked)
        return is_known ? "blocked until woken by " + names_of(cause.others, facts) : "blocked";
    if (!is_known) return "waiting for a CPU";
    if (cause.others[0].party.kind == Party::Kind::idle)
        return "waiting for a CPU that stayed idle";
    if (cause.others[0].party.kind == Party::Kind::quota) return throttled_text;
    return "waiting for a CPU behind " + names_of(cause.others, facts);
}

const char* text_of_place(const Cause& cause) {
    switch (cause.place) {
        case Cause::Place::kvm: return "in KVM";
        case Cause::Place::kernel: return "in the kernel";
        case Cause::Place::vmm: return "in the VMM";
        case Cause::Place::unknown: break;
    }
    if (cause.phase == Phase::kvm) return "in KVM in the kernel";
    return cause.phase == Phase::vmm ? "in the VMM" : "";
}

const char* text_of_kind(const Cause& cause) {
    switch (cause.kind) {
        case Cause::Kind::page_fault: return page_fault_text;
        case Cause::Kind::interrupt: return "in a host interrupt";
        case Cause::Kind::vmm_exception: return "in a page fault or exception of the VMM";
        case Cause::Kind::lock: return "on a lock in the VMM";
        default: return text_of_place(cause);
    }
}

}  // namespace

std::string name_of(const Party& party, const Facts& facts) {
    switch (party.kind) {
        case Party::Kind::task: break;
        case Party::Kind::idle: return "the idle task";
        case Party::Kind::interrupt: return "an interrupt";
        case Party::Kind::quota: return "a CPU quota";
        default: return "something unknown";
    }
    const auto found = facts.task_names.find(party.tid);
    return fmt::format("{} (tid {})", found == facts.task_names.end() ? "a task" : found->second,
                       party.tid);
}

std::string name_of(const Absence& absence, const Facts& facts) {
    switch (absence.kind) {
        case Absence::Kind::wait: return "[" + text_of(absence.wait, facts) + "]";
        case Absence::Kind::halt: return "[halted, not counted]";
        case Absence::Kind::overflow: return "[gap: the PT unit overflowed]";
        case Absence::Kind::lost: return "[gap: trace lost or overwritten]";
        case Absence::Kind::missing_code: return "[gap: no image of " + absence.object + "]";
        case Absence::Kind::mismatch: return "[gap: the trace does not fit the code]";
        case Absence::Kind::unsampled: return "[gap: no stack was taken]";
        case Absence::Kind::unlisted: break;
    }
    return "[gap: waits that are only summed]";
}

AbsenceNamer absence_namer(const Facts& facts) {
    return [&facts](const Absence& absence) { return name_of(absence, facts); };
}

std::string text_of(const SourceLines& source) {
    std::string text;
    for (const auto& [function, file, line] : source) {
        if (!text.empty()) text += ", in inlined " + function;
        text += fmt::format(" at {}:{}", fs::path(file).filename().string(), line);
    }
    return text;
}

const char* key_of(Cause::Kind kind) {
    switch (kind) {
        case Cause::Kind::kvm: return "kvm";
        case Cause::Kind::vmm:
        case Cause::Kind::vmm_exception: return "vmm";
        case Cause::Kind::waiting: return "waiting";
        case Cause::Kind::blocked: return "blocked";
        case Cause::Kind::page_fault: return "page_fault";
        case Cause::Kind::interrupt: return "interrupt";
        case Cause::Kind::lock: return "lock";
        case Cause::Kind::spread: break;
    }
    return "spread";
}

std::string text_of(const Cause& cause, const Facts& facts) {
    std::vector<std::string> parts{text_of_kind(cause)};
    if (cause.kind == Cause::Kind::spread) parts.emplace_back("spread over many functions");
    if (!cause.function.empty()) parts.push_back("in " + cause.function);
    // KVM's worker ends every wait for a page that it fetches, and is not to blame.
    if (cause.kind == Cause::Kind::page_fault && cause.function.empty() &&
        cause.phase == Phase::blocked)
        parts.emplace_back("waiting for the page");
    else if (cause.phase == Phase::waiting || cause.phase == Phase::blocked)
        parts.push_back(text_of_wait(cause, facts));
    if (!cause.gap.empty()) parts.push_back("in a " + cause.gap.substr(1, cause.gap.size() - 2));
    std::erase(parts, "");
    return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace kvmpt
