// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "model/io_sample.h"
#include "sources/io/io_probes.h"

namespace kvmpt {

// Says what a VMM's descriptors are. It never touches a file, whose file system may be what hangs.
class VmmFiles {
public:
    VmmFiles(IoProbes& probes, const io_task& vmm) : probes_(probes), vmm_(vmm) {}

    // Empty unless it could be a disk's image.
    std::string name_of(u32 fd);
    // Adds its file, its disk and its limit. Returns false unless that file could be an image.
    bool describe(HostRequest& request, u32 held_disk);
    // For a request of which nothing else is known: the file's disk, unless a limit may hold it.
    IoWait wait_for(u32 fd);
    // Nothing if the reply has come, and is only unread.
    std::optional<IoWait> reply_on(u32 socket, const std::string& server);

private:
    // The cgroup whose io.max names that disk.
    std::optional<std::string> limit_on(u32 disk);

    IoProbes& probes_;
    io_task vmm_;
    std::map<u32, std::pair<u64, u32>> servers_;  // by descriptor: its sock, and its peer's pid
};

}  // namespace kvmpt
