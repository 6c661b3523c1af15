// SPDX-License-Identifier: GPL-2.0
// Symbol tables, source lines and the search for debug files, by libdwfl.
#include "symbols/debug_info.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>

#include <cstring>

#include "base/text.h"
#include "symbols/debuginfod.h"

namespace kvmpt {
namespace {

// Once it has the debug file, libdwfl asks for the one that this shares with others.
std::string build_id_asked_of(Dwfl_Module* module, const std::string& own) {
    Dwarf_Addr bias = 0;
    dwfl_module_info(module, nullptr, nullptr, nullptr, &bias, nullptr, nullptr, nullptr);
    Dwarf* dwarf = bias == Dwarf_Addr(-1) ? nullptr : dwfl_module_getdwarf(module, &bias);
    const char* name = nullptr;
    const void* id = nullptr;
    const ssize_t size = dwarf ? dwelf_dwarf_gnu_debugaltlink(dwarf, &name, &id) : 0;
    return size > 0 ? to_hex({static_cast<const u8*>(id), size_t(size)}) : own;
}

bool is_in_code(Elf* file, GElf_Word section) {
    GElf_Shdr header;
    return gelf_getshdr(elf_getscn(file, section), &header) && (header.sh_flags & SHF_EXECINSTR);
}

Dwarf_Word number_in(Dwarf_Die& entry, unsigned name) {
    Dwarf_Attribute attribute;
    Dwarf_Word value = 0;
    dwarf_formudata(dwarf_attr(&entry, name, &attribute), &value);
    return value;
}

std::string text_or_none(const char* text) { return text ? text : ""; }

}  // namespace

DebugInfo::DebugInfo(const ElfFile& file, std::vector<fs::path> debug_paths)
    : build_id_(file.build_id()), debug_paths_(std::move(debug_paths)) {
    for (const fs::path& path : debug_paths_) directories_ += fs::absolute(path).string() + ":";
    directories_ += "/usr/lib/debug";
    search_path_ = directories_.data();
    // With no bias, addresses are those in the file.
    module_ = file.report_to(session_.get(), "", 0);
    if (!module_) return;
    void** data = nullptr;
    dwfl_module_info(module_, &data, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
    *data = this;
}

// libdwfl knows directories that are laid out by build id. Users also give plain ones, and files.
int DebugInfo::find_debug_file(Dwfl_Module* module, void** data, const char* name, Dwarf_Addr base,
                               const char* file, const char* link, GElf_Word checksum,
                               char** found) {
    const auto& self = *static_cast<const DebugInfo*>(*data);
    const std::string id = build_id_asked_of(module, self.build_id_);
    for (const fs::path& path : self.debug_paths_) {
        std::vector<fs::path> candidates = files_in(path);
        candidates.push_back(path);
        if (const ElfFile debug = with_build_id(candidates, id); debug && !id.empty())
            return dup(debug.fd());
    }
    const int local =
        dwfl_build_id_find_debuginfo(module, data, name, base, file, link, checksum, found);
    return local >= 0 ? local : dup(debuginfod::fetch(debuginfod::File::debug_info, id).get());
}

std::vector<Symbol> DebugInfo::code_symbols() const {
    std::vector<Symbol> symbols;
    for (int i = 1, count = dwfl_module_getsymtab(module_); i < count; ++i) {
        GElf_Sym symbol;
        GElf_Addr address = 0;
        GElf_Word section = 0;
        Elf* home = nullptr;
        const char* name =
            dwfl_module_getsym_info(module_, i, &symbol, &address, &section, &home, nullptr);
        if (!name || !*name || !is_in_code(home, section)) continue;
        symbols.push_back({.address = address,
                           .size = symbol.st_size,
                           .name = std::string(name, strcspn(name, "@")),  // without its version
                           .type = GELF_ST_BIND(symbol.st_info) == STB_LOCAL ? 't' : 'T'});
    }
    sort_by_address(symbols);
    return symbols;
}

SourceLines DebugInfo::source_at(u64 address) const {
    Dwfl_Line* row = module_ ? dwfl_module_getsrc(module_, address) : nullptr;
    if (!row) return {};
    int line = 0;
    const char* file = dwfl_lineinfo(row, nullptr, &line, nullptr, nullptr, nullptr);
    SourceLines lines{{"", text_or_none(file), u32(line)}};

    // The scopes around an address end at the innermost inlined function. Its own go on from there.
    Dwarf_Addr bias = 0;
    Dwarf_Die *unit = dwfl_module_addrdie(module_, address, &bias), *inner = nullptr,
              *scopes = nullptr;
    const int count =
        dwarf_getscopes(unit, address - bias, &inner) > 0 ? dwarf_getscopes_die(inner, &scopes) : 0;
    const Owned<Dwarf_Die, free> inner_owner(inner), owner(scopes);
    Dwarf_Files* files = nullptr;
    dwarf_getsrcfiles(unit, &files, nullptr);
    for (Dwarf_Die& scope : std::span(scopes, std::max(count, 0))) {
        const int tag = dwarf_tag(&scope);
        if (tag != DW_TAG_inlined_subroutine && tag != DW_TAG_subprogram) continue;
        lines.back().function = text_or_none(dwarf_diename(&scope));
        if (tag == DW_TAG_subprogram) break;
        file = dwarf_filesrc(files, number_in(scope, DW_AT_call_file), nullptr, nullptr);
        lines.push_back({"", text_or_none(file), u32(number_in(scope, DW_AT_call_line))});
    }
    std::ranges::reverse(lines);
    return lines;
}

}  // namespace kvmpt
