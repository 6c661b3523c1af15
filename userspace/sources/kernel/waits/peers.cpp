// SPDX-License-Identifier: GPL-2.0
#include "sources/kernel/waits/peers.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include "base/units.h"
#include "sources/bpf_tools.h"
#include "sources/kernel/names.h"

namespace kvmpt {
namespace {

// Listing every file of a crowded host takes some tens of milliseconds.
constexpr u64 life_of_a_list = 1 * second;

bool is_same(const probe_address& one, const probe_address& other) {
    return one.port == other.port && std::ranges::equal(one.ip, other.ip);
}

std::string text_of(const probe_address& address) {
    const auto ip = std::bit_cast<in6_addr>(address.ip);
    const bool is_version_4 = IN6_IS_ADDR_V4MAPPED(&ip);
    std::array<char, INET6_ADDRSTRLEN> text{};
    inet_ntop(is_version_4 ? AF_INET : AF_INET6, &ip.s6_addr[is_version_4 ? 12 : 0], text.data(),
              text.size());
    return fmt::format(fmt::runtime(is_version_4 ? "{}:{}" : "[{}]:{}"), text.data(), address.port);
}

// Until a connection is accepted, it is the listener's.
bool is_other_end_of(const probe_end& own, const probe_end& end) {
    if (end.remote.port) return is_same(end.local, own.remote) && is_same(end.remote, own.local);
    const bool is_to_this_host = std::ranges::equal(own.local.ip, own.remote.ip);
    const bool takes_any = std::ranges::all_of(end.local.ip, std::logical_not());
    return is_to_this_host && end.local.port == own.remote.port &&
           (takes_any || is_same(end.local, own.remote));
}

// An abstract name begins with a zero.
std::string path_of_socket(const probe_clues& clues) {
    if (clues.path[0] || !clues.path[1]) return text_in(clues.path);
    return "@" + text_in(std::span(clues.path).subspan(1));
}

}  // namespace

// The kernel soon uses an address again, so a new question needs a list of the present round.
void Peers::refresh_for(const Key& key) {
    const bool is_fresh = listed_at_ >= round_began_;
    if (!is_fresh && (!answered_.contains(key) || round_began_ > listed_at_ + life_of_a_list)) {
        ends_ = read_items<probe_end>(iterate_over(0, list_ends_));
        listed_at_ = monotonic_now();
        answered_.clear();
    }
    answered_.insert(key);
}

void Peers::begin_round() { round_began_ = monotonic_now(); }

// Whoever handed a descriptor on is older, and one that keeps a pipe open both ways only keeps it.
Blocker Peers::with_holder(Blocker blocker, const Key& key,
                           const std::function<bool(const probe_end&)>& is_other_end) {
    refresh_for(key);
    const auto rank = [](const probe_end& end) {
        return std::tuple(end.remote.port != 0, end.reads != end.writes, end.born);
    };
    const probe_end* best = nullptr;
    for (const probe_end& end : ends_)
        if (is_other_end(end) && (!best || rank(end) > rank(*best))) best = &end;
    if (!best) return blocker;
    blocker.actor = {best->holder.pid, text_in(best->holder.name)};
    // Nothing tells which of the waiter's own threads it is.
    if (best->holder.pid == std::get<0>(key)) return blocker;
    blocker.holder = blocker.holder_pid = best->holder.pid;
    blocker.holder_has_siblings = best->threads > 1;
    return blocker;
}

Blocker Peers::blocker_of(const probe_clues& clues) {
    using enum Blocker::Kind;
    const probe_end& own = clues.end;
    const Key key(clues.pid, clues.fd, own.object + own.local.port);
    const auto has_object = [&](const probe_end& end) {
        return end.kind == own.kind && end.object == own.object;
    };
    if (own.kind == PROBE_PIPE) {
        const bool writes = clues.direction ? clues.direction == PROBE_WRITES : !own.reads;
        return with_holder({pipe}, key, [&](const probe_end& end) {
            return has_object(end) && (writes ? end.reads : end.writes) &&
                   (end.holder.pid != clues.pid || end.reads != end.writes);
        });
    }
    if (own.kind == PROBE_UNIX && own.object)
        return with_holder({unix_socket, path_of_socket(clues)}, key, has_object);
    // Without a file system, it is the daemon that waits for work.
    if (own.kind == PROBE_FUSE && clues.files)
        return with_holder({fuse, mount_of(clues.files)}, key, has_object);
    if (own.kind != PROBE_TCP || !own.remote.port) return {};
    constexpr std::array deliveries{tcp_acknowledged, tcp_unacknowledged, tcp_no_room,
                                    tcp_connecting};
    return with_holder(
        {tcp, text_of(own.remote), deliveries.at(clues.delivery)}, key,
        [&](const probe_end& end) { return end.kind == PROBE_TCP && is_other_end_of(own, end); });
}

Blocker Peers::server_of_faults(u32 pid) {
    if (!pid) return {Blocker::Kind::userfault};
    return with_holder({Blocker::Kind::userfault}, {pid, -1, 0}, [&](const probe_end& end) {
        return end.kind == PROBE_UFFD && end.object == pid;
    });
}

// The reader of a VMM's console is older than the VMM, or takes or shares its output.
std::optional<Blocker> Peers::saver_of(u32 pid) {
    refresh_for({pid, -2, 0});
    for (const probe_end& own : ends_) {
        if (own.holder.pid != pid || own.kind != PROBE_PIPE || own.reads) continue;
        for (const probe_end& end : ends_) {
            if (end.object != own.object || end.writes || end.born <= own.born) continue;
            const Actor reader{end.holder.pid, text_in(end.holder.name)};
            if (reader.name.starts_with("libvirt_iohelpe"))
                return Blocker{Blocker::Kind::saving, "", "", reader};
            const std::string file = path_of_file(reader.pid, STDOUT_FILENO);
            const std::string input = path_of_file(reader.pid, STDIN_FILENO);
            const auto is_of_console = [&](int fd) {
                const std::string console = path_of_file(pid, fd);
                return console == file || console == input;
            };
            const bool is_to_file = file.starts_with('/') && !file.starts_with("/dev/");
            if (is_to_file && input.starts_with("pipe:") && !is_of_console(STDOUT_FILENO) &&
                !is_of_console(STDERR_FILENO))
                return Blocker{Blocker::Kind::saving, file, "", reader};
        }
    }
    return {};
}

}  // namespace kvmpt
