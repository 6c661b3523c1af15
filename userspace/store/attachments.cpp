// SPDX-License-Identifier: GPL-2.0
#include "store/attachments.h"

#include "base/binary.h"
#include "symbols/code_paths.h"

namespace kvmpt {

Attachment Attachment::parse(Bytes body) {
    Parser in(body);
    const auto offset = in.get<u64>();
    const auto size = in.get<u64>();
    const fs::path name = in.text();
    const bool is_ours =
        !name.empty() && (*name.begin() == directory::kernel || *name.begin() == directory::images);
    if (!is_ours || name != name.lexically_normal() || offset > 4 * gib)
        throw Corruption("an attachment has a name or an offset that none of ours has");
    return {name, offset, in.take(size)};
}

void Attachment::unpack_into(const fs::path& directory) const {
    const fs::path path = directory / name;
    fs::create_directories(path.parent_path());
    const Fd file(check(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600), "unpack it"));
    write_at(file.get(), bytes, offset, path);
}

}  // namespace kvmpt
