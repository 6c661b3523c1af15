// SPDX-License-Identifier: GPL-2.0
#include "symbols/program_version.h"

#include <sys/mman.h>

#include <nlohmann/json.hpp>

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
