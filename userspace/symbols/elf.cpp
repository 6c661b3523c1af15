// SPDX-License-Identifier: GPL-2.0
// Segments, sections and build ids of an ELF file, by libelf.
#include "symbols/elf.h"

#include <elfutils/libdwelf.h>

#include <algorithm>

#include "base/binary.h"
#include "base/text.h"

namespace kvmpt {

std::vector<Symbol> parse_kallsyms(std::string_view text) {
    std::vector<Symbol> symbols;
    text = without_byte_order_mark(text);
    while (!text.empty()) {
        // Not split(), which would allocate for each of 200,000 lines.
        const auto take = [](std::string_view& from, auto is_end) {
            const auto* start = std::find_if_not(from.begin(), from.end(), is_end);
            const auto* end = std::find_if(start, from.end(), is_end);
            from = {end, from.end()};
            return std::string_view(start, end);
        };
        std::string_view line = take(text, [](char c) { return c == '\n' || c == '\r'; });
        const auto field = [&] { return take(line, [](char c) { return c == ' ' || c == '\t'; }); };
        const std::string_view address = field(), type = field(), name = field(), module = field();
        if (type.size() != 1 || !contains("tTwW", type) || name.empty()) continue;
        if (const auto value = to_number(address, 16))
            symbols.push_back(
                {*value, 0, std::string(name), type[0],
                 std::string(module.size() > 2 ? module.substr(1, module.size() - 2) : "")});
    }
    sort_by_address(symbols);
    return symbols;
}

void sort_by_address(std::vector<Symbol>& symbols) {
    const auto earlier = [](const Symbol& a, const Symbol& b) { return a.address < b.address; };
    // The bulk of kallsyms is in order already.
    const auto rest = std::is_sorted_until(symbols.begin(), symbols.end(), earlier);
    std::stable_sort(rest, symbols.end(), earlier);
    std::inplace_merge(symbols.begin(), rest, symbols.end(), earlier);
}

const Symbol* symbol_before(const std::vector<Symbol>& symbols, u64 address) {
    const auto after = std::ranges::upper_bound(symbols, address, {}, &Symbol::address);
    return after == symbols.begin() ? nullptr : &after[-1];
}

ElfFile::ElfFile(Fd file) : file_(std::move(file)) {
    elf_version(EV_CURRENT);
    if (file_) elf_.reset(elf_begin(file_.get(), ELF_C_READ, nullptr));
    size_t count = 0;
    if (elf_kind(elf_.get()) != ELF_K_ELF || elf_getphdrnum(elf_.get(), &count) != 0) elf_.reset();
    GElf_Phdr header;
    for (int i = 0; i < int(count) && gelf_getphdr(elf_.get(), i, &header); ++i)
        if (header.p_type == PT_LOAD)
            segments_.push_back(
                {header.p_vaddr, header.p_offset, header.p_filesz, (header.p_flags & PF_X) != 0});
}

std::string ElfFile::build_id() const {
    const void* id = nullptr;
    const ssize_t size = elf_ ? dwelf_elf_gnu_build_id(elf_.get(), &id) : 0;
    return size > 0 ? to_hex({static_cast<const u8*>(id), size_t(size)}) : "";
}

ElfFile::Length ElfFile::length() const {
    GElf_Ehdr header;
    if (!gelf_getehdr(elf_.get(), &header)) return Length::cut_short;
    u64 end = std::max(header.e_phoff + u64(header.e_phnum) * header.e_phentsize,
                       header.e_shoff + u64(header.e_shnum) * header.e_shentsize);
    for (const Segment& segment : segments_) end = std::max(end, segment.offset + segment.size);
    for_each_section([&](std::string_view, const GElf_Shdr& section, Elf_Scn*) {
        if (section.sh_type != SHT_NOBITS) end = std::max(end, section.sh_offset + section.sh_size);
    });
    const u64 size = size_of(fd());
    if (size < end) return Length::cut_short;
    // Tools that rewrite a file leave some padding.
    return size - end < page_size ? Length::as_built : Length::extended;
}

bool ElfFile::loads_code(u64 offset, u64 address) const {
    GElf_Ehdr header;
    if (!gelf_getehdr(elf_.get(), &header)) return false;
    return std::ranges::any_of(segments_, [&](const Segment& segment) {
        const u64 first_page = segment.offset - segment.offset % page_size;
        const bool is_inside = offset >= first_page && offset < segment.offset + segment.size;
        const bool is_in_place = address - offset == segment.address - segment.offset;
        return segment.is_code && is_inside && (header.e_type == ET_DYN || is_in_place);
    });
}

std::optional<u64> ElfFile::address_at(u64 offset) const {
    for (const Segment& segment : segments_)
        if (const u64 inside = offset - segment.offset; inside < segment.size)
            return segment.address + inside;
    return {};
}

Dwfl_Module* ElfFile::report_to(Dwfl* session, const char* name, u64 bias) const {
    // libdwfl keeps the descriptor if it can use it.
    const int copy = fcntl(fd(), F_DUPFD_CLOEXEC, 0);
    dwfl_report_begin_add(session);
    Dwfl_Module* module = dwfl_report_elf(session, name, name, copy, bias, true);
    if (!module) close(copy);
    dwfl_report_end(session, nullptr, nullptr);
    return module;
}

u64 ElfFile::read(u64 address, std::span<u8> into) const {
    for (const Segment& segment : segments_)
        if (const u64 inside = address - segment.address; inside < segment.size)
            return read_at(fd(), into.first(std::min(into.size(), segment.size - inside)),
                           segment.offset + inside);
    return 0;
}

void ElfFile::for_each_section(const SectionVisitor& visit) const {
    size_t names = 0;
    if (!elf_ || elf_getshdrstrndx(elf_.get(), &names) != 0) return;
    for (Elf_Scn* section = elf_nextscn(elf_.get(), nullptr); section;
         section = elf_nextscn(elf_.get(), section)) {
        GElf_Shdr header;
        if (!gelf_getshdr(section, &header)) continue;
        if (const char* name = elf_strptr(elf_.get(), names, header.sh_name))
            visit(name, header, section);
    }
}

std::vector<Symbol> ElfFile::linkage_tables() const {
    std::vector<Symbol> found;
    for_each_section([&](std::string_view name, const GElf_Shdr& header, Elf_Scn*) {
        if (name.starts_with(".plt"))
            found.push_back({header.sh_addr, header.sh_size, std::string(name)});
    });
    return found;
}

std::vector<u64> ElfFile::function_starts() const {
    std::vector<u64> starts;
    for_each_section([&](std::string_view name, const GElf_Shdr& header, Elf_Scn* section) {
        Elf_Data* table = name == ".eh_frame" ? elf_getdata(section, nullptr) : nullptr;
        if (!table || !table->d_buf) return;
        const auto* identity = reinterpret_cast<const u8*>(elf_getident(elf_.get(), nullptr));
        Dwarf_CFI_Entry entry;
        for (Dwarf_Off at = 0; dwarf_next_cfi(identity, table, true, at, &at, &entry) == 0;) {
            if (dwarf_cfi_cie_p(&entry)) continue;
            const Bytes fields(entry.fde.start, entry.fde.end);
            if (fields.size() < sizeof(int32_t)) continue;
            // On x86-64, a function's entry begins with the distance from there to its code.
            const u64 here =
                header.sh_addr + (fields.data() - static_cast<const u8*>(table->d_buf));
            starts.push_back(here + Parser(fields).get<int32_t>());
        }
    });
    std::ranges::sort(starts);
    return starts;
}

ElfFile with_build_id(const std::vector<fs::path>& candidates, const std::string& build_id) {
    std::error_code unreadable;
    for (const fs::path& path : candidates)
        if (fs::is_regular_file(path, unreadable))
            if (ElfFile file(try_open(path)); file && file.build_id() == build_id) return file;
    return ElfFile(Fd());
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
