// SPDX-License-Identifier: GPL-2.0
#include <fmt/format.h>

#include "base/text.h"
#include "wording/blockers.h"
#include "wording/names.h"
#include "wording/story.h"

namespace kvmpt {
namespace {

std::string held_text(const Diagnosis& diagnosis, const Blocker& blocker) {
    const bool is_limit =
        blocker.kind == Blocker::Kind::io_limit || blocker.kind == Blocker::Kind::dirty_limit;
    return (is_limit ? "was throttled " : "waited ") + blocker_text(diagnosis, blocker);
}

std::string sleep_text(const Diagnosis& diagnosis, const Hop& hop) {
    switch (diagnosis.evidence.purpose_of(hop)) {
        case Purpose::lock:
        case Purpose::big_lock:
        case Purpose::kernel_lock:
            return "waited for " + lock_name(diagnosis, hop) +
                   (hop.end == Hop::End::deadlock ? " of " + thread_name(diagnosis, hop.other)
                                                  : "");
        case Purpose::full_pipe: return "waited to write to a full pipe";
        case Purpose::full_socket: return "waited to write to a full socket";
        default: break;
    }
    if (hop.blocker.kind != Blocker::Kind::none) return held_text(diagnosis, hop.blocker);
    switch (hop.end) {
        case Hop::End::timer:
            return diagnosis.evidence.shows(hop, Trait::waits_for_input) ? "waited until a timeout"
                                                                         : "slept on a timer";
        case Hop::End::prompt_disk:
            return "waited for I/O that took disk " + hop.name + " only a moment";
        case Hop::End::disk: return "waited for disk " + hop.name;
        case Hop::End::irq: return "waited for IRQ " + hop.name;
        case Hop::End::network: return "waited for the network";
        case Hop::End::interrupt: return "waited for an interrupt";
        case Hop::End::signal: return "slept until a signal came";
        case Hop::End::not_yet:
            return hop.sleep == Hop::Sleep::io ? "still waits for a disk" : "still sleeps";
        default: return "slept";
    }
}

std::string by(const Diagnosis& diagnosis, const char* preposition, u32 tid) {
    return tid ? fmt::format(" {} {}", preposition, thread_name(diagnosis, tid)) : "";
}

std::string request_wait_text(const Diagnosis& diagnosis, const Hop& hop) {
    if (hop.blocker.kind != Blocker::Kind::none) return held_text(diagnosis, hop.blocker);
    switch (hop.on) {
        case IoWait::On::vmm: return "was held inside QEMU";
        case IoWait::On::thread: return "waited for a thread";
        case IoWait::On::disk: return "waited for disk " + hop.name;
        case IoWait::On::io_limit: return "was throttled by the io.max of cgroup " + hop.name;
        case IoWait::On::frozen_files: return "waited for the frozen file system of " + hop.name;
        case IoWait::On::throttle: return "was throttled by QEMU";
        case IoWait::On::server: return "waited for the server of " + hop.name;
        default: return "waited where the recorder did not see";
    }
}

std::string action_text(const Diagnosis& diagnosis, const Hop& hop) {
    switch (hop.kind) {
        case Hop::Kind::running: return hop.tid ? "ran" : "had the CPU";
        case Hop::Kind::interrupted: return "was interrupted by " + hop.name;
        case Hop::Kind::ready: return "waited for a CPU";
        case Hop::Kind::waking: return "woke up";
        case Hop::Kind::throttled: return "was throttled by " + limit_text(hop.limit);
        case Hop::Kind::asleep: return sleep_text(diagnosis, hop);
        case Hop::Kind::page: return "waited for a page of guest memory";
        case Hop::Kind::stopped: return "was stopped by " + signal_text(diagnosis, hop);
        case Hop::Kind::traced: return "was stopped" + by(diagnosis, "by its debugger", hop.other);
        case Hop::Kind::frozen: return "was frozen with " + limit_text(hop.limit);
        case Hop::Kind::signal: return "signalled it out of the guest";
        default: return "did something that the scheduler's history lacks";
    }
}

}  // namespace

std::string doer_text(const Diagnosis& diagnosis, const Hop& hop) {
    if (hop.kind == Hop::Kind::running && !hop.name.empty())
        return fmt::format("the {} softirq", hop.name);
    return thread_name(diagnosis, hop.tid);
}

std::string thread_name(const Diagnosis& diagnosis, u32 tid) {
    const Stall& stall = diagnosis.stall;
    if (tid == stall.tid && stall.vcpu != unknown_vcpu) return fmt::format("vCPU {}", stall.vcpu);
    if (tid == stall.pid) return fmt::format("the VMM's main thread (tid {})", tid);
    std::string name = name_of(Party::on_cpu(tid), diagnosis.facts());
    const u32 pid = diagnosis.evidence.chain->task(tid).pid;
    const Vm* vm = pid == stall.pid ? nullptr : vm_of(diagnosis, pid);
    return vm ? name + " of VM " + vm->label() : name;
}

const Vm* vm_of(const Diagnosis& diagnosis, u32 pid) {
    for (const auto& [serial, vm] : diagnosis.facts().vms)
        if (vm.pid == pid && pid) return &vm;
    return nullptr;
}

std::string priority_text(const Diagnosis& diagnosis, u32 tid) {
    constexpr int highest_real_time = 99, nice_0 = 120;
    const int priority = diagnosis.evidence.chain->task(tid).priority;
    if (priority < 0) return "deadline priority";
    if (priority < highest_real_time)
        return fmt::format("real-time priority {}", highest_real_time - priority);
    return priority < nice_0 ? fmt::format("nice {}", priority - nice_0) : "";
}

std::string limit_text(const Limit& limit) {
    std::string cgroup = "cgroup " + limit.cgroup;
    switch (limit.kind) {
        case Limit::Kind::cpu:
            return fmt::format("{} (cpu.max {} {})", cgroup, limit.amount / microsecond,
                               limit.period / microsecond);
        case Limit::Kind::memory_high:
            return fmt::format("{} (memory.high {})", cgroup, format_size(limit.amount));
        case Limit::Kind::memory_max:
            return fmt::format("{} (memory.max {})", cgroup, format_size(limit.amount));
        case Limit::Kind::freeze: return cgroup;
        default: return "its cgroup";
    }
}

std::string signal_text(const Diagnosis& diagnosis, const Hop& stop) {
    return (stop.name.empty() ? "a signal" : stop.name) + by(diagnosis, "from", stop.other);
}

std::string lock_name(const Diagnosis& diagnosis, const Hop& waiter) {
    const Purpose purpose = diagnosis.evidence.purpose_of(waiter);
    if (purpose == Purpose::kernel_lock) return waiter.blocker.name;
    return purpose == Purpose::big_lock ? "QEMU's big lock" : "a lock";
}

std::string function_of(const Diagnosis& diagnosis, const Hop& hop) {
    if (hop.kind != Hop::Kind::running) return diagnosis.evidence.function_of(hop);
    const auto other = std::ranges::find(diagnosis.others, hop.tid, &ThreadTree::tid);
    if (other != diagnosis.others.end()) return other->function;
    if (hop.tid == diagnosis.stall.tid && diagnosis.own.is_on_cpu()) return diagnosis.own.function;
    return diagnosis.evidence.function_of(hop);
}

std::string hop_text(const Diagnosis& diagnosis, const Hop& hop) {
    if (hop.kind == Hop::Kind::unknown && !hop.tid)
        return "the scheduler's history lacks this time";
    if (hop.kind == Hop::Kind::request)
        return "the guest's request " + request_wait_text(diagnosis, hop);
    std::string text = doer_text(diagnosis, hop) + " " + action_text(diagnosis, hop);
    if (hop.kind != Hop::Kind::running && hop.kind != Hop::Kind::signal && hop.count > 1)
        text += fmt::format(" {} times", grouped(hop.count));
    const std::string function = function_of(diagnosis, hop);
    return function.empty() ? text : text + ", in " + function;
}

}  // namespace kvmpt
