// SPDX-License-Identifier: GPL-2.0
// Gives libdwfl a copy of a stack in place of a live thread.
#include "symbols/unwinder.h"

namespace kvmpt {
namespace {

constexpr size_t stack_pointer = 7, instruction_pointer = 16, most_frames = 128;
constexpr pid_t only_thread = 1;

int no_debug_file(Dwfl_Module*, void**, const char*, Dwarf_Addr, const char*, const char*,
                  GElf_Word, char**) {
    return -1;
}

const Dwfl_Callbacks file_callbacks{.find_debuginfo = no_debug_file};

}  // namespace

struct Unwinder::Callbacks {
    static pid_t next_thread(Dwfl*, void* self, void** thread) {
        return std::exchange(*thread, self) ? 0 : only_thread;
    }

    static bool read_word(Dwfl*, Dwarf_Addr address, Dwarf_Word* word, void* data) {
        const auto& self = *static_cast<const Unwinder*>(data);
        const u64 offset = address - self.registers_[stack_pointer];
        if (offset >= self.stack_.size() || self.stack_.size() - offset < sizeof(*word))
            return false;
        memcpy(word, &self.stack_[offset], sizeof(*word));
        return true;
    }

    static bool set_registers(Dwfl_Thread* thread, void* data) {
        const auto& self = *static_cast<const Unwinder*>(data);
        return dwfl_thread_state_registers(thread, 0, self.registers_.size(),
                                           self.registers_.data());
    }

    static int take_frame(Dwfl_Frame* frame, void* data) {
        auto& self = *static_cast<Unwinder*>(data);
        Dwarf_Addr address = 0;
        if (!dwfl_frame_pc(frame, &address, nullptr)) return DWARF_CB_ABORT;
        // A return address can lie just past its function's end.
        if (!self.frames_.empty()) --address;
        const perfdata::CodeMapping* mapping = self.load_code_at(address);
        if (!mapping) return DWARF_CB_ABORT;
        self.frames_.push_back({mapping, mapping->offset_of(address)});
        return self.frames_.size() < most_frames ? DWARF_CB_OK : DWARF_CB_ABORT;
    }

    static constexpr Dwfl_Thread_Callbacks of_thread{.next_thread = next_thread,
                                                     .memory_read = read_word,
                                                     .set_initial_registers = set_registers};
};

Unwinder::Unwinder(Mappings mappings, Open open)
    : mappings_(std::move(mappings)),
      open_(std::move(open)),
      session_(dwfl_begin(&file_callbacks)) {}

bool Unwinder::load(const perfdata::CodeMapping& mapping, u64 address) {
    const ElfFile file(open_(mapping));
    const std::optional<u64> in_file = file.address_at(mapping.offset_of(address));
    if (in_file) file.report_to(session_.get(), mapping.path.c_str(), address - *in_file);
    return in_file.has_value();
}

// A VMM maps a hundred files, and a stack has three or four.
const perfdata::CodeMapping* Unwinder::load_code_at(u64 address) {
    const auto after = mappings_.upper_bound(address);
    if (after == mappings_.begin()) return nullptr;
    const perfdata::CodeMapping& mapping = std::prev(after)->second;
    if (!mapping.holds(address)) return nullptr;
    const auto [is_loaded, is_new] = is_loaded_.try_emplace(mapping.start);
    if (is_new) is_loaded->second = load(mapping, address);
    return is_loaded->second ? &mapping : nullptr;
}

std::vector<Unwinder::Frame> Unwinder::unwind(std::span<const u64> registers, Bytes stack) {
    registers_ = registers;
    stack_ = stack;
    // libdwfl learns the machine from the first file.
    if (!load_code_at(registers[instruction_pointer])) return {};
    if (!is_attached_)
        is_attached_ =
            dwfl_attach_state(session_.get(), nullptr, only_thread, &Callbacks::of_thread, this);
    dwfl_getthread_frames(session_.get(), only_thread, Callbacks::take_frame, this);
    return std::exchange(frames_, {});
}

}  // namespace kvmpt
