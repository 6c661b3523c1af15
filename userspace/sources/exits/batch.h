// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <kvmpt.h>

#include "base/types.h"

namespace kvmpt {

// One message of a KVMPT_CMD_READ dump.
struct Batch {
    u32 cpu = 0;
    u64 sequence = 0, dropped = 0, dropped_exits = 0;
    Bytes slots;  // each a kvmpt_record or a kvmpt_detail

    [[nodiscard]] size_t size() const { return slots.size() / sizeof(kvmpt_record); }

    template <typename Slot>
    [[nodiscard]] Slot at(size_t index) const {
        Slot slot;
        memcpy(&slot, &slots[index * sizeof(slot)], sizeof(slot));
        return slot;
    }
};

// `message` starts with its netlink header, and is 4-byte aligned. Throws if it is malformed.
Batch parse_batch(Bytes message);

}  // namespace kvmpt
