// SPDX-License-Identifier: GPL-2.0
// A QEMU 7.2 TCG plugin that gives the emulated CPU an Intel PT unit. This file hooks the code.
#include <Zydis/Zydis.h>

#include <algorithm>
#include <deque>
#include <span>
#include <string_view>
#include <utility>

#include "cpu.h"

Settings settings;
std::vector<Cpu> cpus;

namespace {

constexpr int max_cpus = 16;
constexpr u8 wrmsr = 0x30, rdmsr = 0x32, cpuid = 0xa2;

std::deque<Block> blocks;  // QEMU does not say when it discards one

// The last instruction of a block adds to this, which is quicker than a call. The next block, on
// whichever CPU, passes that on.
u64 last_instructions;
unsigned last_cpu;

void on_block(unsigned cpu, void* block) {
    cpus[last_cpu].leave_block(std::exchange(last_instructions, 0));
    last_cpu = cpu;
    cpus[cpu].enter(static_cast<Block*>(block));
}

void on_iret(unsigned cpu, void*) { cpus[cpu].before_iret(); }
void on_vmrun(unsigned cpu, void* address) { cpus[cpu].before_vmrun(u64(address)); }
void on_wrmsr(unsigned cpu, void* address) { cpus[cpu].before_wrmsr(u64(address)); }
void on_cpuid(unsigned cpu, void*) { cpus[cpu].before_query(true); }
void on_rdmsr(unsigned cpu, void*) { cpus[cpu].before_query(false); }
void on_after_query(unsigned cpu, void*) { cpus[cpu].patch_query_result(); }

Block::End classify(const u8* code, size_t size) {
    ZydisDecoder decoder;
    ZydisDecodedInstruction insn;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    if (!ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, nullptr, code, size, &insn)))
        return Block::plain;
    if (insn.mnemonic == ZYDIS_MNEMONIC_VMRUN) return Block::vmrun;
    if (insn.mnemonic == ZYDIS_MNEMONIC_IRETQ) return Block::iret;
    if (insn.opcode_map == ZYDIS_OPCODE_MAP_0F && insn.opcode == 0x22 && insn.raw.modrm.reg == 3)
        return Block::write_cr3;
    if (insn.meta.branch_type == ZYDIS_BRANCH_TYPE_FAR) return Block::far;
    const bool direct = insn.raw.imm[0].is_relative;
    switch (insn.meta.category) {
        case ZYDIS_CATEGORY_COND_BR: return Block::conditional;
        case ZYDIS_CATEGORY_CALL: return direct ? Block::call : Block::indirect_call;
        case ZYDIS_CATEGORY_UNCOND_BR: return direct ? Block::jump : Block::indirect_jump;
        case ZYDIS_CATEGORY_RET:
            return insn.mnemonic == ZYDIS_MNEMONIC_RET ? Block::ret : Block::far;
        case ZYDIS_CATEGORY_INTERRUPT:
        case ZYDIS_CATEGORY_SYSCALL:
        case ZYDIS_CATEGORY_SYSRET: return Block::far;
        default: return Block::plain;
    }
}

void on_translate(u64, qemu_plugin_tb* tb) {
    // The firmware and the kernel's unpacking are quicker without hooks, and never run again.
    if (blocks.empty() && !(qemu_plugin_tb_vaddr(tb) >> 63)) return;
    Block& block = blocks.emplace_back(
        Block{.start = qemu_plugin_tb_vaddr(tb), .instructions = qemu_plugin_tb_n_insns(tb)});
    qemu_plugin_register_vcpu_tb_exec_cb(tb, on_block, 0, &block);
    bool after_query = false;
    for (size_t i = 0; i < block.instructions; ++i) {
        qemu_plugin_insn* insn = qemu_plugin_tb_get_insn(tb, i);
        const auto* code = static_cast<const u8*>(qemu_plugin_insn_data(insn));
        const u64 size = qemu_plugin_insn_size(insn), address = qemu_plugin_insn_vaddr(insn);
        const auto hook = [&](ExecCallback callback) {
            qemu_plugin_register_vcpu_insn_exec_cb(insn, callback, 0,
                                                   reinterpret_cast<void*>(address));
        };
        const u8 opcode = size == 2 && code[0] == 0x0f ? code[1] : 0;
        if (after_query) hook(on_after_query);
        after_query = opcode == cpuid || opcode == rdmsr;
        if (after_query) hook(opcode == cpuid ? on_cpuid : on_rdmsr);
        if (opcode == wrmsr) hook(on_wrmsr);
        if (i + 1 < block.instructions) continue;
        block.last = address;
        block.next = address + size;
        block.end = classify(code, size);
        if (block.end == Block::vmrun) hook(on_vmrun);
        if (block.end == Block::iret) hook(on_iret);
        constexpr int add = 0;
        qemu_plugin_register_vcpu_insn_exec_inline(insn, add, &last_instructions, 1);
    }
}

}  // namespace

extern "C" {

[[gnu::visibility("default")]] int qemu_plugin_version = 1;

[[gnu::visibility("default")]] int qemu_plugin_install(u64 id, const void*, int argc, char** argv) {
    for (const std::string_view option : std::span(argv, argc)) {
        const std::string_view name = option.substr(0, option.find('='));
        const char* value = strdup(option.data() + name.size() + 1);
        const auto* profile = std::ranges::find(profiles, value, &Profile::name);
        if (name == "branch-log")
            settings.branch_log_path = value;
        else if (name == "call-log")
            settings.call_log_path = value;
        else if (name == "profile" && profile != profiles.end())
            settings.profile = *profile;
        else
            return -1;
    }
    for (int index = 0; index < max_cpus; ++index) cpus.emplace_back(index);
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
    return 0;
}
}
