// SPDX-License-Identifier: GPL-2.0
// Decodes instructions up to a branch, and caches them.
#include "pt/decode/blocks.h"

namespace kvmpt {
namespace {

Block::End end_of(const ZydisDecodedInstruction& instruction) {
    using enum Block::End;
    const bool is_far = instruction.meta.branch_type == ZYDIS_BRANCH_TYPE_FAR;
    const bool is_direct = instruction.raw.imm[0].is_relative;
    switch (instruction.mnemonic) {
        case ZYDIS_MNEMONIC_CALL: return is_far ? far_call : is_direct ? call : indirect_call;
        case ZYDIS_MNEMONIC_JMP: return is_direct ? jump : indirect_jump;
        case ZYDIS_MNEMONIC_RET: return is_far ? far_return : ret;
        case ZYDIS_MNEMONIC_SYSCALL:
        case ZYDIS_MNEMONIC_SYSENTER:
        case ZYDIS_MNEMONIC_INT:
        case ZYDIS_MNEMONIC_INT1:
        case ZYDIS_MNEMONIC_INT3: return far_call;
        case ZYDIS_MNEMONIC_SYSRET:
        case ZYDIS_MNEMONIC_SYSEXIT:
        case ZYDIS_MNEMONIC_IRET:
        case ZYDIS_MNEMONIC_IRETD:
        case ZYDIS_MNEMONIC_IRETQ: return far_return;
        case ZYDIS_MNEMONIC_VMLAUNCH:
        case ZYDIS_MNEMONIC_VMRESUME: return indirect_jump;
        case ZYDIS_MNEMONIC_XBEGIN: return none;
        default:
            return instruction.meta.category == ZYDIS_CATEGORY_COND_BR && is_direct ? conditional
                                                                                    : none;
    }
}

}  // namespace

Blocks::Blocks(HostCode& code) : code_(code), cache_(1 << cache_bits) {
    ZydisDecoderInit(&decoder_, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
}

// A block that loses its slot moves to one nearby, since decoding it again takes a lock and a read.
void Blocks::fetch(size_t slot, u64 address, u32 pid, u64 time) {
    for (u32 way = 1; way < ways; ++way)
        if (cache_[slot ^ way].is(address, pid, time))
            return std::swap(cache_[slot], cache_[slot ^ way]);
    const Block old = std::exchange(cache_[slot], decode(address, pid, time));
    if (old.start) cache_[slot ^ (1 + misses_++ % (ways - 1))] = old;
}

Block Blocks::decode(u64 address, u32 pid, u64 time) {
    const HostCode::Excerpt code = code_.at(address, pid, time);
    Block block{.start = address,
                .since = code.since,
                .until = code.until,
                .function = code.function,
                .pid = pid,
                .starts_function = code.starts_function};
    ZydisDecodedInstruction instruction;
    while (!block.ends_in_branch() && block.size < code.size &&
           ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder_, nullptr, &code.bytes[block.size],
                                                      code.size - block.size, &instruction))) {
        block.last_size = instruction.length;
        block.size += instruction.length;
        block.end = end_of(instruction);
        block.target = block.next() + instruction.raw.imm[0].value.u;
    }
    return block;
}

}  // namespace kvmpt
