// SPDX-License-Identifier: GPL-2.0
#include "host/prototypes.h"

#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <fmt/core.h>

#include <array>

namespace kvmpt {
namespace {

// The leading arguments that kmod/probes.c uses. An integer is given by its bits.
constexpr std::array<std::pair<const char*, const char*>, 9> probes{{
    {"kvm_entry", "kvm_vcpu*, "},
    {"kvm_exit", "kvm_vcpu*, 32, "},
    {"kvm_userspace_exit", "32, 32, "},
    {"kvm_fpu", "32, "},
    {"kvm_vcpu_wakeup", "64, "},
    {"kvm_mmio", "32, "},
    {"kvm_fast_mmio", ""},
    {"sched_switch", "8, task_struct*, task_struct*, 32, "},
    {"sched_waking", "task_struct*, "},
}};

const btf_type* resolved(const btf* types, u32 id) {
    return btf__type_by_id(types, btf__resolve_type(types, id));
}

std::string arguments_of(const btf* types, const std::string& tracepoint) {
    const int id =
        btf__find_by_name_kind(types, ("btf_trace_" + tracepoint).c_str(), BTF_KIND_TYPEDEF);
    const btf_type* pointer = id > 0 ? resolved(types, id) : nullptr;
    const btf_type* function = pointer ? btf__type_by_id(types, pointer->type) : nullptr;
    if (!function || !btf_is_func_proto(function)) return "?";
    std::string text;
    // The first argument is the probe's own data.
    for (int i = 1; i < btf_vlen(function); ++i) {
        const btf_type* type = resolved(types, btf_params(function)[i].type);
        const btf_type* target = type && btf_is_ptr(type) ? resolved(types, type->type) : nullptr;
        text += target ? fmt::format("{}*, ", btf__name_by_offset(types, target->name_off))
                       : fmt::format("{}, ", type && !btf_is_ptr(type) ? 8 * type->size : 64);
    }
    return text;
}

}  // namespace

std::string compare_prototypes(const fs::path& directory) {
    libbpf_set_print(nullptr);
    const Owned<btf, btf__free> kernel(btf__parse_raw((directory / "vmlinux").c_str()));
    const Owned<btf, btf__free> kvm(
        kernel ? btf__parse_raw_split((directory / "kvm").c_str(), kernel.get()) : nullptr);
    const btf* types = kvm ? kvm.get() : kernel.get();
    // With KVM as a module that has no BTF, there is nothing to compare.
    if (!types || (!kvm && arguments_of(types, "kvm_entry") == "?")) return "";
    for (const auto& [name, expected] : probes)
        if (const std::string found = arguments_of(types, name);
            found == "?" || !found.starts_with(expected))
            return fmt::format("{} takes ({}...), and the module expects ({}...)", name, found,
                               expected);
    return "";
}

}  // namespace kvmpt
