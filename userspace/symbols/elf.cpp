// SPDX-License-Identifier: GPL-2.0
#include "symbols/elf.h"

#include <elfutils/libdwelf.h>
#include <gelf.h>

#include <algorithm>

#include "base/binary.h"
#include "base/text.h"

namespace kvmpt {

ElfFile::ElfFile(Fd file) : file_(std::move(file)) {
    elf_version(EV_CURRENT);
    if (file_) elf_.reset(elf_begin(file_.get(), ELF_C_READ, nullptr));
    size_t count = 0;
    if (elf_kind(elf_.get()) != ELF_K_ELF || elf_getphdrnum(elf_.get(), &count) != 0) elf_.reset();
    GElf_Phdr header;
    for (int i = 0; i < int(count) && gelf_getphdr(elf_.get(), i, &header); ++i)
        if (header.p_type == PT_LOAD)
            segments_.push_back({header.p_vaddr, header.p_offset, header.p_filesz});
}

std::string ElfFile::build_id() const {
    const void* id = nullptr;
    const ssize_t size = elf_ ? dwelf_elf_gnu_build_id(elf_.get(), &id) : 0;
    return size > 0 ? to_hex({static_cast<const u8*>(id), size_t(size)}) : "";
}

u64 ElfFile::read(u64 address, std::span<u8> into) const {
    for (const Segment& segment : segments_)
        if (const u64 inside = address - segment.address; inside < segment.size)
            return read_at(fd(), into.first(std::min(into.size(), segment.size - inside)),
                           segment.offset + inside);
    return 0;
}

std::vector<Symbol> ElfFile::symbols() const {
    std::vector<Symbol> found;
    GElf_Shdr table, home;
    GElf_Sym symbol;
    for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf_.get(), section));) {
        if (!gelf_getshdr(section, &table) ||
            (table.sh_type != SHT_SYMTAB && table.sh_type != SHT_DYNSYM))
            continue;
        Elf_Data* data = elf_getdata(section, nullptr);
        for (int i = 0; gelf_getsym(data, i, &symbol); ++i) {
            const char* name = elf_strptr(elf_.get(), table.sh_link, symbol.st_name);
            if (name && *name && gelf_getshdr(elf_getscn(elf_.get(), symbol.st_shndx), &home) &&
                (home.sh_flags & SHF_EXECINSTR))
                found.push_back({symbol.st_value, symbol.st_size, name,
                                 GELF_ST_BIND(symbol.st_info) == STB_LOCAL ? 't' : 'T', ""});
        }
    }
    sort_by_address(found);
    return found;
}

std::vector<Symbol> ElfFile::linkage_tables() const {
    std::vector<Symbol> found;
    size_t names = 0;
    GElf_Shdr header;
    if (elf_getshdrstrndx(elf_.get(), &names) != 0) return found;
    for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf_.get(), section));) {
        const char* name = gelf_getshdr(section, &header)
                               ? elf_strptr(elf_.get(), names, header.sh_name)
                               : nullptr;
        if (name && std::string_view(name).starts_with(".plt"))
            found.push_back({header.sh_addr, header.sh_size, name, 't', ""});
    }
    return found;
}

std::vector<u64> ElfFile::function_starts() const {
    constexpr u32 usual_encodings = 0x3b031b01;
    std::vector<u64> starts;
    GElf_Phdr header;
    for (int i = 0; gelf_getphdr(elf_.get(), i, &header); ++i) {
        if (header.p_type != PT_GNU_EH_FRAME || header.p_filesz < 12 ||
            header.p_filesz > size_of(fd()))
            continue;
        std::vector<u8> table(header.p_filesz);
        Parser in(Bytes(table).first(read_at(fd(), table, header.p_offset)));
        if (in.get<std::array<u32, 3>>()[0] != usual_encodings) continue;
        while (in.rest().size() >= 8)
            starts.push_back(header.p_vaddr + in.get<std::array<int, 2>>()[0]);
    }
    return starts;
}

std::string build_id_in_notes(Bytes notes) {
    for (Parser parser(notes); parser.rest().size() >= sizeof(Elf64_Nhdr);) {
        const auto note = parser.get<Elf64_Nhdr>();
        const std::string_view owner = Parser(parser.take(round_up(note.n_namesz, 4))).text();
        const Bytes value = parser.take(round_up(note.n_descsz, 4)).first(note.n_descsz);
        if (owner == "GNU" && note.n_type == NT_GNU_BUILD_ID) return to_hex(value);
    }
    return "";
}

}  // namespace kvmpt
