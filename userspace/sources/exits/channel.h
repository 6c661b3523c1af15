// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <kvmpt_area.h>
#include <netlink/netlink.h>
#include <netlink/socket.h>

#include <functional>
#include <string>

#include "base/files.h"
#include "sources/exits/batch.h"

namespace kvmpt {

// The program works only with the module of its own release.
constexpr const char* reload_remedy =
    "Install the module of kvmpt " KVMPT_RELEASE
    ", stop all recorders, and unload the old one: sudo modprobe -r kvmpt";

struct ModuleInfo {
    std::string release;
    u32 features = 0;
    u64 unpaused_entries = 0;
};

// A connection to the module. A pin or a subscription lasts until it is destroyed, so declare it
// before any PT event that relies on the pause. The kernel, too, closes later descriptors first.
class Channel {
public:
    // Throws if the module is not loaded.
    Channel();

    ModuleInfo info();
    void pin();
    // For a reader that counts: the file of its Area.
    Fd open(const kvmpt_settings& settings);
    // For a reader of all exits.
    void subscribe(u32 ring_slots, u32 options);
    // Passes on every record that is complete now. `take` must not use this channel.
    void read(const std::function<void(const Batch&)>& take);
    void flush_pt(u32 cpu);

private:
    using Attributes = std::initializer_list<std::pair<kvmpt_attribute, Bytes>>;
    void send(kvmpt_command command, int flags, Attributes attributes);
    void request(kvmpt_command command, Attributes attributes,
                 const std::function<void(nlmsghdr*)>& on_reply = {});

    Owned<nl_sock, nl_socket_free> socket_;
    std::vector<u8> reply_;
    int family_ = 0;
};

}  // namespace kvmpt
