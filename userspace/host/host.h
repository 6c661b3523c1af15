// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "base/files.h"
#include "pt/claims.h"
#include "pt/pt_unit.h"
#include "sources/exits/channel.h"

namespace kvmpt {

struct CpuModel {
    u32 family = 0, model = 0, stepping = 0;
};

// The kernel's probes give the host's own pids and times, whichever namespaces we are in.
struct Namespaces {
    bool has_other_pids = false, has_other_clock = false;

    static Namespaces inspect();
};

// What decides whether and how this host can be recorded.
struct Host {
    std::string kernel;
    CpuModel cpu;
    bool has_kvm = false;
    std::string probe_mismatch;  // how KVM's tracepoints differ from the module's probes
    bool has_btf = false, ring_lock_can_sleep = false;
    u8 isa = 0;

    bool wants_module = true, module_loaded = false;
    std::optional<ModuleInfo> module;  // empty if it does not answer us
    std::string module_refusal, load_failure;
    bool signatures_enforced = false;
    std::string lockdown;  // empty if there is none

    bool can_monitor = false, is_admin = false, can_lock_memory = false;
    Namespaces namespaces;
    int paranoid = 2;
    u64 lockable_memory = 0, cpus = 0;

    std::optional<PtUnit> pt;
    bool pt_for_guests = false, stable_tsc = true;
    std::string steering_obstacle;  // why PT needs the module here
    std::set<u32> busy_cpus;        // their PT has another user
    std::vector<PtOwner> owners;    // the recorders among those users
    bool lbr_is_in_use = false;     // and that is why PT is busy
    std::string perf_users;
    bool can_read_kcore = false, sees_kernel_addresses = false;

    enum class Module : u8 {
        as_it_is,
        load,  // root loads it if it is absent and fits the kernel
        unwanted,
    };

    static Host inspect(Module use);
    [[nodiscard]] bool uses_module() const { return wants_module && module_loaded; }
    // Adds what only tracing needs, on these CPUs or on all.
    void inspect_pt(const std::set<u32>& only_cpus);
};

// Checks the module's probes against the BTF in `directory`, and returns the first difference.
// The module does so too as it loads, but can tell only the kernel's log.
std::string compare_prototypes(const fs::path& directory);
// Whether BPF's ring buffer has a lock that can sleep, as it had in older real-time kernels.
bool can_ring_lock_sleep(const fs::path& directory);

}  // namespace kvmpt
