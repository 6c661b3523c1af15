// SPDX-License-Identifier: GPL-2.0
#include "sources/kernel/waits/disk_verdict.h"

#include <fmt/format.h>

#include "sources/kernel/names.h"
#include "sources/kernel/waits/loads.h"

namespace kvmpt {
namespace {

constexpr u32 deepest_stack = 8;
constexpr u64 least_load = 4UL * PROBE_LOAD_OF_A_REQUEST;
// More than a disk that spins takes for one request.
constexpr u64 longest_healthy_service = 50 * millisecond;

class DiskJudge {
public:
    DiskJudge(const probe_clues& clues, DiskWaiter waiter, const DiskReader& state_of,
              std::span<const probe_load> loads)
        : clues_(clues), waiter_(waiter), state_of_(state_of), loads_(loads) {}

    Blocker judge() {
        const bool is_limited =
            clues_.limited_disk &&
            (clues_.disk ? reaches(clues_.disk, clues_.limited_disk, 0) : !clues_.files);
        if (is_limited && !clues_.is_anothers_limit) return io_limit();
        if (!clues_.disk) return {};
        // Pages are written back under the limit of whoever dirtied their file first.
        const DiskState& disk = state_of_(clues_.disk);
        const Blocker verdict = judge(disk, 0);
        const bool is_idle = disk.watched && verdict.kind == Blocker::Kind::none;
        return is_limited && is_idle && waiter_.waits_for_pages ? io_limit() : verdict;
    }

private:
    bool reaches(u32 disk, u32 wanted, u32 depth) {
        const auto goes_on = [&](u32 member) { return reaches(member, wanted, depth + 1); };
        return disk == wanted ||
               (depth < deepest_stack && std::ranges::any_of(state_of_(disk).members, goes_on));
    }

    Blocker io_limit() {
        const char direction = clues_.limits_writes ? 'w' : 'r';
        const auto [bytes, requests] = clues_.limit.limits;
        std::string setting;
        if (bytes != UINT64_MAX) setting += fmt::format("{}bps={} ", direction, bytes);
        if (requests != UINT32_MAX) setting += fmt::format("{}iops={} ", direction, requests);
        return {Blocker::Kind::io_limit, path_of(clues_.limit),
                setting + "on " + state_of_(clues_.limited_disk).name};
    }

    Blocker at(Blocker::Kind kind, const DiskState& disk) {
        return {kind, disk.name, disk.number == clues_.disk ? "" : state_of_(clues_.disk).name};
    }

    // A write to an origin waits until each snapshot of it has a copy of the old data.
    std::optional<std::pair<u64, Blocker>> slowest_snapshot(const DiskState& origin) {
        std::optional<std::pair<u64, Blocker>> slowest;
        if (origin.target != "snapshot-origin" || clues_.direction == PROBE_READS) return {};
        for (const u32 real : origin.members) {
            for (const u32 holder : disks_on_top_of(real)) {
                const DiskState& snapshot = state_of_(holder);
                for (const u32 member : snapshot.members) {
                    const DiskState& copies = state_of_(member);
                    if (member == real || !(copies.in_flight || copies.completions)) continue;
                    if (slowest && slowest->first >= copies.delay()) continue;
                    slowest = {copies.delay(),
                               {Blocker::Kind::snapshot_copy, snapshot.name, copies.name}};
                }
            }
        }
        return slowest;
    }

    // Each request is quick once the disk has it, but there is a queue before that.
    [[nodiscard]] bool is_saturated(const DiskState& disk) const {
        if (!disk.room || !disk.completions || 3 * disk.service > disk.watched) return false;
        const bool has_queue = disk.latency > 2 * disk.service + millisecond;
        const bool waits_its_turn =
            disk.number == clues_.disk &&
            (waiter_.waits_for_room ||
             (waiter_.is_kernels && disk.service < longest_healthy_service));
        return has_queue || waits_its_turn || 4 * disk.in_flight >= 3 * disk.room;
    }

    Blocker judge(const DiskState& disk, u32 depth) {
        if (disk.is_suspended) return at(Blocker::Kind::suspended_disk, disk);
        if (disk.is_out_of_space && clues_.direction != PROBE_READS && !disk.members.empty())
            return at(Blocker::Kind::full_thin_pool, state_of_(disk.members.front()));

        std::pair<u64, Blocker> worst;
        for (const u32 number : depth < deepest_stack ? disk.members : std::vector<u32>()) {
            const DiskState& member = state_of_(number);
            Blocker below = judge(member, depth + 1);
            const bool holds_all = below.kind == Blocker::Kind::suspended_disk ||
                                   below.kind == Blocker::Kind::full_thin_pool;
            if (holds_all) return below;
            // A queue before the member, or before its tags, counts in the disk on top alone.
            const bool is_enough = 3 * member.delay() >= disk.delay() || is_saturated(member) ||
                                   below.kind != Blocker::Kind::disk;
            if (below.kind != Blocker::Kind::none && is_enough && member.delay() >= worst.first)
                worst = {member.delay(), std::move(below)};
        }
        const auto snapshot = slowest_snapshot(disk);
        if (!disk.watched) return {};
        if (snapshot && snapshot->first >= worst.first) return snapshot->second;
        if (worst.second.kind != Blocker::Kind::none) return worst.second;
        // Those who wait for room are not in flight, so a short queue is empty between two of them.
        const bool has_waiters = waiter_.waits_for_room && disk.number == clues_.disk;
        if (!disk.in_flight && !has_waiters) return {};

        Blocker queue = at(Blocker::Kind::disk_queue, disk);
        if (is_saturated(disk))
            queue.actor =
                heaviest_load(loads_, disk.number, PROBE_DISK_LOAD_SHIFT, clues_.pid, least_load);
        const bool is_anothers = !queue.actor.name.empty() && queue.actor.pid != clues_.pid;
        if (is_anothers) return queue;
        // A quick disk that others keep busy is not why a sleep has lasted.
        const u64 slept =
            clues_.stuck_since ? clues_.time - std::min(clues_.time, clues_.stuck_since) : 0;
        const bool explains_sleep =
            4 * disk.delay() >= std::min<u64>(slept, disk.watched) || is_saturated(disk);
        return explains_sleep ? at(Blocker::Kind::disk, disk) : Blocker();
    }

    const probe_clues& clues_;
    DiskWaiter waiter_;
    const DiskReader& state_of_;
    std::span<const probe_load> loads_;
};

}  // namespace

Blocker judge_disk(const probe_clues& clues, DiskWaiter waiter, const DiskReader& state_of,
                   std::span<const probe_load> loads) {
    return DiskJudge(clues, waiter, state_of, loads).judge();
}

}  // namespace kvmpt
