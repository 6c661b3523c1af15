// SPDX-License-Identifier: GPL-2.0
#include "sources/exits/area.h"

#include <sys/mman.h>

#include "base/error.h"

namespace kvmpt {

Mapping map_shared(int fd, u64 size, u64 offset) {
    Mapping mapping(fd, size, PROT_READ | PROT_WRITE, offset);
    check(mapping ? 0 : -1, "map the memory of the records");
    return mapping;
}

Area::Area(const kvmpt_settings& settings, u32 cpus, Mapping tables, Mapping rings)
    : settings_(settings),
      tables_(std::move(tables)),
      rings_(std::move(rings)),
      reported_drops_(cpus) {}

void Area::read(const std::function<void(const Batch&)>& take) {
    // Its events still fit the CPU's cache when they are written, and the ring gets room early.
    constexpr u64 longest_batch = 2048;
    const u64 slots = settings_.ring_slots;
    for (u32 number = 0; number < cpus(); ++number) {
        kvmpt_cpu& shared = cpu(number);
        const u64 head = load(shared.head), dropped = load(shared.dropped);
        while (shared.tail < head || dropped != reported_drops_[number]) {
            const u64 tail = shared.tail, first = tail % slots;
            const u64 count = std::min({head - tail, slots - first, longest_batch});
            take({number, tail, dropped, load(shared.dropped_exits),
                  rings_.bytes().subspan((number * slots + first) * sizeof(kvmpt_record),
                                         count * sizeof(kvmpt_record))});
            reported_drops_[number] = dropped;
            store(shared.tail, tail + count);
        }
    }
}

}  // namespace kvmpt
