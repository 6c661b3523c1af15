// SPDX-License-Identifier: GPL-2.0
#include "model/function.h"

#include <cxxabi.h>

#include <algorithm>

#include "base/files.h"

namespace kvmpt {
namespace {

Function::Role role_of(std::string_view name) {
    using enum Function::Role;
    const auto starts = [&](std::initializer_list<std::string_view> prefixes) {
        return std::ranges::any_of(
            prefixes, [&](std::string_view prefix) { return name.starts_with(prefix); });
    };
    if (name == "__schedule") return scheduler;
    if (name == "__switch_to_asm") return task_switch;
    if (name.ends_with("_return_thunk") || name.ends_with("_safe_ret")) return return_thunk;
    if (starts({"__x86_indirect_", "__indirect_thunk_start", "__SCT__", "__static_call_text_start",
                ".plt"}))
        return thunk;
    if (starts({"asm_sysvec_", "asm_common_interrupt", "irq_entries_start", "__irqentry_text_start",
                "spurious_entries_start", "asm_exc_nmi"}))
        return interrupt;
    return starts({"asm_exc_"}) ? exception : plain;
}

}  // namespace

Function function_for(std::string_view symbol, std::string object, Function::Home home) {
    for (const char* suffix : {".cold", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".llvm."})
        symbol = symbol.substr(0, symbol.find(suffix, 1));
    // With some mitigations, calls go to the padding before a function.
    if (symbol.starts_with("__pfx_") || symbol.starts_with("__cfi_")) symbol.remove_prefix(6);
    std::string name(symbol);
    if (name.starts_with("_Z"))
        if (const Owned<char, free> readable(
                abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr));
            readable)
            name = readable.get();
    return {std::move(name), std::move(object), home, role_of(symbol)};
}

}  // namespace kvmpt
