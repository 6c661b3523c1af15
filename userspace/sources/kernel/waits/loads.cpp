// SPDX-License-Identifier: GPL-2.0
#include "sources/kernel/waits/loads.h"

#include <map>

#include "base/units.h"
#include "sources/kernel/names.h"

namespace kvmpt {

Actor heaviest_load(std::span<const probe_load> loads, u64 of, u32 shift, u32 waiter, u64 least) {
    const u64 now = monotonic_now() >> shift;
    std::map<Actor, u64> by_process, by_name;
    u64 all = 0;
    for (const probe_load& load : loads) {
        const u64 halvings = now - std::min<u64>(now, load.time >> shift);
        if (load.of != of || halvings >= 64) continue;
        const u64 amount = load.amount >> halvings;
        all += amount;
        if (!load.who.pid) continue;
        by_process[{load.who.pid, text_in(load.who.name)}] += amount;
        if (load.who.pid != waiter) by_name[{0, text_in(load.who.name)}] += amount;
    }
    for (const auto* amounts : {&by_process, &by_name})
        for (const auto& [actor, amount] : *amounts)
            if (amount >= least && 3 * amount >= 2 * all) return actor;
    return {};
}

}  // namespace kvmpt
