// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "pt/pt_events.h"

namespace kvmpt {

// A CPU's buffer from which all trace is saved.
class StreamingBuffer : public PtEvents {
public:
    // In the order of how much they may interrupt the CPU.
    enum class Effort : u8 {
        routine,  // passes on trace if there is a worthwhile amount
        check,    // passes on all that the driver has published, and sees that tracing goes on
        flush,    // makes the driver publish the rest too
    };

    using PtEvents::PtEvents;

    // With any effort, restarts a buffer that was full.
    void drain(Effort effort);

private:
    void look_for_cut();
    [[nodiscard]] u64 last_psb_before(u64 cut) const;
    bool was_disabled();
    void pass_on(Bytes first, Bytes rest);
    void release_up_to(u64 position);
    void report_gap();

    bool after_gap_ = true, may_be_disabled_ = false;
    u64 tail_ = 0;       // how far the ring has been read
    u64 cut_ = forever;  // where in the ring the trace broke off
    u64 head_at_last_check_ = 0;
};

}  // namespace kvmpt
