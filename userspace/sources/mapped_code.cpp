// SPDX-License-Identifier: GPL-2.0
#include "sources/mapped_code.h"

#include <fmt/format.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/error.h"
#include "symbols/elf.h"

namespace kvmpt {

using perfdata::CodeMapping;

namespace {

constexpr size_t files_remembered = 100'000;

// It is the same in every 64-bit process.
Fd own_vdso() {
    Fd file(check(memfd_create("vdso", MFD_CLOEXEC), "copy the vdso"));
    if (const auto* header = reinterpret_cast<const Elf64_Ehdr*>(getauxval(AT_SYSINFO_EHDR))) {
        const Bytes all(reinterpret_cast<const u8*>(header),
                        header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr));
        check(write_all(file.get(), all) ? 0 : -1, "copy the vdso");
    }
    return file;
}

bool names_file(const CodeMapping& mapping) {
    return mapping.path.starts_with('/') && !mapping.path.starts_with("//");
}

// Either of `inode` and `build_id` may be left out.
Fd open_if_same(const std::string& path, u64 inode, const std::string& build_id) {
    struct stat status{};
    if (stat(path.c_str(), &status) < 0 || !S_ISREG(status.st_mode)) return Fd();
    if (build_id.empty() && inode && status.st_ino != inode) return Fd();
    Fd file = try_open(path);
    const bool is_same = build_id.empty() || ElfFile(Fd(dup(file.get()))).build_id() == build_id;
    return is_same ? std::move(file) : Fd();
}

Fd open_mapped_file(const CodeMapping& mapping) {
    for (const std::string& root : {fmt::format("/proc/{}/root", mapping.pid), std::string()})
        if (Fd file = open_if_same(root + mapping.path, mapping.inode, mapping.build_id))
            return file;
    // Last, since the kernel takes the process's mmap_lock to look this up.
    return open_if_same(fmt::format("/proc/{}/map_files/{:x}-{:x}", mapping.pid, mapping.start,
                                    mapping.start + mapping.size),
                        0, mapping.build_id);
}

// Guest memory can begin with an ELF file, and goes on after it.
bool is_loaded_program(const ElfFile& file, const CodeMapping& mapping) {
    return file.loads_code(mapping.offset, mapping.start) &&
           file.length() == ElfFile::Length::as_built;
}

CodeMapping as_anonymous(const CodeMapping& mapping) {
    return {mapping.pid, mapping.tid, mapping.start, mapping.size, 0, "//anon", ""};
}

}  // namespace

bool is_vdso(const CodeMapping& mapping) {
    return mapping.path == "[vdso]" && mapping.start >= 4 * gib;
}

// A guest's writes need a mapping that is writable, and show in one that is shared.
bool may_be_program(const CodeMapping& mapping) {
    return names_file(mapping) && !mapping.is_writable_or_shared;
}

Fd open_mapped_code(const CodeMapping& mapping) {
    if (is_vdso(mapping)) return own_vdso();
    if (!may_be_program(mapping)) return Fd();
    const ElfFile file(open_mapped_file(mapping));
    return is_loaded_program(file, mapping) ? Fd(dup(file.fd())) : Fd();
}

std::optional<CodeIdentifier::Identity> CodeIdentifier::identity_of(const CodeMapping& mapping,
                                                                    Search search,
                                                                    const std::string& file_key) {
    const std::string key =
        fmt::format("{} {} {} {}", file_key, mapping.build_id, mapping.offset, mapping.path);
    if (const auto known = known_.find(key); known != known_.end()) return known->second;
    const ElfFile file(is_vdso(mapping) ? own_vdso()
                       : search == Search::on_host
                           ? open_if_same(mapping.path, mapping.inode, mapping.build_id)
                           : open_mapped_file(mapping));
    if (file.fd() < 0) return {};
    Identity identity{is_vdso(mapping) || is_loaded_program(file, mapping), file.build_id()};
    if (known_.size() >= files_remembered) known_.clear();
    if (!file_key.empty() || !mapping.build_id.empty() || is_vdso(mapping)) known_[key] = identity;
    return identity;
}

CodeMapping CodeIdentifier::identified(CodeMapping mapping, Search search,
                                       const std::string& file_key) {
    if (!names_file(mapping) && !is_vdso(mapping)) return mapping;
    if (mapping.is_writable_or_shared) return as_anonymous(mapping);
    const std::optional<Identity> identity = identity_of(mapping, search, file_key);
    if (identity && !identity->is_code) return as_anonymous(mapping);
    // The kernel gives no id if the file's first page is not in memory.
    if (identity) mapping.build_id = identity->build_id;
    return mapping;
}

}  // namespace kvmpt
