// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <string>
#include <vector>

#include "model/function.h"
#include "perfdata/records.h"
#include "symbols/debug_info.h"
#include "symbols/elf.h"

namespace kvmpt {

// From the recording, this machine or a server. False if none has the very same file.
ElfFile find_image(const fs::path& recording, const perfdata::CodeMapping& mapping);

// A program or library that the recording maps, with its symbols.
class Image {
public:
    // `debug_paths` are separate debug files, or directories of them.
    Image(const fs::path& recording, const perfdata::CodeMapping& mapping,
          const std::vector<fs::path>& debug_paths);

    // Reads nothing if the recording lacks the file.
    [[nodiscard]] u64 read(u64 offset, std::span<u8> into) const {
        return elf_ ? read_at(elf_.fd(), into, offset) : 0;
    }
    // The function around an offset in the file. Its address is an offset too.
    [[nodiscard]] Symbol symbol_at(u64 offset) const;
    [[nodiscard]] const SourceLines& source_at(u64 offset) const;
    [[nodiscard]] const std::string& name() const { return name_; }
    [[nodiscard]] Function::Home home() const;

private:
    [[nodiscard]] u64 address_at(u64 offset) const {
        return elf_.address_at(offset).value_or(offset);
    }

    std::string name_;
    ElfFile elf_;
    std::optional<DebugInfo> debug_info_;
    mutable std::map<u64, SourceLines> sources_;  // those that were asked for
    std::vector<Symbol> symbols_;
    std::vector<u64> starts_;
};

// The images of one recording, each loaded when it is first asked for.
class Images {
public:
    Images(fs::path recording, std::vector<fs::path> debug_paths)
        : recording_(std::move(recording)), debug_paths_(std::move(debug_paths)) {}

    const Image& of(const perfdata::CodeMapping& mapping) {
        return loaded_
            .try_emplace(mapping.build_id + mapping.path, recording_, mapping, debug_paths_)
            .first->second;
    }

private:
    fs::path recording_;
    std::vector<fs::path> debug_paths_;
    std::map<std::string, Image> loaded_;
};

// What a VMM's program says of its own release, without being run. Empty if it says nothing.
std::string version_in(const ElfFile& program);

}  // namespace kvmpt
