// SPDX-License-Identifier: GPL-2.0
// Makes up a program, runs it, and traces it as the SDM allows a Skylake to.
#pragma once

#include <deque>
#include <map>
#include <random>

#include "base/binary.h"
#include "stream.h"

namespace kvmpt::flows {

class Generator {
public:
    struct Troubles {
        bool overflows = false, errata = false;
        bool pops_every_return = false;  // also one that goes elsewhere than to its call
    };

    Generator(u32 seed, Troubles troubles) : random_(seed), troubles_(troubles) { write_program(); }

    PacketStream run(u64 instructions) {
        synchronize();
        for (u64 i = 0; i < instructions; ++i) {
            execute();
            if (!is_lost_ && !lacks_address_) disturb();
            if (is_lost_ && one_in(30)) end_overflow();
        }
        if (is_lost_) end_overflow();
        pause();
        return std::move(out_);
    }

private:
    enum class Op : u8 {
        nop,
        branch,
        jump,
        call,
        indirect_call,
        indirect_jump,
        syscall,
        ret,
        iret
    };
    struct Instruction {
        Op op;
        u32 target;
    };
    // Each instruction is as long as any other, so that its address is easy to tell. The last
    // function handles interrupts and system calls, and calls none.
    static constexpr u32 functions = 120, length = 8, instruction_size = 6;
    static constexpr u32 handler = (functions - 1) * length;

    static u64 address_of(u32 index) { return code_address + u64(index) * instruction_size; }
    bool one_in(u32 count) { return random_() % count == 0; }

    Instruction make_up(u32 index) {
        const u32 start = index / length * length, last = start + length - 1;
        const u32 callee = start + length * (1 + random_() % 2);
        const u32 later = index + 1 + random_() % std::max(last - index, 1U);
        if (index == last)
            return {start == 0 ? Op::jump : start == handler ? Op::iret : Op::ret, 0};
        if (index == start + 3 && callee < handler)
            return {one_in(3) ? Op::indirect_call : Op::call, callee};
        if (one_in(2)) return {Op::branch, one_in(4) && index < start + 3 ? start : index + 1};
        if (one_in(10) && index > start + 3)
            return {one_in(2) ? Op::jump : Op::indirect_jump, later};
        return {one_in(10) && start != handler ? Op::syscall : Op::nop, handler};
    }

    void write_program() {
        // With prefixes that change nothing, to make up the size.
        const std::map<Op, std::vector<u8>> opcodes{
            {Op::nop, {0x90}},          {Op::branch, {0x0f, 0x84}},
            {Op::jump, {0xe9}},         {Op::call, {0xe8}},
            {Op::ret, {0xc3}},          {Op::indirect_call, {0xff, 0xd0}},
            {Op::iret, {0x48, 0xcf}},   {Op::indirect_jump, {0xff, 0xe0}},
            {Op::syscall, {0x0f, 0x05}}};
        for (u32 index = 0; index < functions * length; ++index) {
            const auto [op, target] = program_.emplace_back(make_up(index));
            Builder bytes;
            bytes.append(opcodes.at(op));
            if (op == Op::branch || op == Op::jump || op == Op::call)
                bytes.put(u32(address_of(target) - address_of(index + 1)));
            out_.code.insert(out_.code.end(), instruction_size - bytes.bytes().size(), 0x2e);
            out_.code.insert(out_.code.end(), bytes.bytes().begin(), bytes.bytes().end());
        }
    }

    void emit(pt_packet_type type, decltype(pt_packet::payload) payload = {}) {
        if (!is_lost_) append({type, 0, payload}, out_.trace);
    }

    void emit_address(pt_packet_type type, u32 index) {
        const u64 address = address_of(index);
        const bool is_near = (address ^ last_address_) >> 16 == 0;
        const auto shortened = one_in(2) ? pt_ipc_update_16 : pt_ipc_update_32;
        emit(type, {.ip = {is_near ? shortened : pt_ipc_sext_48, address}});
        last_address_ = address;
    }

    // The targets of indirect branches may wait for the conditional ones around them.
    void flush() {
        if (one_in(4)) emit(ppt_cyc, {.cyc = {random_() % 5000}});
        if (const auto bits = std::exchange(taken_, {}); bits.bit_size)
            emit(bits.bit_size > 6 ? ppt_tnt_64 : ppt_tnt_8, {.tnt = bits});
        for (const u32 target : std::exchange(deferred_, {})) emit_address(ppt_tip, target);
    }

