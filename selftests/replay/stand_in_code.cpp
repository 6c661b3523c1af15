// SPDX-License-Identifier: GPL-2.0
#include "stand_in_code.h"

#include <elf.h>
#include <fmt/ranges.h>

#include "base/binary.h"

namespace kvmpt::replay {
namespace {

constexpr u64 kernel_text = 0xffff'f000'0000'0000, user_stack = 0x7ffc'0000'0000;
// Each symbol's code is this long, and as far into its file as its index says.
constexpr u64 symbol_size = 16, text_offset = page_size;
constexpr size_t frame_pointer = 6;

using BuildId = std::array<u8, 20>;

std::vector<u8> elf_file(const Capture& capture, const std::string& object, const BuildId& id) {
    Builder symbols, names;
    symbols.put(Elf64_Sym());
    names.text("");
    for (size_t i = 0; i < capture.symbols.size(); ++i) {
        if (capture.symbols[i].object != object) continue;
        symbols.put(Elf64_Sym{u32(names.bytes().size()), ELF64_ST_INFO(STB_GLOBAL, STT_FUNC), 0, 1,
                              text_offset + i * symbol_size, symbol_size});
        names.text(capture.symbols[i].name);
    }
    names.align();
    Builder note;
    note.put(Elf64_Nhdr{4, sizeof(id), NT_GNU_BUILD_ID}).text("GNU").put(id);

    const u64 note_at = sizeof(Elf64_Ehdr) + 2 * sizeof(Elf64_Phdr),
              note_size = note.bytes().size();
    const u64 text_size = round_up(capture.symbols.size() * symbol_size, page_size);
    const u64 symbols_at = text_offset + text_size, names_at = symbols_at + symbols.bytes().size();
    Builder file;
    file.put(Elf64_Ehdr{.e_ident = {ELFMAG0, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                        .e_type = ET_DYN,
                        .e_machine = EM_X86_64,
                        .e_version = EV_CURRENT,
                        .e_phoff = sizeof(Elf64_Ehdr),
                        .e_shoff = names_at + names.bytes().size(),
                        .e_ehsize = sizeof(Elf64_Ehdr),
                        .e_phentsize = sizeof(Elf64_Phdr),
                        .e_phnum = 2,
                        .e_shentsize = sizeof(Elf64_Shdr),
                        .e_shnum = 5,
                        .e_shstrndx = 3});
    file.put(Elf64_Phdr{PT_LOAD, PF_R | PF_X, 0, 0, 0, symbols_at, symbols_at, page_size},
             Elf64_Phdr{PT_NOTE, PF_R, note_at, note_at, note_at, note_size, note_size, 4});
    file.append(note.bytes()).align(symbols_at).append(symbols.bytes()).append(names.bytes());
    file.put(
        Elf64_Shdr(),
        Elf64_Shdr{0, SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, text_offset, text_offset, text_size},
        Elf64_Shdr{0, SHT_SYMTAB, 0, 0, symbols_at, symbols.bytes().size(), 3, 1, 8,
                   sizeof(Elf64_Sym)},
        Elf64_Shdr{0, SHT_STRTAB, 0, 0, names_at, names.bytes().size()},
        Elf64_Shdr{0, SHT_NOTE, SHF_ALLOC, note_at, note_at, note_size, 0, 0, 4});
    return file.bytes();
}

}  // namespace

StandInCode::StandInCode(const Capture& capture, const fs::path& directory) : capture_(capture) {
    fs::create_directories(directory);
    for (const Symbol& symbol : capture.symbols) {
        if (symbol.object.empty() || files_.contains(symbol.object)) continue;
        const BuildId id{0xca, u8(files_.size())};
        const std::vector<u8> bytes = elf_file(capture, symbol.object, id);
        const fs::path path = fs::absolute(directory / symbol.object);
        write_file(path, as_text(bytes));
        files_[symbol.object] = {.start = (files_.size() + 2) * 4 * gib,
                                 .size = round_up(bytes.size(), page_size),
                                 .path = path,
                                 .build_id = fmt::format("{:02x}", fmt::join(id, ""))};
    }
}

Unwinder::Mappings StandInCode::mappings_of(u32 pid) const {
    Unwinder::Mappings mappings;
    for (const auto& [object, file] : files_) {
        perfdata::CodeMapping& mapping = mappings[file.start] = file;
        mapping.pid = mapping.tid = pid;
    }
    return mappings;
}

u64 StandInCode::address_of(u32 symbol) const {
    const std::string& object = capture_.symbols[symbol].object;
    const u64 text = object.empty() ? kernel_text : files_.at(object).start + text_offset;
    return text + symbol * symbol_size + symbol_size / 2;
}

RawStack StandInCode::raw_stack(const TakenStack& taken) const {
    const Frames& frames = capture_.frames[taken.frames];
    RawStack stack{{.type = taken.type,
                    .tid = taken.tid,
                    .pid = taken.pid,
                    .user_site = taken.user_site,
                    .kernel_site = taken.kernel_site,
                    .kernel_frames = u32(frames.kernel.size()),
                    .switches = taken.switches,
                    .memory_cgroup = taken.memory_cgroup},
                   {},
                   taken.lock_holder};
    std::ranges::transform(frames.kernel, stack.head.kernel,
                           std::bind_front(&StandInCode::address_of, this));
    if (frames.user.empty()) return stack;
    stack.head.registers[PROBE_IP] = address_of(frames.user[0]);
    stack.head.registers[PROBE_SP] = stack.head.registers[frame_pointer] = user_stack;
    Builder words;
    for (size_t i = 1; i < frames.user.size(); ++i)
        words.put(user_stack + i * 2 * sizeof(u64), address_of(frames.user[i]));
    stack.bytes = words.bytes();
    return stack;
}

std::string StandInCode::kernel_function(u64 address) const {
    const u64 symbol = (address - kernel_text) / symbol_size;
    return symbol < capture_.symbols.size() ? capture_.symbols[symbol].name : "";
}

}  // namespace kvmpt::replay
