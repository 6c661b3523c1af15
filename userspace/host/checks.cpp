// SPDX-License-Identifier: GPL-2.0
// Grades each fact about the host, and gives its remedy.
#include "host/checks.h"

#include <fmt/ranges.h>
#include <kvmpt_tracepoints.h>

#include "base/error.h"
#include "base/terminal.h"
#include "base/text.h"
#include "base/units.h"
#include "pt/pt_events.h"
#include "sources/sideband.h"

namespace kvmpt {
namespace {

using enum Check::Grade;

Check check_kvm(const Host& host) {
    if (!host.has_kvm)
        return {"kvm", failed, "KVM is not running on this host",
                "Enable virtualization in the firmware, then: sudo modprobe kvm_intel || sudo "
                "modprobe kvm_amd"};
    return {"kvm", ok, "KVM is running"};
}

Check check_tracepoints(const Host& host) {
    if (!host.probe_mismatch.empty())
        return {"tracepoints", failed,
                "this kernel's tracepoints do not fit the module: " + host.probe_mismatch,
                "Upgrade kvmpt, or boot an older kernel."};
    return {"tracepoints", ok,
            host.has_btf ? "KVM's tracepoints fit the module"
                         : "the kernel has no BTF to check them against"};
}

Check check_privileges(const Host& host) {
    if (!host.can_monitor)
        return {"privileges", failed,
                "kvmpt needs CAP_SYS_ADMIN or CAP_PERFMON, outside any container",
                "Run it on the host, with sudo."};
    return {"privileges", ok, host.is_admin ? "has CAP_SYS_ADMIN" : "has CAP_PERFMON"};
}

Check check_paranoid(const Host& host) {
    const std::string text = fmt::format("perf_event_paranoid is {}", host.paranoid);
    if (host.paranoid > 2 && !host.is_admin)
        return {"paranoid", failed, text + ", at which CAP_PERFMON is not enough",
                "Run kvmpt with sudo, or: sudo sysctl kernel.perf_event_paranoid=2"};
    return {"paranoid", ok, text};
}

// Empty if BPF can stand in for the module.
// Turns the module's absence from a failure into a limit, where BPF can stand in.
Check with_stand_in(Check absence, const Host& host) {
    if (absence.grade != failed || host.uses_module()) return absence;
    if (const std::string obstacle = obstacle_to_bpf(host); !obstacle.empty()) {
        if (absence.name == "module")
            absence.remedy += "\nBPF cannot stand in for it, since " + obstacle + ".";
        return absence;
    }
    absence.grade = limited;
    if (absence.name == "module")
        absence.text +=
            "\nExits come from BPF in its place. The module would make them a third as "
            "costly, give Intel PT on every kernel and under --slower-than, and give all "
            "of --guest-state.";
    return absence;
}

Check check_no_module(const Host& host) {
    if (const std::string obstacle = obstacle_to_bpf(host); !obstacle.empty())
        return {"module", failed, "BPF cannot stand in for the module, since " + obstacle,
                "Leave --no-module out."};
    return {"module", ok, "exits come from BPF, and not from the module"};
}

Check check_signing(const Host& host) {
    const std::string lockdown =
        host.lockdown.empty() ? "" : fmt::format(" (lockdown: {})", host.lockdown);
    if (!host.signatures_enforced) return {"signing", ok, "module signatures are not enforced"};
    // A module that was never built has not been rejected.
    if (host.module_loaded || contains(host.load_failure, "not found"))
        return {"signing", ok, "module signatures are enforced" + lockdown};
    return {
        "signing", failed,
        "the module is not loaded, and this kernel loads only modules with a trusted signature" +
            lockdown,
        "DKMS does the signing with a key of its own. Enrol that key, and confirm at the next "
        "boot:\n"
        "sudo mokutil --import /var/lib/dkms/mok.pub && sudo reboot\n"
        "Then: sudo modprobe kvmpt"};
}

Check check_kernel(const Host& host) {
    using Series = std::pair<u64, u64>;
    constexpr Series oldest{6, 1}, newest{KVMPT_NEWEST_MAJOR, KVMPT_NEWEST_MINOR};
    constexpr std::array tested{oldest, Series{6, 12}, newest};

    std::vector<std::string_view> numbers = split(host.kernel, ".+-");
    numbers.resize(2);
    const Series series{to_number(numbers[0]).value_or(0), to_number(numbers[1]).value_or(0)};
    if (series < oldest)
        return {"kernel", failed, "kvmpt needs Linux 6.1 or later, not " + host.kernel,
                "Boot a newer kernel."};
    if (std::ranges::count(tested, series))
        return {"kernel", ok, fmt::format("Linux {} is of a tested series", host.kernel)};
    return {"kernel", ok,
            fmt::format("Linux {} is untested{}", host.kernel,
                        series > newest ? ", and newer than any that kvmpt has run on" : ""),
            "Try kvmpt on a host without tenants first."};
}

Check check_module(const Host& host) {
    if (!host.module_loaded && !host.load_failure.empty())
        return {
            "module", failed, "the kvmpt module does not load: " + host.load_failure,
            fmt::format("Build it for this kernel: sudo apt install kvmpt-dkms linux-headers-{}\n"
                        "If it is built, sudo dmesg | grep kvmpt says what it lacks.",
                        host.kernel)};
    if (!host.module_loaded)
        return {"module", failed, "the kvmpt module is not loaded", "Load it: sudo modprobe kvmpt"};
    if (!host.module && host.can_monitor) return {"module", failed, host.module_refusal};
    if (!host.module) return {"module", ok, "the module is loaded"};
    if (host.module->release != KVMPT_RELEASE)
        return {"module", failed,
                fmt::format("the loaded module is of kvmpt {}, and this program of " KVMPT_RELEASE,
                            host.module->release),
                reload_remedy};
    if (host.module->unpaused_entries)
        return {"module", limited, describe_unpaused(host.module->unpaused_entries),
                "Do not use perf record --aux-sample while VMs run."};
    return {"module", ok,
            fmt::format(
                "module {} is loaded, and pauses by {}", host.module->release,
                host.module->features & KVMPT_FEATURE_AUX_PAUSE ? "AUX pause" : "stop and start")};
}

Check check_memlock(const Host& host, u64 aux_size) {
    // Each ring has a control page too.
    const u64 for_trace = aux_size ? aux_size + PtEvents::record_ring_size + page_size : 0;
    const u64 needed = host.cpus * (Sideband::ring_size + page_size + for_trace);
    if (host.can_lock_memory || host.paranoid < 0 || host.lockable_memory >= needed)
        return {"memlock", ok, fmt::format("may lock {} of buffers", format_size(needed))};
    return {"memlock", failed,
            fmt::format("the buffers need {} of locked memory, and the memlock limit allows {}",
                        format_size(needed), format_size(host.lockable_memory)),
            "Run kvmpt with sudo, lower --aux-size, or: sudo prlimit --memlock=unlimited --pid $$"};
}

Check check_features(const PtUnit& pt) {
    const u64 config = pt.common.config();
    const std::string timing = config & perfdata::pt_cyc   ? "cycle-accurate timing"
                               : config & perfdata::pt_mtc ? "MTC timing"
                                                           : "coarse timing";
    if (!pt.cpus_without.empty())
        return {"pt", limited,
                fmt::format("CPUs {} have no Intel PT, and are not traced",
                            format_cpus(pt.cpus_without)),
                "Keep vCPUs off them with taskset, or take their exits without call trees."};
    return {"pt", ok,
            fmt::format("Intel PT with {}{}", timing,
                        pt.cpus_differ ? ", which all of the differing CPUs accept" : "")};
}

Check check_with_kvm(const Host& host) {
    if (host.pt_for_guests)
        return {"pt_with_kvm", no_pt, "kvm_intel has pt_mode=1, which gives Intel PT to the guests",
                "Stop the VMs, then: sudo modprobe -r kvmpt kvm_intel && sudo modprobe kvm_intel "
                "pt_mode=0"};
    if (!host.steering_obstacle.empty())
        return {"pt_with_kvm", no_pt, "the module is not in use, and " + host.steering_obstacle,
                "The module keeps guests out of the trace on any kernel: sudo modprobe kvmpt"};
    if (host.module && !(host.module->features & KVMPT_FEATURE_PT_WITH_KVM))
        return {"pt_with_kvm", no_pt, "this CPU cannot trace while VMX is on",
                "Call trees need a Skylake or later CPU."};
    return {"pt_with_kvm", ok, "PT is left to the host while KVM runs"};
}

Check check_tsc(const Host& host) {
    if (host.stable_tsc) return {"tsc", ok, "the TSC is stable"};
    return {"tsc", no_pt,
            "the kernel does not keep time by the TSC, so trace cannot be matched to exits",
            "See why: sudo dmesg | grep -i tsc\nIf the TSC is sound, boot with tsc=reliable."};
}

// Broadwell, Skylake, Cascade Lake, Cooper Lake, and the client parts up to Comet Lake.
bool pt_excludes_lbr(const CpuModel& cpu) {
    constexpr std::array models{0x3d, 0x47, 0x4f, 0x56, 0x4e, 0x5e, 0x55, 0x8e, 0x9e, 0xa5, 0xa6};
    return cpu.family == 6 && std::ranges::count(models, cpu.model);
}

Check check_pt_is_free(const Host& host, bool may_borrow) {
    if (host.busy_cpus.empty() && pt_excludes_lbr(host.cpu))
        return {
            "pt_free", ok, "no other program uses PT, or LBR, which this CPU cannot use beside it",
            "While kvmpt traces, perf record -b and guests get no LBR; --no-pt leaves it free."};
    if (host.busy_cpus.empty()) return {"pt_free", ok, "no other program uses PT"};
    if (host.lbr_is_in_use)
        return {
            "pt_free", no_pt, "LBR or BTS is in use, and this CPU cannot use Intel PT beside them",
            fmt::format("Stop perf record -b, --call-graph lbr or a guest that uses LBR, or record "
                        "exits alone with --no-pt. These have perf events open: {}",
                        host.perf_users)};
    const std::string cpus = format_cpus(host.busy_cpus);
    std::vector<std::string> names;
    for (const PtOwner& owner : host.owners)
        if (!owner.is_service) names.push_back(owner.name());
    if (!names.empty())
        return {"pt_free", no_pt,
                fmt::format("{} has Intel PT on CPUs {}, which has one user at a time",
                            fmt::join(names, " or "), cpus),
                "Stop it, choose other CPUs with -C, or record exits alone with --no-pt."};
    if (may_borrow && !host.owners.empty())
        return {"pt_free", ok,
                fmt::format("{} has Intel PT on CPUs {}, and lends it to kvmpt record",
                            host.owners[0].name(), cpus)};
    return {
        "pt_free", no_pt,
        fmt::format("another program is using Intel PT on CPUs {}, which has one user at a time",
                    cpus),
        fmt::format("Stop it, or record exits alone with --no-pt. These have perf events open: {}",
                    host.perf_users)};
}

Check check_kernel_code(const Host& host) {
    if (host.can_read_kcore && host.sees_kernel_addresses)
        return {"kcore", ok, "the kernel's code can be saved"};
    return {"kcore", limited,
            fmt::format("{}, so call trees will lack the kernel",
                        host.can_read_kcore ? "/proc/kallsyms hides its addresses"
                                            : "/proc/kcore cannot be read"),
            host.lockdown == "confidentiality" ? "Boot with lockdown=integrity."
            : host.can_read_kcore ? "Run kvmpt with sudo, after: sudo sysctl kernel.kptr_restrict=1"
                                  : "Run kvmpt with sudo."};
}

Check without_stacks(const std::string& reason, const std::string& remedy) {
    return {"stacks", limited, reason + ", so catches will have no stacks and no root cause",
            remedy};
}

}  // namespace

Check check_namespaces(const Namespaces& namespaces) {
    if (namespaces.has_other_pids)
        return {"namespaces", failed,
                "kvmpt or its /proc is in a pid namespace other than the host's, so it cannot see "
                "the host's processes",
                "Run it on the host, or give its container the host's pids: hostPID: true in a "
                "pod, or --pid=host in Docker and Podman."};
    if (namespaces.has_other_clock)
        return {"namespaces", failed,
                "kvmpt is in a time namespace, whose clock is not that of the kernel's events",
                "Run it on the host, or in a container with no clock offset."};
    return {"namespaces", ok, "sees the host's processes and clock"};
}

std::vector<Check> check_basics(const Host& host, bool needs_module) {
    std::vector<Check> checks{check_privileges(host), check_namespaces(host.namespaces),
                              check_paranoid(host),   check_kernel(host),
                              check_kvm(host),        check_tracepoints(host)};
    if (!host.wants_module) {
        checks.push_back(check_no_module(host));
        return checks;
    }
    for (const Check& check : {check_signing(host), check_module(host)})
        checks.push_back(needs_module ? check : with_stand_in(check, host));
    return checks;
}

std::vector<Check> check_pt(const Host& host, u64 aux_size, bool may_borrow) {
    if (!host.pt)
        return {{"pt", no_pt, "this host has no Intel PT",
                 "Call trees then come from stacks, with --slower-than."},
                check_memlock(host, 0)};
    return {
        check_features(*host.pt),           check_with_kvm(host),          check_tsc(host),
        check_pt_is_free(host, may_borrow), check_memlock(host, aux_size), check_kernel_code(host)};
}

std::string obstacle_to_bpf(const Host& host) {
    if (!host.has_btf) return "the kernel has no BTF";
    if (host.lockdown == "confidentiality") return "lockdown keeps BPF from reading the kernel";
    return host.is_admin ? "" : "BPF needs CAP_SYS_ADMIN";
}

Check check_stacks(const Host& host) {
    const char* remedy = !host.has_btf ? "Boot one with CONFIG_DEBUG_INFO_BTF."
                         : host.lockdown == "confidentiality" ? "Boot with lockdown=integrity."
                                                              : "Run kvmpt with sudo.";
    if (const std::string obstacle = obstacle_to_bpf(host); !obstacle.empty())
        return without_stacks(obstacle, remedy);
    if (host.ring_lock_can_sleep)
        return without_stacks(
            "this real-time kernel can hang when BPF takes a stack in an interrupt",
            "Boot a current release of it, whose BPF ring buffer has a raw spinlock.");
    return {"stacks", ok, "BPF can take stacks, and follow a stall from thread to thread"};
}

Check refusal_of_stacks(const std::string& error) {
    return without_stacks(error, "Set KVMPT_BPF_LOG=1 to see why, and please report it.");
}

std::string describe_unpaused(u64 entries) {
    return "another program's PT event, which the module cannot pause, traced " +
           count_of(entries, "guest run");
}

void require(const std::vector<Check>& checks) {
    for (const Check& check : checks)
        if (check.grade == failed) throw Error("{}", check.message());
}

void require_and_tell(const std::vector<Check>& checks) {
    require(checks);
    for (const Check& check : checks)
        if (check.grade == limited) notice("{}", check.message());
}

u64 default_aux_size(u64 cpus) { return std::clamp(std::bit_floor(gib / cpus), 4 * mib, 16 * mib); }

}  // namespace kvmpt
