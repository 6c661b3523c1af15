// SPDX-License-Identifier: GPL-2.0
#include "model/reasons.h"

#include <asm/kvm.h>
#include <asm/svm.h>
#include <asm/vmx.h>
#include <fmt/core.h>

#include <map>

#include "base/text.h"

namespace kvmpt {
namespace {

using Names = std::map<i64, const char*>;

// Newer AMD CPUs halt with it, and older headers lack it.
constexpr u32 svm_idle_halt = 0xa6;

const Names& names_for(u8 isa) {
    static const Names vmx{VMX_EXIT_REASONS}, svm{{svm_idle_halt, "idle-halt"}, SVM_EXIT_REASONS},
        requests{{0, "disk"}, {1, "network"}}, none;
    if (isa == isa_io) return requests;
    return isa == isa_vmx ? vmx : isa == isa_svm ? svm : none;
}

}  // namespace

std::vector<Reason> Reason::all(u8 isa) {
    std::vector<Reason> reasons;
    for (const auto& [code, name] : names_for(isa)) reasons.push_back({u32(code), isa});
    return reasons;
}

std::string Reason::name() const {
    if (code == unknown_reason) return "unknown";
    const Names& names = names_for(isa);
    auto found = names.find(code);
    if (found == names.end()) found = names.find(int32_t(code));  // SVM_EXIT_ERR is -1
    return found == names.end() ? fmt::format("reason_{:#x}", code) : found->second;
}

bool Reason::is_called(std::string_view typed) const {
    const std::string text = lower(trim(typed));
    const auto number = text.starts_with("0x") ? to_number(text.substr(2), 16) : to_number(text);
    return number ? *number == code && !is_request() : text == lower(name());
}

bool Reason::is_halt() const {
    return isa == isa_vmx ? code == EXIT_REASON_HLT : code == SVM_EXIT_HLT || code == svm_idle_halt;
}

bool Reason::is_memory_fault() const {
    return code == (isa == isa_vmx ? EXIT_REASON_EPT_VIOLATION : SVM_EXIT_NPF);
}

bool Reason::is_mmio() const { return isa == isa_vmx && code == EXIT_REASON_EPT_MISCONFIG; }

bool Reason::is_port_io() const {
    return code == (isa == isa_vmx ? EXIT_REASON_IO_INSTRUCTION : SVM_EXIT_IOIO);
}

}  // namespace kvmpt
