// SPDX-License-Identifier: GPL-2.0
// Works out, from one block and the start of the next, what the CPU did in between.
// VMRUN and #VMEXIT are traced the way VM entry and VM exit are on Intel hardware.
#include <algorithm>
#include <bitset>
#include <unordered_map>

#include "cpu.h"

namespace {

constexpr u64 linux_idt = 0xfffffe0000000000, vmcb_tsc_offset = 0x50, vmcb_rip = 0x578;
constexpr u64 topa_pmi = 1ULL << 55;
constexpr u32 vectors_with_error_code = 0x60227d00;

std::unordered_map<u64, int> vectors;  // by handler address
std::bitset<1 << 16> handler_hashes;   // spares most blocks the lookup

}  // namespace

void read_idt(const Core& core) {
    if (!vectors.empty()) return;
    for (u64 vector = 0; vector < 256; ++vector) {
        const u64 low = core.load(linux_idt + 16 * vector);
        const u64 high = core.load(linux_idt + 16 * vector + 8);
        const u64 handler = (low & 0xffff) | (low >> 48) << 16 | high << 32;
        vectors[handler] = int(vector);
        handler_hashes.set(handler % handler_hashes.size());
    }
}

void Cpu::log(u64 from, u64 to, LoggedBranch::Kind kind) const {
    if (settings.branch_log) fprintf(settings.branch_log, "%d %lx %lx\n", core_.index(), from, to);
    if (!settings.call_log) return;
    const bool is_short = std::max(from, to) - std::min(from, to) < LoggedBranch::shortest_jump;
    if (kind == LoggedBranch::jump && is_short && block_->end != Block::indirect_jump) return;
    if (!from || !to) kind = to ? LoggedBranch::trace_begins : LoggedBranch::trace_ends;
    const LoggedBranch branch{from, to, encoder_.now(), u64(core_.index()), kind};
    fwrite(&branch, sizeof(branch), 1, settings.call_log);
}

// The end of a far transfer, which can turn packets on or off. A `to` of 0 ends the trace.
void Cpu::transfer(u64 from, u64 to, u64 cs, LoggedBranch::Kind kind) {
    const bool traced = to && traces(cs);
    if (traced || encoder_.packets_on) log(encoder_.packets_on ? from : 0, traced ? to : 0, kind);
    encoder_.arrive(to, traced);
}

// The block ran to its end, and execution went on at `to`.
void Cpu::complete(u64 to, u64 cs) {
    const Block& from = *block_;
    if (from.end == Block::far || from.end == Block::iret) {
        encoder_.tick();
        return transfer(from.last, to, cs, LoggedBranch::far);
    }
    if (from.end == Block::write_cr3 && (encoder_.ctl & trace_os)) {
        encoder_.tick();
        encoder_.paging(context());
    }
    if (!encoder_.packets_on) return;
    switch (from.end) {
        case Block::conditional:
            encoder_.conditional(to != from.next);
            if (to == from.next) return;
            break;
        case Block::call:
            if (to != from.next) encoder_.call(from.next);
            break;
        case Block::indirect_call: encoder_.call(from.next); [[fallthrough]];
        case Block::indirect_jump: encoder_.indirect(to); break;
        case Block::ret: encoder_.ret(to, settings.profile.pops_every_return); break;
        case Block::jump: break;
        default: return;
    }
    const bool is_call = from.end == Block::call || from.end == Block::indirect_call;
    const auto other = from.end == Block::ret ? LoggedBranch::ret : LoggedBranch::jump;
    log(from.last, to, is_call ? LoggedBranch::call : other);
}

// An interrupt, a fault, a VM entry or a VM exit.
void Cpu::divert(u64 from, u64 to, u64 cs, bool crosses_vm) {
    encoder_.tick();
    encoder_.leave(from);
    if (crosses_vm) {
        encoder_.tsc_offset = in_guest_ ? load_physical(vmcb_ + vmcb_tsc_offset) : 0;
        if (encoder_.ctl & trace_os) encoder_.paging(context());
    }
    transfer(from, to, cs, LoggedBranch::interrupt);
}

void Cpu::follow_interrupt(u64 handler, int vector, u64 stack) {
    const bool fault = vector < 32 && vector != 2;
    const u64 frame = stack + (fault && (vectors_with_error_code >> vector & 1) ? 8 : 0);
    const u64 rip = core_.load(frame);
    if (vector == 3) return divert(block_->last, handler, 0, false);
    // An NMI can come before the first instruction of another handler.
    const auto earlier = rip == iret_target_ ? vectors.end() : vectors.find(rip);
    if (earlier != vectors.end())
        follow_interrupt(rip, earlier->second, core_.load(frame + 24));
    else if (reached_last_ && !(fault && rip == block_->last))
        complete(rip, core_.load(frame + 8));
    divert(rip, handler, 0, false);
}

