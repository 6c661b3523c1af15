// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <vector>

#include "pt/decode/call_nodes.h"
#include "pt/decode/flow.h"

namespace kvmpt {

inline bool is_scheduler(const Function* function) {
    return function && function->role == Function::Role::scheduler;
}

// Builds an exit's call tree from its steps. It starts deep in the stack, and learns the callers
// as they are returned to.
class TreeBuilder {
public:
    // Calls that last `shortest_slice` or longer are also listed in `slices`.
    TreeBuilder(u64 now, u64 shortest_slice, std::vector<Slice>& slices,
                const AbsenceNamer& name_absence);

    // Gives the time since the last call to what is running, unless the guest was idle.
    void spend(u64 now, Phase phase);
    // Lets time pass that belongs to nothing.
    void skip(u64 now) { now_ = std::max(now_, now); }
    void apply(const Step& step);
    // From now until the next resume, the time belongs to this instead of any code.
    void begin_absence(const Absence& absence);
    Call finish();

private:
    struct Frame {
        enum class Entry : u8 {
            call,
            far_call,
            jump,
            through_thunk,
            signal,      // a handler; the frame that it interrupted stays below it
            signal_end,  // what a handler returns to
            unseen,      // it was called before the trace shows
            adrift,      // the same after a gap, so the frames below may have ended
            switched,    // the same on another stack, such as a coroutine's
            absence,
        };

        u32 node = 0;
        Entry entry{};
        u64 return_address = 0, since = 0;
        bool may_have_ended = false;  // in a gap

        [[nodiscard]] bool is_unseen() const {
            return entry == Entry::unseen || entry == Entry::adrift || entry == Entry::switched;
        }
    };
    using Entry = Frame::Entry;

    void push(const Step& step, Entry entry);
    void push_unseen(const Step& step, Entry entry);
    void moor(u32 node);
    void pop_to(size_t size);
    void return_to(size_t size);
    void jump(const Step& step);
    void leap(const Step& step);
    void leave(const Step& step);
    bool leave_far(const Step& step);
    void enter_handler(const Step& step);
    void resume(const Step& step);
    void reach_unseen_caller(const Step& step);

    // Each of these gives the size that the stack has with the frame on top, or 0.
    [[nodiscard]] size_t find(const Function* function, size_t below) const;
    [[nodiscard]] size_t find_caller(const Step& step) const;
    [[nodiscard]] size_t find_open_far_call() const;
    // The frame that made the tail calls at the top of the first `size`.
    [[nodiscard]] size_t find_returning(size_t size) const;
    [[nodiscard]] const Function* function_of(const Frame& frame) const {
        return nodes_[frame.node].function;
    }

    CallNodes nodes_;
    std::vector<Frame> stack_;
    const Function* running_ = nullptr;  // thunks included
    bool is_paused_ = false, is_after_gap_ = false, has_had_gap_ = false;
    u64 now_, shortest_slice_;
    std::vector<Slice>& slices_;
};

}  // namespace kvmpt
