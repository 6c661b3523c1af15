// SPDX-License-Identifier: GPL-2.0
#include "wording/blockers.h"

#include <fmt/format.h>

#include "wording/story.h"

namespace kvmpt {
namespace {

// Nothing if what goes between them is empty.
std::string if_known(std::string_view before, const std::string& text,
                     std::string_view after = "") {
    return text.empty() ? "" : fmt::format("{}{}{}", before, text, after);
}

std::string tcp_text(const Blocker& blocker) {
    if (blocker.actor.pid) return "for TCP peer " + blocker.name;
    const char* state = "has acknowledged all that was sent";
    if (blocker.detail == tcp_unacknowledged) state = "has not acknowledged what was sent";
    if (blocker.detail == tcp_no_room) state = "has no room for more data";
    if (blocker.detail == tcp_connecting) state = "has not taken the connection";
    return fmt::format("for TCP peer {}, which {}", blocker.name, state);
}

}  // namespace

std::string actor_text(const Diagnosis& diagnosis, const Actor& actor) {
    if (!actor.pid) return if_known("processes called ", actor.name);
    if (actor.pid == diagnosis.stall.pid) return "the VM itself";
    const Vm* vm = vm_of(diagnosis, actor.pid);
    return vm ? "VM " + vm->label() : fmt::format("{} (pid {})", actor.name, actor.pid);
}

std::string blocker_text(const Diagnosis& diagnosis, const Blocker& blocker) {
    using enum Blocker::Kind;
    const std::string &name = blocker.name, &detail = blocker.detail;
    const std::string actor = actor_text(diagnosis, blocker.actor);
    const std::string disk_below = "disk " + name + if_known(" under ", detail);
    switch (blocker.kind) {
        case pipe: return "on a pipe";
        case unix_socket: return name.empty() ? "on a Unix socket" : "on Unix socket " + name;
        case tcp: return tcp_text(blocker);
        case fuse: return "for the FUSE file system" + if_known(" ", name);
        case userfault: return "for a page from userfaultfd";
        case work:
            return "for a workqueue" + if_known("'s ", name) + if_known(", queued by ", actor);
        case journal: return "for a commit of the journal" + if_known(" of ", name);
        case writeback: return "for the writeback" + if_known(" of ", name);
        case frozen_files:
            return (name.empty() ? "for a frozen file system of the host"
                                 : "for the frozen file system " + name) +
                   if_known(", which ", actor, " froze" + if_known(" for ", detail));
        case dirty_limit:
            return "at the dirty page limit" +
                   std::string(detail == of_cgroup ? " of its memory cgroup" : "") +
                   if_known(" for ", name) + if_known(", after the writes of ", actor);
        case disk: return "for " + disk_below;
        case suspended_disk: return "for " + disk_below + ", which is suspended";
        case disk_queue: return "for " + disk_below + ", whose queue " + actor + " filled";
        case io_limit: return "by the io.max of cgroup " + name + if_known(" (", detail, ")");
        case snapshot_copy:
            return fmt::format("for snapshot {} to copy data to disk {}", name, detail);
        case full_thin_pool:
            return "for thin pool " + name + if_known(" under ", detail) + ", which is full";
        default: return "";
    }
}

std::string blocker_advice(const Diagnosis& diagnosis, const Blocker& blocker) {
    const std::string actor = actor_text(diagnosis, blocker.actor);
    const bool is_anothers = !actor.empty() && blocker.actor.pid != diagnosis.stall.pid;
    switch (blocker.kind) {
        case Blocker::Kind::tcp:
            if (blocker.detail == tcp_acknowledged || blocker.detail == tcp_no_room)
                return fmt::format("The network works; find why the server at {} is slow.",
                                   blocker.name);
            return fmt::format("Check the network to {}, and that its host is up.", blocker.name);
        case Blocker::Kind::dirty_limit:
            if (blocker.detail == of_cgroup)
                return "Raise that cgroup's memory limit, or have the VM write with O_DIRECT.";
            return is_anothers
                       ? fmt::format(
                             "Make {} write less or with O_DIRECT, or raise vm.dirty_bytes.", actor)
                       : "";
        case Blocker::Kind::frozen_files:
            return if_known("Keep the freeze by ", actor,
                            " short, or move the VM's files off that file system.");
        default: return "";
    }
}

}  // namespace kvmpt
