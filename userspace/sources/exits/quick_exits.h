// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <unordered_map>

#include "sources/exits/area.h"
#include "sources/exits/quiet_thread.h"
#include "sources/exits/row_pool.h"

namespace kvmpt {

// Our side of include/kvmpt_counting.h. It gives each thread and reason that the kernel sends
// a counter slot, so that their quick exits are counted there from then on.
class QuickExits {
public:
    QuickExits(const Area& area, const Counting& counting, EventListener& listener, Losses& losses,
               u64 now);

    void set_clock(const perfdata::Clock& clock) { round_.clock = clock; }
    // Takes each record of the rings, with its time and its VM, which is 0 if it is not wanted.
    void take(const kvmpt_record& record, Event event);
    // From now on the probes send what happens to this vCPU's thread, which they have not seen yet.
    void hear(u32 tid) const;
    // A thread may take long to die, and the probes tell only when it first leaves its CPU.
    void note_end(u32 tid);
    // Call it before the rings are read: an exit that has left a log by then is in a ring.
    void scan(u64 now);
    // Call it after the rings are read.
    void pass_on();
    // Those since the last call.
    Rows take_counts();
    void flush_open_exits(u64 now);

    [[nodiscard]] u64 exits() const;
    [[nodiscard]] u64 exits_without_slot() const { return exits_without_slot_; }
    [[nodiscard]] bool is_settling(u64 now) const {
        return now < last_newcomer_ + 100 * millisecond;
    }

private:
    struct Slot {
        u16 index;
        QuietThread thread;
        std::vector<u16> rows;
        bool is_dying = false;
    };

    Slot* assign_slot(const kvmpt_record& exit, const Event& event);
    void prepare_for(const kvmpt_record& record, const Event& event);
    void collect(const Slot& slot);
    void retire_idle_rows(Slot& slot);
    void release(u32 tid);

    const Area& area_;
    Counting counting_;
    QuietThread::Round round_;
    RowPool rows_;
    std::vector<u16> free_;
    std::unordered_map<u32, Slot> slots_;  // by tid
    std::unordered_map<u64, u32> vcpus_;   // each one's thread that has a slot
    std::vector<u32> ended_;               // tids whose slots are still to be released
    // No thread has them any more, but a probe may have been about to count in one.
    std::vector<u16> retired_rows_;
    Rows counts_;
    u64 exits_without_slot_ = 0;
    u64 last_newcomer_;
    u64 other_exits_ = 0;  // sent to us, or of threads that have ended
};

}  // namespace kvmpt
