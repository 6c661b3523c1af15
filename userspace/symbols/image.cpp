// SPDX-License-Identifier: GPL-2.0
// Finds a mapped file in a recording, and names the functions in it.
#include "symbols/image.h"

#include <sys/mman.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "symbols/code_paths.h"
#include "symbols/debuginfod.h"

namespace kvmpt {
namespace {

// The line that begins with `start`.
std::string_view line_in(std::string_view file, std::string_view start) {
    constexpr size_t longest_line = 400;
    const std::string_view line =
        file.substr(std::min(file.find(start), file.size()), longest_line);
    return line.substr(0, line.find_first_of({"\n\0", 2}));
}

}  // namespace

// A file of the reading machine counts only where its build id proves it to be the same.
ElfFile find_image(const fs::path& recording, const perfdata::CodeMapping& mapping) {
    if (mapping.build_id.empty()) {
        const size_t inside = mapping.path.find((fs::path(directory::images) / "no-id/").string());
        return with_build_id(
            {recording / (inside == std::string::npos
                              ? directory::image_path("", mapping.path)
                              : fs::path(mapping.path.substr(inside)).lexically_normal())},
            "");
    }
    std::vector<fs::path> candidates = files_in(recording / directory::images / mapping.build_id);
    candidates.emplace_back(mapping.path);
    if (ElfFile local = with_build_id(candidates, mapping.build_id)) return local;
    return ElfFile(debuginfod::fetch(debuginfod::File::program, mapping.build_id));
}

Image::Image(const fs::path& recording, const perfdata::CodeMapping& mapping,
             const std::vector<fs::path>& debug_paths)
    : name_(fs::path(mapping.path).filename()), elf_(find_image(recording, mapping)) {
    if (!elf_) return;
    symbols_ = debug_info_.emplace(elf_, debug_paths).code_symbols();
    std::ranges::move(elf_.linkage_tables(), std::back_inserter(symbols_));
    // Of a function's aliases the last one is found, so that should be the plainest.
    const auto rank = [](const Symbol& symbol) {
        return std::tuple(symbol.address, symbol.size != 0, -i64(symbol.name.size()));
    };
    std::ranges::sort(symbols_, {}, rank);
    starts_ = elf_.function_starts();
}

Function::Home Image::home() const {
    const bool is_library = contains(name_, ".so") || name_ == "[vdso]";
    return is_library ? Function::Home::library : Function::Home::program;
}

const SourceLines& Image::source_at(u64 offset) const {
    const auto [known, is_new] = sources_.try_emplace(offset);
    if (is_new && debug_info_) known->second = debug_info_->source_at(address_at(offset));
    return known->second;
}

Symbol Image::symbol_at(u64 offset) const {
    const u64 address = address_at(offset);
    const auto after = std::ranges::upper_bound(starts_, address);
    const u64 start = after == starts_.begin() ? 0 : after[-1];
    const Symbol* symbol = symbol_before(symbols_, address);
    if (symbol &&
        (symbol->size ? address - symbol->address < symbol->size : symbol->address >= start))
        return {symbol->address + offset - address, symbol->size, symbol->name};
    return {start + offset - address, 0, fmt::format("{}+{:#x}", name_, start)};
}

std::string version_in(const ElfFile& program) {
    if (!program) return "";
    const Mapping mapping(program.fd(), size_of(program.fd()), PROT_READ);
    const std::string_view file = as_text(mapping.bytes());
    if (const std::string_view qemu = line_in(file, "QEMU emulator version "); !qemu.empty())
        return std::string(qemu);
    // Distributions add a note about the package.
    const auto package = nlohmann::json::parse(line_in(file, R"({"type":")"), nullptr, false);
    const auto has = [&](const char* key) {
        return package.contains(key) && package[key].is_string();
    };
    if (!has("name") || !has("version")) return "";
    return package["name"].get<std::string>() + " " + package["version"].get<std::string>();
}

}  // namespace kvmpt
