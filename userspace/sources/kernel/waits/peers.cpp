// SPDX-License-Identifier: GPL-2.0
#include "sources/kernel/waits/peers.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include "base/units.h"
#include "sources/bpf_tools.h"
#include "sources/ends.h"
#include "sources/kernel/names.h"

namespace kvmpt {
namespace {

// Listing every file of a crowded host takes some tens of milliseconds.
constexpr u64 life_of_a_list = 1 * second;
// libvirt can have a compressor before the helper that writes the file.
constexpr u32 longest_pipeline = 2;
constexpr std::string_view libvirts_writer = "libvirt_iohelpe";

bool is_pipe_writer(const probe_end& end) { return end.kind == PROBE_PIPE && !end.reads; }

std::string text_of(const probe_address& address) {
    const auto ip = std::bit_cast<in6_addr>(address.ip);
    const bool is_version_4 = IN6_IS_ADDR_V4MAPPED(&ip);
    std::array<char, INET6_ADDRSTRLEN> text{};
    inet_ntop(is_version_4 ? AF_INET : AF_INET6, &ip.s6_addr[is_version_4 ? 12 : 0], text.data(),
              text.size());
    return fmt::format(fmt::runtime(is_version_4 ? "{}:{}" : "[{}]:{}"), text.data(), address.port);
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

Blocker Peers::with_holder(Blocker blocker, u32 pid, i64 fd, const probe_end& own) {
    refresh_for({pid, fd, own.object + own.local.port});
    const probe_end other = other_end_among(ends_, own, pid);
    if (!other.kind) return blocker;
    blocker.actor = {other.holder.pid, text_in(other.holder.name)};
    // Nothing tells which of the waiter's own threads it is.
    if (other.holder.pid == pid) return blocker;
    blocker.holder = blocker.holder_pid = other.holder.pid;
    blocker.holder_has_siblings = other.threads > 1;
    return blocker;
}

Blocker Peers::blocker_of(const probe_clues& clues) {
    using enum Blocker::Kind;
    probe_end own = clues.end;
    // A pipe may be open both ways.
    if (clues.direction) own.reads = clues.direction == PROBE_READS;
    const auto held = [&](const Blocker& blocker) {
        return with_holder(blocker, clues.pid, clues.fd, own);
    };
    if (own.kind == PROBE_PIPE) return held({pipe});
    if (own.kind == PROBE_UNIX && own.object) return held({unix_socket, path_of_socket(clues)});
    // Without a file system, it is the daemon that waits for work.
    if (own.kind == PROBE_FUSE && clues.files) return held({fuse, mount_of(clues.files)});
    if (own.kind != PROBE_TCP || !own.remote.port) return {};
    constexpr std::array deliveries{tcp_acknowledged, tcp_unacknowledged, tcp_no_room,
                                    tcp_connecting};
    return held({tcp, text_of(own.remote), deliveries.at(clues.delivery)});
}

Blocker Peers::server_of_faults(u32 pid) {
    if (!pid) return {Blocker::Kind::userfault};
    return with_holder({Blocker::Kind::userfault}, pid, -1, {.object = pid, .kind = PROBE_UFFD});
}

// The reader of a VMM's console is older than the VMM, or takes or shares its output.
std::optional<Blocker> Peers::saver_behind(const probe_end& pipe, const probe_end& vmm,
                                           u32 stages) const {
    const auto is_console = [&](const std::string& file) {
        return file == path_of_file(vmm.holder.pid, STDOUT_FILENO) ||
               file == path_of_file(vmm.holder.pid, STDERR_FILENO);
    };
    for (const probe_end& end : ends_) {
        if (end.object != pipe.object || end.writes || end.born <= vmm.born) continue;
        const Actor reader{end.holder.pid, text_in(end.holder.name)};
        const std::string input = path_of_file(reader.pid, STDIN_FILENO);
        const std::string output = path_of_file(reader.pid, STDOUT_FILENO);
        // It may have finished since it was listed.
        if (output.empty() && reader.name == libvirts_writer)
            return Blocker{Blocker::Kind::saving, "", "", reader};
        if (!input.starts_with("pipe:") || is_console(input) || is_console(output)) continue;
        if (output.starts_with('/') && !output.starts_with("/dev/"))
            return Blocker{Blocker::Kind::saving, output, "", reader};
        for (const probe_end& next : ends_) {
            if (stages == 1 || next.holder.pid != reader.pid || !is_pipe_writer(next)) continue;
            if (auto saver = saver_behind(next, vmm, stages - 1)) return saver;
        }
    }
    return {};
}

// The VMM's own files are quickly listed, and a new pipe among them calls for a new list of all.
std::optional<Blocker> Peers::saver_of(u32 pid) {
    for (const probe_end& own : read_items<probe_end>(iterate_over(pid, list_ends_))) {
        if (!is_pipe_writer(own)) continue;
        refresh_for({pid, -1, own.object});
        if (auto saver = saver_behind(own, own, longest_pipeline)) return saver;
    }
    return {};
}

}  // namespace kvmpt
