// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "pt/pt_unit.h"
#include "sources/module/channel.h"

namespace kvmpt {

struct CpuModel {
    u32 family = 0, model = 0, stepping = 0;
};

// What decides whether and how this host can be recorded.
struct Host {
    std::string kernel;
    CpuModel cpu;
    bool has_kvm = false;
    std::string probe_mismatch;  // how KVM's tracepoints differ from the module's probes
    bool has_btf = false;

    bool module_loaded = false;
    std::optional<ModuleInfo> module;  // empty if it does not answer us
    std::string module_refusal, load_failure;
    bool signatures_enforced = false;
    std::string lockdown;  // empty if there is none

    bool can_monitor = false, is_admin = false, can_lock_memory = false;
    int paranoid = 2;
    u64 lockable_memory = 0, cpus = 0;

    std::optional<PtUnit> pt;
    bool pt_for_guests = false, stable_tsc = true, pt_is_busy = false;
    bool lbr_is_in_use = false;  // and that is why PT is busy
    std::string perf_users;
    bool can_read_kcore = false, sees_kernel_addresses = false;

    // With `load_module`, root loads the module if it is absent and fits the kernel.
    static Host inspect(bool load_module);
    // Adds what only tracing needs, on these CPUs or on all.
    void inspect_pt(const std::set<u32>& only_cpus);
};

}  // namespace kvmpt
