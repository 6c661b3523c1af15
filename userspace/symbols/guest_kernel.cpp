// SPDX-License-Identifier: GPL-2.0
// Reads a guest's symbols, and finds how far KASLR has moved them.
#include "symbols/guest_kernel.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "symbols/debug_info.h"

namespace kvmpt {
namespace {

constexpr u64 largest_kallsyms = 256 * mib;
constexpr i64 slide_step = 2 * mib, largest_slide = 1 * gib;

// Instructions that exit by themselves, and words in the names of functions that use them.
struct Habit {
    std::vector<std::string_view> reasons, opcodes, names;
};

const Habit* habit_for(const Reason& reason) {
    static const std::array<Habit, 4> habits{{
        {{"hlt"}, {"\xf4"}, {"halt", "idle", "hlt", "kvm_wait"}},
        {{"cpuid"}, {"\x0f\xa2"}, {"cpuid", "cpu_cap", "cpu_detect", "identify_cpu"}},
        {{"msr", "msr_read", "msr_write"},
         {"\x0f\x30", "\x0f\x32", "\x0f\x01\xc6"},
         {"msr", "apic", "cpu_init", "syscall_init"}},
        {{"io", "io_instruction"},
         {"\xe4", "\xe5", "\xe6", "\xe7", "\xec", "\xed", "\xee", "\xef", "\x6c", "\x6d", "\x6e",
          "\x6f"},
         {"serial", "pci_conf", "ioread", "iowrite", "_port", "8259", "io_delay", "cmos", "pit_"}},
    }};
    const std::string name = lower(reason.name());
    for (const Habit& habit : habits)
        if (std::ranges::count(habit.reasons, name)) return &habit;
    return nullptr;
}

}  // namespace

GuestKernel::GuestKernel(const std::string& argument) {
    const size_t equals = argument.find('=');
    if (equals == 0 || equals == std::string::npos || equals + 1 == argument.size())
        throw Error(
            "--guest-kernel takes a VM's pid or name and a file, like 1234=vmlinux; got '{}'",
            argument);
    vm_ = trim(argument.substr(0, equals));
    path_ = argument.substr(equals + 1);
    // No shell expands a tilde in the middle of a word.
    if (const char* home = getenv("HOME"); home && path_.starts_with("~/"))
        path_.replace(0, 1, home);
    if (fs::is_regular_file(path_)) elf_ = ElfFile(open_to_read(path_));
    if (!elf_ && fs::is_regular_file(path_) && fs::file_size(path_) > largest_kallsyms)
        throw Error("{} is no ELF file, and is past the limit of 256 MiB for a kallsyms file",
                    path_);
    const auto text = elf_ ? "" : read_file(path_);
    check(text ? 0 : -1, "read {}", path_);
    symbols_ = elf_ ? DebugInfo(elf_, {}).code_symbols() : parse_kallsyms(text.value_or(""));
    const char* const remedy =
        "Give an unstripped vmlinux, or the output of sudo cat /proc/kallsyms in the guest.";
    if (symbols_.empty())
        throw Error(
            "{} has no code symbols: {}\n{}", path_,
            elf_ ? "it is stripped" : "it is compressed, in UTF-16, or not a list of symbols",
            remedy);
    if (symbols_.back().address == 0)
        throw Error("{} has only zeros for addresses: it was not read as root\n{}", path_, remedy);
    const auto is_core = [](const Symbol& symbol) {
        return symbol.module.empty() && symbol.address;
    };
    const auto first = std::ranges::find_if(symbols_, is_core);
    if (first == symbols_.end()) throw Error("{} has only modules' symbols\n{}", path_, remedy);
    start_ = first->address;
    const auto last = std::find_if(symbols_.rbegin(), symbols_.rend(), is_core);
    end_ = last->address + std::max(last->size, page_size);
}

std::optional<bool> GuestKernel::explains(u64 address, const Reason& reason) const {
    const Habit* habit = habit_for(reason);
    if (!habit) return {};
    if (!elf_) {
        const std::string& name = symbol_before(symbols_, address)->name;
        return std::ranges::any_of(habit->names,
                                   [&](std::string_view word) { return contains(name, word); });
    }
    std::array<u8, 8> bytes{};
    std::string_view code = as_text(Bytes(bytes).first(elf_.read(address, bytes)));
    code.remove_prefix(std::min(code.size(), code.find_first_not_of("\x2e\x66\xf3")));
    return std::ranges::any_of(habit->opcodes,
                               [&](std::string_view opcode) { return code.starts_with(opcode); });
}

std::optional<u64> GuestKernel::find_slide(const Sightings& sightings) const {
    struct Fit {
        u64 slide = 0, inside = 0, tested = 0, explained = 0;
    };
    Fit best, unmoved;
    u64 candidates = 0;  // firmware runs at low addresses
    for (const auto& [rip, reason] : sightings)
        candidates += is_kernel_address(rip) == is_kernel_address(start_);
    if (!candidates) return sightings.empty() ? std::optional(0) : std::nullopt;
    for (i64 slide = -largest_slide; slide <= largest_slide; slide += slide_step) {
        Fit fit{u64(slide)};
        for (auto seen = sightings.lower_bound(start_ + slide);
             seen != sightings.end() && seen->first - slide < end_; ++seen) {
            const std::optional<bool> verdict = explains(seen->first - slide, seen->second);
            ++fit.inside;
            fit.tested += verdict.has_value();
            fit.explained += verdict.value_or(false);
        }
        if (slide == 0) unmoved = fit;
        if (fit.explained > best.explained) best = fit;
    }
    // Opcodes are firm evidence. Names only hint, so they need numbers to overrule the file.
    const auto is_borne_out = [&](const Fit& fit) {
        return elf_ ? 2 * fit.explained > fit.tested
                    : fit.explained >= 3 && 8 * fit.explained >= fit.tested;
    };
    if (best.explained > unmoved.explained && is_borne_out(best)) return best.slide;
    const bool is_untested = unmoved.tested < (elf_ ? 1 : 16) && 2 * unmoved.inside >= candidates;
    return is_borne_out(unmoved) || is_untested ? std::optional(0) : std::nullopt;
}

std::string GuestKernel::kallsyms(u64 slide) const {
    std::string text;
    // Modules move on their own, so their addresses are good only in a file from this boot.
    for (const Symbol& symbol : symbols_)
        if (symbol.module.empty() || !slide)
            text +=
                fmt::format("{:016x} {} {}\n", symbol.address + slide, symbol.type, symbol.name);
    return text;
}

}  // namespace kvmpt
