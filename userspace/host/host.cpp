// SPDX-License-Identifier: GPL-2.0
// Gathers the facts about the host.
#include "host/host.h"

#include <asm/perf_regs.h>
#include <cpuid.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <fstream>

#include "base/text.h"
#include "pt/pt_events.h"
#include "sources/cpus.h"
#include "sources/perf_ring.h"
#include "sources/procfs.h"

namespace kvmpt {
namespace {

bool has_capability(u32 capability) {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    const std::string ids = read_file("/proc/self/uid_map").value_or("4294967295");
    return contains(ids, "4294967295") && syscall(SYS_capget, &header, sets.data()) == 0 &&
           (sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability));
}

// Returns what modprobe said if it failed.
std::string load() {
    const Owned<FILE, pclose> modprobe(
        popen("PATH=/usr/sbin:/sbin:$PATH modprobe " KVMPT_GENL_NAME " 2>&1", "r"));
    return modprobe
               ? std::string(trim(read_file(fmt::format("/proc/self/fd/{}", fileno(modprobe.get())))
                                      .value_or("")))
               : "";
}

// The file reads "none [integrity] confidentiality".
std::string lockdown_mode() {
    const std::string modes = read_line("/sys/kernel/security/lockdown");
    for (const char* mode : {"integrity", "confidentiality"})
        if (contains(modes, fmt::format("[{}]", mode))) return mode;
    return "";
}

std::string list_perf_users() {
    std::vector<std::string> users;
    for (const u32 pid : numbered_entries("/proc"))
        if (pid != u32(getpid()) && has_descriptor(pid, "anon_inode:[perf_event]"))
            users.push_back(
                fmt::format("{} (pid {})", read_line(fmt::format("/proc/{}/comm", pid)), pid));
    return fmt::format("{}", fmt::join(users, ", "));
}

bool sees_addresses() {
    std::ifstream kallsyms("/proc/kallsyms");
    // Per-CPU symbols come first, and only the very first are at 0.
    std::string line;
    for (int i = 0; i < 64 && std::getline(kallsyms, line); ++i)
        if (!line.starts_with("0000000000000000")) return true;
    return false;
}

CpuModel cpu_model() {
    u32 signature = 0, unused = 0;
    __get_cpuid(1, &signature, &unused, &unused, &unused);
    const u32 family = signature >> 8 & 15, extended_family = signature >> 20 & 255;
    const u32 model = signature >> 4 & 15, extended_model = signature >> 16 & 15;
    return {family == 15 ? family + extended_family : family, extended_model << 4 | model,
            signature & 15};
}

// The driver refuses an event while LBR is in use, and perf's core does so while another PT event
// is, both with EBUSY. Between the two, the core refuses one that wants registers which PT lacks.
bool driver_refuses(perf_event_attr attr) {
    attr.sample_type = PERF_SAMPLE_REGS_INTR;
    attr.sample_regs_intr = 1ULL << PERF_REG_X86_XMM0;
    return !open_event(attr, 0, -1) && errno == EBUSY;
}

}  // namespace

Namespaces Namespaces::inspect() {
    // The kernel gives its first pid namespace this fixed number.
    constexpr std::string_view host_pids = "pid:[4026531836]";
    std::error_code absent;
    const fs::path pids = fs::read_symlink("/proc/self/ns/pid", absent);
    // The /proc of an inner namespace has no entry for us.
    const bool is_in_proc = fs::exists("/proc/self/ns");
    const std::string monotonic_offset = read_line("/proc/self/timens_offsets");
    return {.has_other_pids = !is_in_proc || (!absent && pids != host_pids),
            .has_other_clock = monotonic_offset.find_first_of("123456789") != std::string::npos};
}

Host Host::inspect(Module use) {
    Host host;
    const bool load_module = use == Module::load;
    host.wants_module = use != Module::unwanted;
    host.isa = kvm_isa();
    const auto is_loaded = [] { return fs::exists("/sys/module/" KVMPT_GENL_NAME); };
    host.kernel = read_line("/proc/sys/kernel/osrelease");
    host.cpu = cpu_model();
    host.has_kvm = fs::exists("/sys/class/misc/kvm");
    host.has_btf = fs::exists("/sys/kernel/btf/vmlinux");
    // A loaded module is past checking, and parsing BTF takes a while.
    if (host.has_kvm && host.has_btf && !(load_module && is_loaded()))
        host.probe_mismatch = compare_prototypes("/sys/kernel/btf");
    host.ring_lock_can_sleep =
        fs::exists("/sys/kernel/realtime") && can_ring_lock_sleep("/sys/kernel/btf");
    if (load_module && !is_loaded() && host.has_kvm && host.probe_mismatch.empty() &&
        has_capability(CAP_SYS_MODULE))
        host.load_failure = load();
    host.module_loaded = is_loaded();
    try {
        if (host.uses_module()) host.module = Channel().info();
    } catch (const Error& refusal) {
        host.module_refusal = refusal.what();
    }
    host.lockdown = lockdown_mode();
    host.signatures_enforced =
        read_line("/sys/module/module/parameters/sig_enforce") == "Y" || !host.lockdown.empty();

    host.is_admin = has_capability(CAP_SYS_ADMIN);
    host.can_monitor = host.is_admin || has_capability(CAP_PERFMON);
    host.can_lock_memory = has_capability(CAP_IPC_LOCK);
    host.namespaces = Namespaces::inspect();
    host.paranoid = int(to_number(read_line("/proc/sys/kernel/perf_event_paranoid")).value_or(-1));
    host.cpus = online_cpus().size();
    rlimit memlock{};
    getrlimit(RLIMIT_MEMLOCK, &memlock);
    host.lockable_memory =
        std::min<u64>(memlock.rlim_cur, 1024 * gib) +
        host.cpus * kib * to_number(read_line("/proc/sys/kernel/perf_event_mlock_kb")).value_or(0);
    return host;
}

void Host::inspect_pt(const std::set<u32>& only_cpus) {
    pt = PtUnit::detect();
    if (!pt) return;
    pt_for_guests = read_line("/sys/module/kvm_intel/parameters/pt_mode") == "1";
    can_read_kcore = bool(try_open("/proc/kcore"));
    sees_kernel_addresses = sees_addresses();
    if (const Fd own =
            open_event({.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY}, 0, -1))
        stable_tsc = PerfRing(own, 0, false).clock().has_value();
    if (!uses_module()) steering_obstacle = obstacle_to_steering(*pt);
    busy_cpus.clear();
    for (const u32 cpu : only_cpus.empty() ? online_cpus() : only_cpus)
        if (!open_event(pt->attr(false), -1, int(cpu)) && errno == EBUSY) busy_cpus.insert(cpu);
    if (busy_cpus.empty()) return;
    owners = pt_owners();
    perf_users = list_perf_users();
    lbr_is_in_use = driver_refuses(pt->attr(false));
}

}  // namespace kvmpt
