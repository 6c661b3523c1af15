// SPDX-License-Identifier: GPL-2.0
#include <bpf/btf.h>
#include <fmt/ranges.h>
#include <kvmpt_tracepoints.h>

#include <array>

#include "base/text.h"
#include "host/host.h"

namespace kvmpt {
namespace {

struct Probe {
    const char *tracepoint, *accepted_arguments;
};

#define PROBE(name, arguments) Probe{#name, arguments},
constexpr std::array probes{KVMPT_TRACEPOINTS(PROBE)};

const btf_type* resolved(const btf* types, u32 id) {
    return btf__type_by_id(types, btf__resolve_type(types, id));
}

std::string_view name_of(const btf* types, u32 offset) {
    return btf__name_by_offset(types, offset);
}

// Null if there is no such member.
const btf_type* member_type(const btf* types, const btf_type* type, std::string_view name) {
    if (!type || !btf_is_composite(type)) return nullptr;
    for (const btf_member& member : std::span(btf_members(type), btf_vlen(type)))
        if (name_of(types, member.name_off) == name) return resolved(types, member.type);
    return nullptr;
}

std::string describe(const btf* types, const btf_type* type) {
    if (!type) return "0";
    if (!btf_is_ptr(type)) return std::to_string(8 * type->size);
    const btf_type* target = resolved(types, type->type);
    return fmt::format("{}*", target ? name_of(types, target->name_off) : "");
}

// As kvmpt_tracepoints.h writes them. Empty if the BTF lacks the tracepoint.
std::string arguments_of(const btf* types, const std::string& tracepoint) {
    const int id =
        btf__find_by_name_kind(types, ("btf_trace_" + tracepoint).c_str(), BTF_KIND_TYPEDEF);
    const btf_type* pointer = id > 0 ? resolved(types, id) : nullptr;
    const btf_type* function = pointer ? btf__type_by_id(types, pointer->type) : nullptr;
    if (!function || !btf_is_func_proto(function)) return "";

    std::vector<std::string> arguments;
    // The first argument is the probe's own data.
    for (int i = 1; i < btf_vlen(function); ++i)
        arguments.push_back(describe(types, resolved(types, btf_params(function)[i].type)));
    return fmt::format("({})", fmt::join(arguments, ", "));
}

}  // namespace

std::string compare_prototypes(const fs::path& directory) {
    const Owned<btf, btf__free> kernel(btf__parse_raw((directory / "vmlinux").c_str()));
    const Owned<btf, btf__free> kvm(
        kernel ? btf__parse_raw_split((directory / "kvm").c_str(), kernel.get()) : nullptr);
    const btf* types = kvm ? kvm.get() : kernel.get();
    if (!types) return "";
    for (const auto& [name, accepted] : probes) {
        // The module itself refuses to load where a tracepoint is missing.
        const std::string found = arguments_of(types, name);
        if (!contains(accepted, found))
            return fmt::format("{} takes {}, and the module expects {}", name, found, accepted);
    }
    return "";
}

bool can_ring_lock_sleep(const fs::path& directory) {
    const Owned<btf, btf__free> kernel(btf__parse_raw((directory / "vmlinux").c_str()));
    const int ring =
        kernel ? btf__find_by_name_kind(kernel.get(), "bpf_ringbuf", BTF_KIND_STRUCT) : 0;
    if (ring <= 0) return false;
    const btf_type* lock = member_type(kernel.get(), resolved(kernel.get(), ring), "spinlock");
    const btf_type* inner = member_type(kernel.get(), lock, "lock");
    return inner && name_of(kernel.get(), inner->name_off) == "rt_mutex_base";
}

}  // namespace kvmpt
