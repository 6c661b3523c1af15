// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <cstdio>
#include <vector>

#include "../call_log.h"
#include "../rig.h"
#include "encoder.h"
#include "profiles.h"

// A translated block, described by how its last instruction leaves it.
struct Block {
    enum End {
        plain,
        jump,
        call,
        conditional,
        indirect_jump,
        indirect_call,
        ret,
        far,
        iret,
        write_cr3,
        vmrun
    } end = plain;
    u64 start = 0, last = 0, next = 0;
    u64 instructions = 0;
};

// What tests set through rig.h.
struct Settings {
    u64 skid = 0, sweep = 0, overflow_period = 0, plain_cpus = 0, pmi_period = 0;
    bool intel_vendor = false;
    FILE *branch_log = nullptr, *call_log = nullptr;
    // scripts/vm sets these.
    const char *branch_log_path = nullptr, *call_log_path = nullptr;
    Profile profile = profiles[0];
};

// One CPU's PT unit. flow.cpp follows the code that runs; registers.cpp has CPUID and the MSRs.
class Cpu {
public:
    explicit Cpu(int index) : core_(index) {}

    void enter(const Block* block);
    void leave_block(bool reached_last) { reached_last_ = reached_last; }
    void before_iret() { iret_target_ = core_.load(core_.get(RSP)); }
    void before_vmrun(u64 address);

    void before_query(bool is_cpuid);
    void patch_query_result();
    void before_wrmsr(u64 address);

private:
    [[nodiscard]] Context context() const { return {core_.get(CR3), vmcb_, in_guest_}; }
    [[nodiscard]] bool traces(u64 cs) const {
        return (encoder_.ctl & branch_en) && (encoder_.ctl & (cs & 3 ? trace_user : trace_os));
    }
    void log(u64 from, u64 to, LoggedBranch::Kind kind) const;
    void transfer(u64 from, u64 to, u64 cs, LoggedBranch::Kind kind);
    void complete(u64 to, u64 cs);
    void divert(u64 from, u64 to, u64 cs, bool crosses_vm);
    void follow_interrupt(u64 handler, int vector, u64 stack);
    void follow(u64 to, bool was_guest);
    [[gnu::noinline]] void enter_with_work(const Block* block);
    void count(const Block& block, bool is_traced);
    void overflow(u64 address);
    void time_pmi(const Block& block);
    void sweep(const Block& block);
    void raise_pmi();
    void write_ctl(u64 value, u64 address);
    void answer_cpuid();
    void answer_rdmsr();
    u64 serve(rig_request request, u64 argument);
    [[nodiscard]] u64 counter(rig_request which) const;

    Core core_;
    Encoder encoder_;
    std::array<u64, RIG_COUNTERS> counters_{};

    const Block* block_ = nullptr;
    bool reached_last_ = false, entering_ = false, in_guest_ = false;
    u64 vmcb_ = 0, host_resume_ = 0, iret_target_ = 0;

    u64 global_status_ = 0, skid_left_ = 0, blocks_ = 0, blocks_since_pmi_ = 0;
    u64 sweep_caller_ = 0, sweep_return_ = 0, sweep_distance_ = 0, sweep_left_ = 0;

    enum { no_query, cpuid, rdmsr } query_ = no_query;
    u64 query_a_ = 0, query_c_ = 0, query_d_ = 0;
};

// QEMU runs every CPU on one thread, so these need no lock.
extern Settings settings;
extern std::vector<Cpu> cpus;

void read_idt(const Core& core);
