// SPDX-License-Identifier: GPL-2.0
// Symbol tables and the search for debug files, by libdwfl.
#include "symbols/symbol_table.h"

#include <elfutils/libdwfl.h>

#include <algorithm>
#include <cstring>

namespace kvmpt {
namespace {

struct Search {
    std::string build_id;
    const std::vector<fs::path>& paths;
};

// libdwfl knows directories that are laid out by build id. Users also give plain ones, and files.
int find_debug_file(Dwfl_Module* module, void** data, const char* name, Dwarf_Addr base,
                    const char* file, const char* link, GElf_Word checksum, char** found) {
    const auto& search = *static_cast<const Search*>(*data);
    for (const fs::path& path : search.paths) {
        std::vector<fs::path> candidates = files_in(path);
        candidates.push_back(path);
        for (const fs::path& candidate : candidates)
            if (const ElfFile debug(try_open(candidate));
                !search.build_id.empty() && debug.build_id() == search.build_id)
                return dup(debug.fd());
    }
    return dwfl_build_id_find_debuginfo(module, data, name, base, file, link, checksum, found);
}

bool is_in_code(Elf* file, GElf_Word section) {
    GElf_Shdr header;
    return gelf_getshdr(elf_getscn(file, section), &header) && (header.sh_flags & SHF_EXECINSTR);
}

}  // namespace

std::vector<Symbol> code_symbols(const ElfFile& file, const std::vector<fs::path>& debug_paths) {
    std::string directories;
    for (const fs::path& path : debug_paths) directories += fs::absolute(path).string() + ":";
    directories += "/usr/lib/debug";
    char* search_path = directories.data();
    const Dwfl_Callbacks callbacks{.find_debuginfo = find_debug_file,
                                   .section_address = dwfl_offline_section_address,
                                   .debuginfo_path = &search_path};
    const Owned<Dwfl, dwfl_end> session(dwfl_begin(&callbacks));

    // With a base of 0, addresses are those in the file. libdwfl keeps the descriptor if it can.
    const int copy = dup(file.fd());
    Dwfl_Module* module = dwfl_report_elf(session.get(), "", "", copy, 0, true);
    if (!module) {
        close(copy);
        return {};
    }
    dwfl_report_end(session.get(), nullptr, nullptr);
    Search search{file.build_id(), debug_paths};
    void** data = nullptr;
    dwfl_module_info(module, &data, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
    *data = &search;

    std::vector<Symbol> symbols;
    for (int i = 1, count = dwfl_module_getsymtab(module); i < count; ++i) {
        GElf_Sym symbol;
        GElf_Addr address = 0;
        GElf_Word section = 0;
        Elf* home = nullptr;
        const char* name =
            dwfl_module_getsym_info(module, i, &symbol, &address, &section, &home, nullptr);
        if (!name || !*name || !is_in_code(home, section)) continue;
        symbols.push_back({.address = address,
                           .size = symbol.st_size,
                           .name = std::string(name, strcspn(name, "@")),  // without its version
                           .type = GELF_ST_BIND(symbol.st_info) == STB_LOCAL ? 't' : 'T'});
    }
    sort_by_address(symbols);
    return symbols;
}

}  // namespace kvmpt
