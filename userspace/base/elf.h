// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <libelf.h>

#include <string>
#include <vector>

#include "base/files.h"

namespace kvmpt {

struct Symbol {
    u64 address = 0, size = 0;
    std::string name;
    char type = 't';     // as in kallsyms
    std::string module;  // likewise, without brackets
};

class ElfFile {
public:
    struct Segment {
        u64 address, offset, size;
    };

    // Is false if the file is no ELF.
    explicit ElfFile(Fd file);

    explicit operator bool() const { return elf_ != nullptr; }
    [[nodiscard]] int fd() const { return file_.get(); }
    // In hex; empty if there is none.
    [[nodiscard]] std::string build_id() const;
    [[nodiscard]] const std::vector<Segment>& segments() const { return segments_; }
    // The file's bytes for `address` and on, as far as they go.
    [[nodiscard]] u64 read(u64 address, std::span<u8> into) const;
    // Code symbols from the symbol tables.
    [[nodiscard]] std::vector<Symbol> symbols() const;
    // The procedure linkage tables, each as a symbol with its section's name.
    [[nodiscard]] std::vector<Symbol> linkage_tables() const;
    // In order, from the unwind table, which stripping leaves in place.
    [[nodiscard]] std::vector<u64> function_starts() const;

private:
    Fd file_;
    Owned<Elf, elf_end> elf_;
    std::vector<Segment> segments_;
};

// From bare notes, as in /sys/kernel/notes.
std::string build_id_in_notes(Bytes notes);
std::string to_hex(Bytes bytes);
std::vector<u8> from_hex(std::string_view hex);

// Code symbols of /proc/kallsyms or a System.map, by address. Other lines are skipped.
std::vector<Symbol> parse_kallsyms(std::string_view text);
// The last symbol at or before `address` in a sorted list, or null.
const Symbol* symbol_before(const std::vector<Symbol>& symbols, u64 address);
// 0 if there is none.
u64 address_of(const std::vector<Symbol>& symbols, std::string_view name);
void sort_by_address(std::vector<Symbol>& symbols);

}  // namespace kvmpt
