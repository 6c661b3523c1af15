// SPDX-License-Identifier: GPL-2.0
#include "sources/exits/found_vcpus.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/kvm.h>
#include <vcpus.skel.h>

#include <map>

#include "model/exit.h"
#include "sources/bpf_tools.h"

namespace kvmpt {
namespace {

std::vector<found_vcpu> list_vcpus(const vcpus_bpf& programs) {
    const Fd list(
        check(bpf_iter_create(bpf_link__fd(programs.links.list_vcpus)), "list the vCPUs"));
    return read_items<found_vcpu>(list);
}

bool is_halted(const found_vcpu& vcpu) {
    // Without an interrupt controller in the kernel, the VMM does the halting.
    if (!vcpu.is_in_kvm) return vcpu.reason_for_vmm == KVM_EXIT_HLT;
    return vcpu.is_blocking && !vcpu.awaits_page && (vcpu.is_asleep || vcpu.is_on_cpu);
}

}  // namespace

std::vector<found_vcpu> find_vcpus(const std::function<void(u32 tid)>& mark) {
    const Owned<vcpus_bpf, vcpus_bpf__destroy> programs(vcpus_bpf__open_and_load());
    check(programs ? vcpus_bpf__attach(programs.get()) : -1,
          "load the BPF program that lists vCPUs");
    for (const found_vcpu& vcpu : list_vcpus(*programs)) mark(vcpu.tid);
    return list_vcpus(*programs);
}

std::vector<found_vcpu> kept_waiting(const std::vector<found_vcpu>& vcpus) {
    // A thread can take turns at several, and is then with the one that it ran last.
    std::map<u32, found_vcpu> latest;
    for (const found_vcpu& vcpu : vcpus) {
        found_vcpu& known = latest.try_emplace(vcpu.tid, vcpu).first->second;
        const auto rank = [](const found_vcpu& one) {
            return std::pair(one.is_in_guest, one.left_kvm);
        };
        if (rank(vcpu) > rank(known)) known = vcpu;
    }
    std::vector<found_vcpu> waiting;
    for (const auto& [tid, vcpu] : latest)
        if (!vcpu.is_in_guest && !is_halted(vcpu)) waiting.push_back(vcpu);
    return waiting;
}

// One that is running in KVM may have been in its guest since, and one that was woken was idle.
bool has_known_age(const found_vcpu& vcpu) {
    const bool was_idle = vcpu.is_blocking && !vcpu.awaits_page;
    return vcpu.left_kvm && !(vcpu.is_in_kvm && (vcpu.is_on_cpu || was_idle));
}

std::vector<Event> events_of(const found_vcpu& vcpu, Event first) {
    const bool was_signalled = !vcpu.is_in_kvm && vcpu.reason_for_vmm == KVM_EXIT_INTR;
    first.pid = vcpu.pid;
    first.tid = vcpu.tid;
    first.vcpu = u16(vcpu.vcpu);
    first.cpu = u16(vcpu.cpu);
    std::vector<Event> events;
    const auto add = [&](Kind kind, u64 value = 0, u8 flags = 0) {
        events.push_back(first);
        events.back().kind = kind;
        events.back().value = value;
        events.back().flags |= flags;
    };
    add(Kind::found, u64(was_signalled ? Exit::Found::after_signal : Exit::Found::yes));
    if (!vcpu.is_in_kvm) add(Kind::to_vmm, vcpu.reason_for_vmm);
    if (vcpu.is_on_cpu) return events;
    if (vcpu.awaits_page && vcpu.is_asleep) add(Kind::page_wait);
    add(Kind::switch_out, 0, vcpu.is_asleep ? 0 : flag_preempted);
    return events;
}

}  // namespace kvmpt
