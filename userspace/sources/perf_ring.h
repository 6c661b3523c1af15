// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <atomic>

#include "base/files.h"
#include "perfdata/records.h"

namespace kvmpt {

// Is false, with errno set, on failure. A `tid` of -1 means every task.
Fd open_event(perf_event_attr attr, int tid, int cpu, int leader = -1);
void control_event(const Fd& event, unsigned long request, long argument = 0);
// Whether a CPU's event is enabled, as its clock shows. This interrupts that CPU twice.
bool is_counting(const Fd& event);
// Throws an error with the remedy for the memlock limit.
Mapping map_event(const Fd& event, u64 size, int protection, u64 offset = 0);

// The ring through which the kernel sends an event's records to userspace.
class PerfRing {
public:
    // `has_origins` is the event's sample_id_all.
    PerfRing(const Fd& event, u64 size, bool has_origins);

    [[nodiscard]] perf_event_mmap_page& page() const {
        return *reinterpret_cast<perf_event_mmap_page*>(mapping_.bytes().data());
    }
    [[nodiscard]] std::optional<perfdata::Clock> clock() const;
    // If so, records may have been lost that no LOST record has told of yet.
    [[nodiscard]] bool is_full() const;

    // Calls take(record, origin). The record's body ends before its origin.
    void drain(auto&& take) {
        const u64 head = std::atomic_ref(page().data_head).load(std::memory_order_acquire);
        u64 tail = page().data_tail;
        if (tail == head) return;
        while (tail < head) {
            const auto header =
                Parser(bytes_at(tail, sizeof(perf_event_header))).get<perf_event_header>();
            Parser in(bytes_at(tail + sizeof(header), header.size - sizeof(header)));
            const size_t origin_size = has_origins_ ? sizeof(perfdata::Origin) : 0;
            const perfdata::Record record{header.type, header.misc,
                                          in.take(in.rest().size() - origin_size)};
            take(record, has_origins_ ? in.get<perfdata::Origin>() : perfdata::Origin{});
            tail += header.size;
        }
        std::atomic_ref(page().data_tail).store(tail, std::memory_order_release);
    }

private:
    Bytes bytes_at(u64 position, u64 size);

    Mapping mapping_;
    bool has_origins_;
    std::vector<u8> joined_;
};

// The `size` bytes of a ring from `position` on. The second part is empty unless they wrap.
inline std::pair<Bytes, Bytes> ring_parts(Bytes ring, u64 position, u64 size) {
    const u64 start = position & (ring.size() - 1), first = std::min(size, ring.size() - start);
    return {ring.subspan(start, first), ring.first(size - first)};
}

inline std::vector<u8> joined(const std::pair<Bytes, Bytes>& parts) {
    std::vector<u8> bytes(parts.first.begin(), parts.first.end());
    bytes.insert(bytes.end(), parts.second.begin(), parts.second.end());
    return bytes;
}

}  // namespace kvmpt
