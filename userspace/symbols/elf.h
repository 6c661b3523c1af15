// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <elfutils/libdwfl.h>

#include <functional>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/types.h"

namespace kvmpt {

struct Symbol {
    u64 address = 0, size = 0;
    std::string name;
    char type = 't';     // as in kallsyms
    std::string module;  // likewise, without brackets
};

// Code symbols of /proc/kallsyms or a System.map, by address. Other lines are skipped.
std::vector<Symbol> parse_kallsyms(std::string_view text);
// The last symbol at or before `address` in a sorted list, or null.
const Symbol* symbol_before(const std::vector<Symbol>& symbols, u64 address);
void sort_by_address(std::vector<Symbol>& symbols);

class ElfFile {
public:
    struct Segment {
        u64 address, offset, size;
        bool is_code;
    };
    // How the file's size compares with what its headers describe.
    enum class Length : u8 { as_built, cut_short, extended };

    // Is false if the file is no ELF.
    explicit ElfFile(Fd file);

    explicit operator bool() const { return elf_ != nullptr; }
    [[nodiscard]] int fd() const { return file_.get(); }
    // In hex; empty if there is none.
    [[nodiscard]] std::string build_id() const;
    [[nodiscard]] const std::vector<Segment>& segments() const { return segments_; }
    [[nodiscard]] Length length() const;
    // Whether a loader would map this offset as code, and could do so at this address.
    [[nodiscard]] bool loads_code(u64 offset, u64 address) const;
    // Where the file's own headers put this offset. Empty if no segment has it.
    [[nodiscard]] std::optional<u64> address_at(u64 offset) const;
    // Adds it to a session, with its addresses moved by `bias`. Null if libdwfl refuses it.
    Dwfl_Module* report_to(Dwfl* session, const char* name, u64 bias) const;
    // The file's bytes for `address` and on, as far as they go.
    [[nodiscard]] u64 read(u64 address, std::span<u8> into) const;
    // The procedure linkage tables, each as a symbol with its section's name.
    [[nodiscard]] std::vector<Symbol> linkage_tables() const;
    // In order, from the unwind table, which stripping leaves in place.
    [[nodiscard]] std::vector<u64> function_starts() const;

private:
    using SectionVisitor = std::function<void(std::string_view name, const GElf_Shdr&, Elf_Scn*)>;

    void for_each_section(const SectionVisitor& visit) const;

    Fd file_;
    Owned<Elf, elf_end> elf_;
    std::vector<Segment> segments_;
};

// The first of the files that has this build id. False if none has.
ElfFile with_build_id(const std::vector<fs::path>& candidates, const std::string& build_id);
// From bare notes, as in /sys/kernel/notes.
std::string build_id_in_notes(Bytes notes);

}  // namespace kvmpt