void Cpu::follow(u64 to, bool was_guest) {
    if (was_guest && !in_guest_) {
        const u64 rip = load_physical(vmcb_ + vmcb_rip);
        if (reached_last_ && rip != block_->last) complete(rip, 0);
        return divert(rip, to, 0, true);
    }
    if (entering_) {
        // Otherwise the guest exited before its first instruction.
        if (in_guest_) divert(block_->last, to, core_.get(CS), true);
        return;
    }
    const bool may_be_handler =
        !in_guest_ && to != iret_target_ && handler_hashes[to % handler_hashes.size()];
    const auto handler = may_be_handler ? vectors.find(to) : vectors.end();
    if (handler != vectors.end()) return follow_interrupt(to, handler->second, core_.get(RSP));
    if (reached_last_)
        complete(to, block_->end == Block::far || block_->end == Block::iret ? core_.get(CS) : 0);
}

// Loses the packets of a few blocks, every so often.
void Cpu::overflow(u64 address) {
    constexpr u64 blocks_lost = 20;
    const u64 phase = settings.overflow_period ? ++blocks_ % settings.overflow_period : blocks_lost;
    if (phase == 0) encoder_.overflowing = true, ++counters_[RIG_OVERFLOWS];
    if (phase >= blocks_lost && encoder_.overflowing) encoder_.end_overflow(address);
}

void Cpu::raise_pmi() {
    if (global_status_ & topa_pmi) return;  // the last one has not been handled yet
    global_status_ |= topa_pmi;
    ++counters_[RIG_PMIS];
    core_.send_nmi();
}

void Cpu::time_pmi(const Block& block) {
    if (encoder_.output.wants_pmi && !skid_left_) skid_left_ = settings.skid + 1;
    encoder_.output.wants_pmi = false;
    if (skid_left_ && !(skid_left_ -= std::min(skid_left_, block.instructions))) raise_pmi();
}

// QEMU takes an NMI after `block`, so the blocks of a sweep must be single instructions. Those are
// slow, and so run only from the block that calls the function until the PMI.
void Cpu::sweep(const Block& block) {
    if (block.start == settings.sweep && !sweep_left_) {
        if (singlestep) {
            sweep_return_ = core_.load(core_.get(RSP));
            sweep_left_ = ++sweep_distance_;
        } else {
            sweep_caller_ = block_->start;
        }
    }
    if (sweep_left_ && block.start == sweep_return_) {
        sweep_left_ = sweep_distance_ = 0;
        ++counters_[RIG_SWEEPS];
    } else if (sweep_left_) {
        if (--sweep_left_ == 0) raise_pmi();
    }
    if (block.start == sweep_caller_)
        singlestep = 1;
    else if (singlestep)
        singlestep = std::ranges::any_of(cpus, &Cpu::sweep_left_);
}

void Cpu::before_vmrun(u64 address) {
    if (in_guest_) return;
    const u64 vmcb = core_.get(RAX);
    const bool tracing = encoder_.ctl & trace_en;
    if (tracing && vmcb != vmcb_) encoder_.vmcs(vmcb);  // stands for VMPTRLD
    vmcb_ = vmcb;
    host_resume_ = address + 3;
    entering_ = true;
    ++counters_[RIG_ENTRIES];
    counters_[RIG_TRACED_ENTRIES] += tracing ? 1 : 0;
}

void Cpu::count(const Block& block, bool is_traced) {
    if (in_guest_) return;
    const auto untraced =
        block.start >> 63 ? RIG_UNTRACED_KERNEL_INSTRUCTIONS : RIG_UNTRACED_USER_INSTRUCTIONS;
    counters_[is_traced ? RIG_TRACED_INSTRUCTIONS : untraced] += block.instructions;
}

void Cpu::enter_with_work(const Block* block) {
    patch_query_result();
    const bool was_guest = in_guest_, tracing = encoder_.ctl & trace_en;
    in_guest_ = (in_guest_ || entering_) && block->start != host_resume_;
    if (tracing) {
        follow(block->start, was_guest);
        overflow(block->start);
        if (settings.pmi_period && ++blocks_since_pmi_ % settings.pmi_period == 0) raise_pmi();
        if (encoder_.psb_is_due() && !encoder_.overflowing) encoder_.psb(block->start, context());
    }
    count(*block, tracing);
    time_pmi(*block);
    if (settings.sweep) sweep(*block);
    block_ = block;
    entering_ = false;
    iret_target_ = 0;
}

// Most blocks are only counted.
void Cpu::enter(const Block* block) {
    if (query_ | in_guest_ | entering_ | (encoder_.ctl & trace_en) | encoder_.output.wants_pmi |
        skid_left_ | settings.sweep | iret_target_)
        return enter_with_work(block);
    count(*block, false);
    block_ = block;
}
