// SPDX-License-Identifier: GPL-2.0
// CPUID and the MSRs. QEMU ignores those it does not know, so results are patched afterwards.
#include <utility>

#include "cpu.h"

namespace {

enum Msr : u32 {
    platform_info = 0xce,
    arch_capabilities = 0x10a,
    global_status = 0x38e,
    global_status_reset = 0x390,
    output_base = 0x560,
    output_mask = 0x561,
    rtit_ctl = 0x570,
    rtit_status = 0x571,
};
constexpr u64 status_trigger_en = 4, status_stopped = 1 << 5;

bool is_pt_msr(u32 msr) { return msr >= output_base && msr <= rtit_status; }

void reopen(FILE*& log, const char* path) {
    if (log) fclose(log);
    log = path ? fopen(path, "w") : nullptr;
}

}  // namespace

void Cpu::write_ctl(u64 value, u64 address) {
    const bool was_on = encoder_.ctl & trace_en, on = value & trace_en;
    if (was_on && !on) {
        if (encoder_.overflowing) encoder_.end_overflow(address);
        divert(address, 0, 0, false);
        encoder_.flush();
        encoder_.output.write_out();
    }
    encoder_.ctl = value;
    if (was_on || !on) return;
    const u64 thresholds =
        settings.plain_cpus >> core_.index() & 1 ? 0 : settings.profile.cyc_thresholds;
    if ((value & cyc_en) && !(thresholds >> (value >> 19 & 15) & 1)) ++counters_[RIG_BAD_CONFIGS];
    encoder_.output.is_single_range = !(value & topa_en);
    read_idt(core_);
    encoder_.enable(context());
    transfer(0, address + 2, 0, LoggedBranch::trace_begins);
}

void Cpu::before_wrmsr(u64 address) {
    if (in_guest_) return;
    const u64 value = u32(core_.get(RAX)) | core_.get(RDX) << 32;
    const u32 msr = core_.get(RCX);
    Topa& output = encoder_.output;
    counters_[RIG_MSR_WRITES] += is_pt_msr(msr) ? 1 : 0;
    switch (msr) {
        case rtit_ctl: write_ctl(value, address); break;
        case rtit_status:
            output.stopped = value & status_stopped;
            encoder_.bytes_since_psb = value >> 32;
            break;
        case output_base: output.table = value; break;
        case output_mask: output.entry = u32(value) >> 7, output.offset = value >> 32; break;
        case global_status_reset: global_status_ &= ~value; break;
        default: break;
    }
}

void Cpu::answer_rdmsr() {
    const Topa& output = encoder_.output;
    u64 value = 0;
    switch (u32(query_c_)) {
        case rtit_ctl: value = encoder_.ctl; break;
        case rtit_status:
            value = encoder_.bytes_since_psb << 32 | (output.stopped ? status_stopped : 0) |
                    ((encoder_.ctl & trace_en) && !output.stopped ? status_trigger_en : 0);
            break;
        case output_base: value = output.table; break;
        case output_mask: value = output.offset << 32 | output.entry << 7 | 0x7f; break;
        case global_status: value = global_status_; break;
        case arch_capabilities: value = settings.profile.immunities; break;
        case platform_info: value = core_bus_ratio << 8; break;
        default: return;
    }
    counters_[RIG_MSR_READS] += is_pt_msr(query_c_) ? 1 : 0;
    core_.set(RAX, u32(value));
    core_.set(RDX, value >> 32);
}

u64 Cpu::counter(rig_request which) const {
    if (which == RIG_BYTES) return encoder_.output.bytes;
    if (which == RIG_SINGLE_RANGE_BYTES) return encoder_.output.single_range_bytes;
    return which == RIG_BUFFER_STOPS ? encoder_.output.stops : counters_[which];
}

u64 Cpu::serve(rig_request request, u64 argument) {
    u64 total = 0;
    switch (request) {
        case RIG_SET_SKID:
            settings.skid = argument;
            // Or one scene's PMI could come in the next.
            for (Cpu& cpu : cpus) cpu.skid_left_ = std::min(cpu.skid_left_, argument + 1);
            break;
        case RIG_SET_OVERFLOW_PERIOD: settings.overflow_period = argument; break;
        case RIG_SET_PLAIN_CPUS: settings.plain_cpus = argument; break;
        case RIG_SET_INTEL_VENDOR: settings.intel_vendor = argument != 0; break;
        case RIG_SET_SWEEP:
            settings.sweep = argument;
            singlestep = 0;
            for (Cpu& cpu : cpus) cpu.sweep_distance_ = cpu.sweep_left_ = 0;
            break;
        case RIG_SET_PMI_PERIOD: settings.pmi_period = argument; break;
        case RIG_SET_BRANCH_LOG:
            reopen(settings.branch_log, argument ? settings.branch_log_path : nullptr);
            break;
        case RIG_SET_CALL_LOG:
            reopen(settings.call_log, argument ? settings.call_log_path : nullptr);
            break;
        default:
            for (const Cpu& cpu : cpus)
                if (request < RIG_COUNTERS &&
                    (argument == RIG_ALL_CPUS || argument == u64(cpu.core_.index())))
                    total += cpu.counter(request);
    }
    return total;
}

void Cpu::answer_cpuid() {
    const auto answer = [&](u64 a, u64 b, u64 c, u64 d) {
        core_.set(RAX, a), core_.set(RBX, b), core_.set(RCX, c), core_.set(RDX, d);
    };
    const bool first = u32(query_c_) == 0, plain = settings.plain_cpus >> core_.index() & 1;
    constexpr u64 has_pt = 1 << 25, invariant_tsc = 1 << 8, is_hybrid = 1 << 15;
    constexpr u64 has_ibrs = 1 << 26, has_arch_capabilities = 1 << 29;
    constexpr u64 mtc_periods = 0x249, psb_periods = 0x3f;
    const Profile& profile = settings.profile;

    switch (u32(query_a_)) {
        case 0:
            if (settings.intel_vendor && (core_.get(CS) & 3))
                answer(core_.get(RAX), 0x756e6547, 0x6c65746e, 0x49656e69);
            break;
        case 7:
            if (first) core_.set(RBX, core_.get(RBX) | has_pt);
            if (first && profile.immunities)
                core_.set(RDX, core_.get(RDX) | has_ibrs | has_arch_capabilities);
            if (first && settings.plain_cpus) core_.set(RDX, core_.get(RDX) | is_hybrid);
            break;
        case 0x14:
            if (first) return answer(1, plain ? has_mtc : profile.features, profile.outputs, 0);
            return answer(mtc_periods << 16, plain ? 0 : psb_periods << 16 | profile.cyc_thresholds,
                          0, 0);
        case 0x15: return answer(1, tsc_per_crystal_tick, 0, 0);
        // As on every CPU with PT. KVM refuses an rt kernel without it.
        case 0x80000007: return core_.set(RDX, core_.get(RDX) | invariant_tsc);
        case RIG_LEAF: return answer(0, RIG_SIGNATURE, 0, serve(rig_request(query_c_), query_d_));
        default: break;
    }
}

void Cpu::before_query(bool is_cpuid) {
    if (in_guest_) return;
    query_ = is_cpuid ? cpuid : rdmsr;
    query_a_ = core_.get(RAX), query_c_ = core_.get(RCX), query_d_ = core_.get(RDX);
}

void Cpu::patch_query_result() {
    if (query_ == no_query) return;
    std::exchange(query_, no_query) == cpuid ? answer_cpuid() : answer_rdmsr();
}