    void emit_branch(bool is_taken) {
        taken_ = {u8(taken_.bit_size + 1), taken_.payload << 1 | is_taken};
        if (taken_.bit_size == 47 || (taken_.bit_size == 6 && !one_in(8))) flush();
    }

    void emit_target(u32 target, bool may_wait) {
        deferred_.push_back(target);
        if (!may_wait || lacks_address_ || !taken_.bit_size || one_in(2)) flush();
        // A decoder has not seen the calls before this address.
        if (std::exchange(lacks_address_, false)) returns_.clear();
    }

    void emit_time() { emit(ppt_tsc, {.tsc = {tsc_ += 1'000'000}}); }

    void synchronize() {
        flush();
        emit(ppt_psb);
        last_address_ = 0;
        returns_.clear();
        emit_time();
        emit(ppt_cbr, {.cbr = {24}});
        emit(ppt_mode, {.mode = {pt_mol_exec, {.exec = {.csl = 1}}}});
        emit_address(ppt_fup, at_);
        emit(ppt_psbend);
    }

    void pause() {
        flush();
        emit_address(ppt_fup, at_);
        emit(ppt_tip_pgd, {.ip = {pt_ipc_suppressed, 0}});
        returns_.clear();
    }

    void resume() {
        // BDM70: the header gives an address although tracing is off.
        if (troubles_.errata && one_in(3)) synchronize();
        last_address_ = 0;
        emit_time();
        emit(ppt_mode, {.mode = {pt_mol_exec, {.exec = {.csl = 1}}}});
        emit_address(ppt_tip_pge, at_);
    }

    void end_overflow() {
        is_lost_ = false;
        taken_ = {};
        deferred_.clear();
        returns_.clear();
        last_address_ = 0;
        // SKD007: the packet cuts a CYC short.
        if (troubles_.errata && one_in(3)) out_.trace.push_back(0x07);
        emit(ppt_ovf);
        // SKD010: the address after it is dropped.
        lacks_address_ = troubles_.errata && one_in(3);
        if (!lacks_address_) emit_address(ppt_fup, at_);
    }

    void disturb() {
        if (one_in(300) && at_ < handler) {
            flush();
            emit_address(ppt_fup, at_);
            emit_target(handler, false);
            stack_.push_back(at_);
            transfer_to(handler);
        } else if (one_in(2000)) {
            pause();
            resume();
        } else if (one_in(3000)) {
            synchronize();
        } else if (troubles_.overflows && one_in(1000)) {
            flush();
            is_lost_ = true;
        }
    }

    void transfer_to(u32 target) {
        out_.truth.push_back({address_of(at_), address_of(target)});
        at_ = target;
    }

    void leave(bool is_near) {
        u32 target = stack_.back();
        stack_.pop_back();
        if (is_near && one_in(100)) ++target;
        const bool is_expected = is_near && !returns_.empty() && returns_.back() == target;
        if (is_expected && !lacks_address_) {
            emit_branch(true);
        } else {
            flush();
            emit_target(target, false);
        }
        if (is_near && !returns_.empty()) returns_.pop_back();
        if (is_near && !is_expected && !troubles_.pops_every_return) returns_.clear();
        transfer_to(target);
    }

    void enter(Op op, u32 target) {
        stack_.push_back(at_ + 1);
        if (op != Op::syscall) returns_.push_back(at_ + 1);
        if (returns_.size() > 64) returns_.pop_front();
        if (op == Op::syscall) flush();
        if (op != Op::call) emit_target(target, op == Op::indirect_call);
        transfer_to(target);
    }

    void execute() {
        const auto [op, target] = program_[at_];
        const bool is_taken = one_in(2);
        if (op == Op::ret || op == Op::iret) return leave(op == Op::ret);
        if (op == Op::call || op == Op::indirect_call || op == Op::syscall)
            return enter(op, target);
        if (op == Op::branch) emit_branch(is_taken);
        if (op == Op::indirect_jump) emit_target(target, true);
        at_ = op == Op::nop || (op == Op::branch && !is_taken) ? at_ + 1 : target;
    }

    std::mt19937 random_;
    Troubles troubles_;
    PacketStream out_;
    std::vector<Instruction> program_;
    u32 at_ = 0;
    std::vector<u32> stack_;

    // The PT unit.
    std::deque<u32> returns_;
    pt_packet_tnt taken_{};
    std::vector<u32> deferred_;
    u64 last_address_ = 0, tsc_ = 0;
    bool is_lost_ = false, lacks_address_ = false;
};

}  // namespace kvmpt::flows
