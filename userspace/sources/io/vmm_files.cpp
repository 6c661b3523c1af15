// SPDX-License-Identifier: GPL-2.0
#include "sources/io/vmm_files.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include "base/text.h"
#include "sources/ends.h"
#include "sources/kernel/names.h"

namespace kvmpt {
namespace {

std::string name_of_disk(u32 disk) { return has_disk(disk) ? disk_name(disk) : ""; }

}  // namespace

std::string VmmFiles::name_of(u32 fd) {
    if (fd & IO_REGISTERED_FILE) return fmt::format("io_uring's file {}", fd & ~IO_REGISTERED_FILE);
    const std::optional<io_descriptor> file = probes_.describe(vmm_, fd);
    if (!file || !(S_ISREG(file->mode) || S_ISBLK(file->mode))) return "";
    const std::string alias = S_ISBLK(file->mode) ? mapper_name(file->disk) : "";
    if (!alias.empty()) return "/dev/mapper/" + alias;
    const std::string path = path_of_file(vmm_.pid, fd);
    const bool is_image =
        path.starts_with('/') && !path.starts_with("/proc/") && !path.starts_with("/sys/");
    return is_image ? path : "";
}

// The limit can be that of any cgroup above.
std::optional<std::string> VmmFiles::limit_on(u32 disk) {
    const std::string own = probes_.io_cgroup_of(vmm_), prefix = disk_number(disk) + " ";
    for (fs::path cgroup = own; cgroup.has_relative_path(); cgroup = cgroup.parent_path()) {
        const std::string limits =
            read_file("/sys/fs/cgroup" + cgroup.string() + "/io.max").value_or("");
        for (const std::string_view line : split(limits, "\n"))
            if (line.starts_with(prefix)) return cgroup;
    }
    return {};
}

bool VmmFiles::describe(HostRequest& request, u32 held_disk) {
    request.file = name_of(request.fd);
    if (request.file.empty()) return false;
    const io_descriptor file = probes_.describe(vmm_, request.fd).value_or(io_descriptor());
    request.disk = name_of_disk(file.disk);
    request.is_on_frozen_files =
        file.is_frozen && request.operation == "write" && request.when.end == forever;
    if (request.held.length())
        request.limit = limit_on(held_disk).value_or(probes_.io_cgroup_of(vmm_));
    return true;
}

IoWait VmmFiles::wait_for(u32 fd) {
    const std::optional<io_descriptor> file = probes_.describe(vmm_, fd);
    if (!file || limit_on(file->disk)) return {};
    return IoWait::for_file(fd, name_of(fd), name_of_disk(file->disk));
}

std::optional<IoWait> VmmFiles::reply_on(u32 socket, const std::string& server) {
    const io_descriptor file = probes_.describe(vmm_, socket).value_or(io_descriptor());
    if (file.has_unread_data) return {};
    auto& [sock, pid] = servers_[socket];
    if (S_ISSOCK(file.mode) && std::exchange(sock, file.object) != file.object)
        pid = other_end_among(probes_.all_ends(), file.end, vmm_.pid).holder.pid;
    return IoWait{IoWait::On::server, server, pid, pid, {}, socket};
}

}  // namespace kvmpt
