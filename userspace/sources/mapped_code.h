// SPDX-License-Identifier: GPL-2.0
// The files behind other processes' executable mappings. A VMM may map its guest's memory as
// executable, so only programs and libraries get past here: ELF files as they were built, mapped
// as a loader maps them.
#pragma once

#include <unordered_map>

#include "base/files.h"
#include "perfdata/records.h"

namespace kvmpt {

bool is_vdso(const perfdata::CodeMapping& mapping);
// As far as the mapping alone shows.
bool may_be_program(const perfdata::CodeMapping& mapping);
// The vdso, or a program or library, even one that is deleted or in a chroot. False if it is gone,
// or anything else.
Fd open_mapped_code(const perfdata::CodeMapping& mapping);

// Says what a recording may hold of a mapping.
class CodeIdentifier {
public:
    // A process's own files may be on any mount, and a deleted one waits for its mmap_lock.
    enum class Search : u8 { on_host, through_process };

    // A program or library gets its build id. Any other file becomes anonymous memory. A file is
    // read only once if the mapping has a build id, or `file_key` tells that file from all others.
    perfdata::CodeMapping identified(perfdata::CodeMapping mapping, Search search,
                                     const std::string& file_key = "");

private:
    struct Identity {
        bool is_code = false;
        std::string build_id;
    };

    // Empty if the file is gone.
    std::optional<Identity> identity_of(const perfdata::CodeMapping& mapping, Search search,
                                        const std::string& file_key);

    std::unordered_map<std::string, Identity> known_;
};

}  // namespace kvmpt
