// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>
#include <map>

#include "perfdata/records.h"
#include "symbols/elf.h"

namespace kvmpt {

// Unwinds copies of one process's stacks by the CFI of its files, so it needs no frame pointers.
class Unwinder {
public:
    using Mappings = std::map<u64, perfdata::CodeMapping>;  // by address
    using Open = std::function<Fd(const perfdata::CodeMapping&)>;
    struct Frame {
        const perfdata::CodeMapping* mapping;
        u64 offset;  // in its file; for a caller, that of the call
    };

    Unwinder(Mappings mappings, Open open);
    Unwinder(const Unwinder&) = delete;
    Unwinder& operator=(const Unwinder&) = delete;

    // `registers` are in DWARF's order, and `stack` begins at the stack pointer. It ends at the
    // first address that is in no ELF file, so no other value of the stack can get out.
    std::vector<Frame> unwind(std::span<const u64> registers, Bytes stack);

private:
    struct Callbacks;

    // Null if the address is in no ELF file.
    const perfdata::CodeMapping* load_code_at(u64 address);
    bool load(const perfdata::CodeMapping& mapping, u64 address);

    Mappings mappings_;
    Open open_;
    std::map<u64, bool> is_loaded_;  // by the mapping's address
    Owned<Dwfl, dwfl_end> session_;
    bool is_attached_ = false;
    // Of the present call.
    std::span<const u64> registers_;
    Bytes stack_;
    std::vector<Frame> frames_;
};

}  // namespace kvmpt
