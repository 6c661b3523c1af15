// SPDX-License-Identifier: GPL-2.0
#include "sources/perf_ring.h"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/units.h"

namespace kvmpt {

Fd open_event(perf_event_attr attr, int tid, int cpu, int leader) {
    attr.size = perfdata::attr_size;
    attr.sample_type |= perfdata::origin_fields;
    attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED;
    attr.disabled = 1;
    return Fd(int(syscall(SYS_perf_event_open, &attr, tid, cpu, leader, PERF_FLAG_FD_CLOEXEC)));
}

void control_event(const Fd& event, unsigned long request, long argument) {
    check(ioctl(event.get(), request, argument), "control a perf event");
}

bool is_counting(const Fd& event) {
    std::array<u64, 2> before{}, after{};
    return read(event.get(), &before, sizeof(before)) > 0 &&
           read(event.get(), &after, sizeof(after)) > 0 && before != after;
}

Mapping map_event(const Fd& event, u64 size, int protection, u64 offset) {
    Mapping mapping(event.get(), size, protection, offset);
    if (mapping) return mapping;
    throw Error("cannot map a perf buffer of {}: {}\n{}", format_size(size), strerror(errno),
                errno == EPERM
                    ? "The memlock limit is too low. Run kvmpt with sudo, or lower --aux-size."
                    : "Free some memory, or lower --aux-size.");
}

PerfRing::PerfRing(const Fd& event, u64 size, bool has_origins)
    : mapping_(map_event(event, page_size + size, PROT_READ | PROT_WRITE)),
      has_origins_(has_origins) {}

std::optional<perfdata::Clock> PerfRing::clock() const {
    const volatile perf_event_mmap_page& shared = page();
    while (true) {
        const u32 version = shared.lock;
        const perfdata::Clock clock{shared.time_shift, shared.time_mult, shared.time_zero};
        const bool is_valid = shared.cap_user_time_zero;
        if (version % 2 == 0 && version == shared.lock)
            return is_valid ? std::optional(clock) : std::nullopt;
    }
}

bool PerfRing::is_full() const {
    constexpr u64 room_for_a_record = 256;
    return std::atomic_ref(page().data_head).load() - page().data_tail + room_for_a_record >
           page().data_size;
}

Bytes PerfRing::bytes_at(u64 position, u64 size) {
    const auto parts = ring_parts(mapping_.bytes().subspan(page_size), position, size);
    return parts.second.empty() ? parts.first : Bytes(joined_ = joined(parts));
}

}  // namespace kvmpt
