// SPDX-License-Identifier: GPL-2.0
#include "sources/exits/bpf_tap.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <exits.skel.h>
#include <kvmpt_tracepoints.h>
#include <sys/utsname.h>

#include <bit>

#include "base/error.h"
#include "base/text.h"
#include "model/reasons.h"
#include "sources/bpf_tools.h"
#include "sources/cpus.h"

namespace kvmpt {
namespace {

// Whether a program may call a global function with preemption off, as it may since the verifier
// knows which of them sleep. That is older than the tracepoints that leave preemption on.
bool can_disable_preemption(const btf* kernel) {
    const int id = btf__find_by_name_kind(kernel, "bpf_subprog_info", BTF_KIND_STRUCT);
    if (id <= 0) return false;
    const btf_type* type = btf__type_by_id(kernel, id);
    return std::ranges::any_of(
        std::span(btf_members(type), btf_vlen(type)), [&](const btf_member& one) {
            return btf__name_by_offset(kernel, one.name_off) == std::string_view("might_sleep");
        });
}

bool traces_exits_late() {
    utsname kernel{};
    uname(&kernel);
    const auto parts = split(kernel.release, ".-");
    const std::pair<u64, u64> series(to_number(parts.at(0)).value_or(0),
                                     to_number(parts.at(1)).value_or(0));
    return kvm_isa() == isa_svm &&
           series < std::pair<u64, u64>(KVMPT_PROMPT_EXIT_MAJOR, KVMPT_PROMPT_EXIT_MINOR);
}

void check_bpf(int result, const char* what) {
    if (result < 0)
        throw Error(
            "cannot {} the BPF programs that stand in for the module: {}\nSet "
            "KVMPT_BPF_LOG=1 to see why, or load the module: sudo modprobe kvmpt",
            what, strerror(errno));
}

}  // namespace

BpfTap::BpfTap(const kvmpt_settings& settings, u32 cpus)
    : programs_(exits_bpf__open(), exits_bpf__destroy), settings_(settings), cpus_(cpus) {
    check_bpf(programs_ ? 0 : -1, "open");
    const auto& maps = programs_->maps;
    const auto& programs = programs_->progs;
    programs_->rodata->settings = settings;
    programs_->rodata->cpu_count = cpus;
    static_assert(std::has_single_bit(sizeof(kvmpt_thread)));
    if (settings.threads)
        programs_->rodata->last_thread_offset = (settings.threads - 1) * sizeof(kvmpt_thread);
    programs_->rodata->is_vmx = kvm_isa() == isa_vmx;
    if (const Owned<btf, btf__free> kernel{btf__load_vmlinux_btf()}) {
        programs_->rodata->is_preemptible = can_disable_preemption(kernel.get());
        programs_->rodata->can_cast =
            btf__find_by_name_kind(kernel.get(), "bpf_rdonly_cast", BTF_KIND_FUNC) > 0;
    }
    bpf_map__set_value_size(maps.area, kvmpt_area_size(&settings, cpus));
    bpf_map__set_max_entries(maps.rings, cpus * settings.ring_slots);
    const bool wants_guest_state = settings.options & KVMPT_WANT_GUEST_STATE;
    for (bpf_program* one : {programs.on_guest_state, programs.on_mmio, programs.on_fast_mmio})
        bpf_program__set_autoload(one, wants_guest_state);
    bpf_program__set_autoload(programs.on_to_vmm, !settings.threads);
    bpf_program__set_autoload(programs.on_softirq, settings.threads && traces_exits_late());
    check_bpf(exits_bpf__load(programs_.get()), "load");

    // A tracepoint runs its programs in the order of their attaching.
    if (wants_guest_state) {
        bpf_program__set_autoattach(programs.on_guest_state, false);
        programs_->links.on_guest_state = bpf_program__attach(programs.on_guest_state);
        check_bpf(programs_->links.on_guest_state ? 0 : -1, "attach");
    }
    check_bpf(exits_bpf__attach(programs_.get()), "attach");
}

Area BpfTap::map_area() const {
    const u64 size_of_rings = u64(cpus_) * settings_.ring_slots * sizeof(kvmpt_record);
    return {settings_, cpus_,
            map_shared(bpf_map__fd(programs_->maps.area), kvmpt_area_size(&settings_, cpus_)),
            map_shared(bpf_map__fd(programs_->maps.rings), size_of_rings)};
}

u64 BpfTap::misses() const {
    u64 sum = 0;
    bpf_program* program = nullptr;
    bpf_object__for_each_program(program, programs_->obj) { sum += misses_of(program); }
    return sum;
}

}  // namespace kvmpt
