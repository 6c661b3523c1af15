// SPDX-License-Identifier: GPL-2.0
#include "sources/io/qemu/drives.h"

#include <sys/socket.h>

#include <map>
#include <regex>

#include "sources/io/qemu/devices.h"

namespace kvmpt::qemu {
namespace {

constexpr size_t most_drives = 1024, most_nodes = 256;
// More than any disk's device has before its drive.
constexpr size_t unit_size = 1 * kib;

// Of BlockBackend.
constexpr u64 root_offset = 16, link_offset = 40, throttle_offset = 72, backend_size = 320;
// Of BdrvChild.
constexpr u64 role_name_offset = 8, holder_offset = 32, next_offset = 64;
// Of BlockDriverState. Its children come after four paths.
constexpr u64 driver_offset = 16, state_offset = 24, filename_offset = 49;
constexpr u64 children_from = 16 * kib, children_within = 1 * kib;

// A throttle whose timer is overdue waits for its thread, and is not to blame.
constexpr u64 latest_timer = 100 * millisecond;

std::vector<u64> children_of(const Heap& heap, u64 node) {
    const std::vector<u64> words = heap.words(node + children_from, children_within);
    const auto is_child = [&](u64 word) {
        return is_pointer(word) && heap.word(word + holder_offset) == node;
    };
    // The list's first item points back to its head.
    for (size_t i = 0; i < words.size(); ++i) {
        const u64 head = node + children_from + i * sizeof(u64);
        if (!is_child(words[i]) || heap.word(words[i] + next_offset + sizeof(u64)) != head)
            continue;
        std::vector<u64> children;
        for (u64 child = words[i]; is_child(child) && children.size() < most_nodes;
             child = heap.word(child + next_offset))
            children.push_back(child);
        return children;
    }
    return {};
}

// Each is a BdrvTrackedRequest, on a list whose first item points back to its head.
bool has_tracked_requests(const Heap& heap, u64 node) {
    constexpr u64 back_link_offset = 56;
    const std::vector<u64> words = heap.words(node + children_from, children_within);
    for (size_t i = 0; i < words.size(); ++i)
        if (is_pointer(words[i]) && heap.word(words[i]) == node &&
            heap.word(words[i] + back_link_offset) == node + children_from + i * sizeof(u64))
            return true;
    return false;
}

// A QIOChannelSocket has its descriptor, and then its own address.
std::optional<u32> socket_of(const Heap& heap, u64 channel) {
    constexpr u64 first_offset = 80, last_offset = 128;
    if (type_of(heap, channel) != "qio-channel-socket") return {};
    for (u64 field = channel + first_offset; field <= channel + last_offset; field += sizeof(u64)) {
        const u16 family = heap.number(field + sizeof(u64));
        const u64 fd = heap.word(field);
        if (fd > 2 && fd < mib && (family == AF_UNIX || family == AF_INET || family == AF_INET6))
            return fd;
    }
    return {};
}

// The count follows a queue, which points at itself unless more requests wait than fit.
bool has_nbd_requests(const Heap& heap, u64 state) {
    constexpr size_t before_requests = 320;
    const std::vector<u64> words = heap.words(state, before_requests);
    for (size_t i = 0; i + 2 < words.size(); ++i)
        if (words[i + 1] == state + i * sizeof(u64)) return u32(words[i + 2]);
    return true;
}

// Of a ThrottleGroupMember. Its timers' argument is itself, and its counts of requests follow that.
bool holds_requests(const Heap& heap, u64 throttle, u64 now) {
    constexpr size_t throttle_size = 176, timers_before = 5;
    const std::vector<u64> words = heap.words(throttle, throttle_size);
    const size_t self = std::ranges::find(words, throttle) - words.begin();
    if (self < timers_before || self + 1 >= words.size() || !words[self + 1]) return false;
    // A timer begins with its time, which is -1 unless it is set.
    const auto is_overdue = [&](u64 timer) { return heap.word(timer) < now - latest_timer; };
    return std::ranges::none_of(std::span(words).subspan(self - timers_before, 2), is_overdue);
}

struct Walk {
    const Heap& heap;
    u64 now;
    Drive& drive;
    size_t nodes = 0;
};

void add_node(Walk& walk, u64 node, bool is_copy) {
    if (++walk.nodes > most_nodes) return;
    const Heap& heap = walk.heap;
    std::vector<Leaf>& into = walk.drive.leaves;
    const std::string driver = name_at(heap, heap.word(heap.word(node + driver_offset)));
    const u64 state = heap.word(node + state_offset);
    if (driver == "file" || driver == "host_device" || driver == "host_cdrom")
        return into.push_back({.fd = heap.number(state),
                               .is_copy = is_copy,
                               .has_requests = has_tracked_requests(heap, node)});

    if (driver == "throttle") walk.drive.is_throttled |= holds_requests(heap, state, walk.now);
    std::multimap<std::string, u64, std::greater<>> children;  // so "file" is before "backing"
    for (const u64 child : children_of(heap, node))
        children.emplace(heap.text(heap.word(child + role_name_offset)), heap.word(child));
    for (const auto& [role, child] : children) add_node(walk, child, is_copy || role == "target");
    if (!children.empty() || driver.empty() || driver.starts_with("null")) return;
    into.push_back({server_name(driver, heap.text(node + filename_offset)),
                    driver == "nbd" ? socket_of(heap, heap.word(state)) : std::nullopt, is_copy,
                    driver != "nbd" || has_nbd_requests(heap, state)});
}

// Its head points back to its last item, which has no next one.
u64 head_of_list(const Heap& heap, u64 backend) {
    u64 link = backend + link_offset;
    for (size_t steps = 0; steps < most_drives && is_pointer(link); ++steps) {
        const u64 previous = heap.word(link + sizeof(u64));
        if (!heap.word(previous)) return link;
        link = previous;
    }
    return 0;
}

bool is_backend(const Heap& heap, u64 address) {
    return is_pointer(address) &&
           heap.word(heap.word(address + root_offset) + holder_offset) == address;
}

}  // namespace

std::string server_name(const std::string& driver, const std::string& filename) {
    static const std::regex nbd(R"((nbd(\+unix)?://[^@]*))"), rbd(R"((rbd:[^:]*).*)"),
        rbd_in_json(R"re(json:(?=.*"pool": "([^"]*)")(?=.*"image": "([^"]*)").*)re");
    std::smatch parts;
    if (std::regex_match(filename, parts, driver == "rbd" ? rbd : nbd)) return parts[1];
    if (driver == "rbd" && std::regex_match(filename, parts, rbd_in_json))
        return parts.format("rbd:$1/$2");
    return driver;
}

std::optional<Drives> Drives::find(const Heap& heap, u64 device) {
    for (const u64 backend : heap.words(device, unit_size)) {
        if (!is_backend(heap, backend)) continue;
        const std::vector<u64> words = heap.words(backend, backend_size);
        const auto found = std::ranges::find(words, device);
        const u64 head = head_of_list(heap, backend);
        if (found != words.end() && head)
            return Drives(head, (found - words.begin()) * sizeof(u64));
    }
    return {};
}

std::optional<std::vector<Drive>> Drives::read(const Heap& heap, u64 now) const {
    std::vector<Drive> drives;
    u64 link = list_;
    for (size_t steps = 0; const u64 backend = heap.word(link); ++steps) {
        const u64 previous = std::exchange(link, backend + link_offset);
        if (steps == most_drives || heap.word(link + sizeof(u64)) != previous) return {};
        const u64 device = heap.word(backend + device_offset_);
        const u64 root = heap.word(backend + root_offset);
        if (!device || !root) continue;
        Drive drive{device, name_at(heap, heap.word(backend)),
                    holds_requests(heap, backend + throttle_offset, now)};
        Walk walk{heap, now, drive};
        add_node(walk, heap.word(root), false);
        std::ranges::stable_partition(drive.leaves, std::not_fn(&Leaf::is_copy));
        // Had it been freed meanwhile, the names could be anything, such as a guest's data.
        if (!is_backend(heap, backend)) return {};
        drives.push_back(std::move(drive));
    }
    if (heap.word(list_ + sizeof(u64)) != link) return {};
    return drives;
}

}  // namespace kvmpt::qemu
