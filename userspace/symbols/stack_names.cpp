// SPDX-License-Identifier: GPL-2.0
#include "symbols/stack_names.h"

#include "base/text.h"

namespace kvmpt {
namespace {

Function kernel_function(std::string_view frame) {
    const std::vector<std::string_view> parts = split(frame, " []");
    return function_for(parts.empty() ? frame : parts[0],
                        std::string(parts.size() > 1 ? parts[1] : "kernel"),
                        Function::Home::kernel);
}

// A function whose end a probe follows seems to call itself, through the probe's trampoline.
void drop_trampolines(CallPath& path) {
    for (size_t i = 1; i + 1 < path.size(); ++i) {
        if (!path[i].name.starts_with("bpf_trampoline")) continue;
        const auto trampoline = path.begin() + ptrdiff_t(i);
        path.erase(trampoline, trampoline + (path[i - 1].name == path[i + 1].name ? 2 : 1));
    }
}

}  // namespace

Function StackNames::function_at(const CodeFile& file, u64 offset) {
    const Image& image = images_.of({.path = file.path, .build_id = file.build_id});
    Function function = function_for(image.symbol_at(offset).name, image.name(), image.home());
    if (with_source_) function.source = image.source_at(offset);
    return function;
}

std::vector<CallPath> StackNames::paths_of(const Chain& chain) {
    std::vector<CallPath> paths;
    for (const Stack& stack : chain.stacks) {
        CallPath& path = paths.emplace_back();
        for (const std::string& frame : stack.kernel) path.push_back(kernel_function(frame));
        drop_trampolines(path);
        for (const Stack::Frame& frame : stack.user)
            path.push_back(function_at(chain.files[frame.file], frame.offset));
        std::erase_if(path, std::mem_fn(&Function::is_thunk));
        std::ranges::reverse(path);
    }
    return paths;
}

}  // namespace kvmpt
