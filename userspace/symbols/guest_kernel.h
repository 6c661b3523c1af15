// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <map>

#include "model/reasons.h"
#include "model/vm.h"
#include "symbols/elf.h"

namespace kvmpt {

// A guest's vmlinux or kallsyms, as given to --guest-kernel.
class GuestKernel {
public:
    // Where a guest's kernel code exited, and why.
    using Sightings = std::map<u64, Reason>;

    // Takes "PID=FILE" or "NAME=FILE". Throws if the file has no usable symbols.
    explicit GuestKernel(const std::string& argument);

    [[nodiscard]] bool is_for(const Vm& vm) const {
        return vm_ == std::to_string(vm.pid) || vm_ == vm.name;
    }
    [[nodiscard]] const std::string& vm() const { return vm_; }
    [[nodiscard]] const std::string& path() const { return path_; }
    // Empty for a kallsyms file.
    [[nodiscard]] std::string build_id() const { return elf_.build_id(); }

    // How far KASLR moved the kernel from the file's addresses. Empty if no distance fits.
    [[nodiscard]] std::optional<u64> find_slide(const Sightings& sightings) const;
    [[nodiscard]] std::string kallsyms(u64 slide) const;

private:
    // Whether the file has, at `address`, code that would exit for `reason`. Empty if it cannot
    // say.
    [[nodiscard]] std::optional<bool> explains(u64 address, const Reason& reason) const;

    std::string vm_, path_;
    ElfFile elf_{Fd()};
    std::vector<Symbol> symbols_;
    u64 start_ = 0, end_ = 0;  // of the code, modules aside
};

}  // namespace kvmpt
