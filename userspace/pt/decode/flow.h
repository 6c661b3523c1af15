// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "pt/decode/blocks.h"
#include "pt/decode/trace.h"

namespace kvmpt {

// A change in which function runs.
struct Step {
    enum class Kind : u8 {
        call,
        far_call,   // a system call
        interrupt,  // or an exception
        ret,
        far_return,
        jump,  // into another function
        pause,
        resume,  // tracing goes on, here or after a gap
        // Gaps, which last until the next resume.
        overflow,
        lost,
        missing_code,
        mismatch,  // between the trace and the code
    };

    Kind kind{};
    bool starts_function = false;
    u64 time = 0, from = 0, to = 0;
    u64 return_address = 0;
    const Function* function = nullptr;  // at `to`; null at a pause, and at gaps but missing_code
    bool is_indirect = false;            // of a jump

    [[nodiscard]] bool is_gap() const { return kind >= Kind::overflow; }
    [[nodiscard]] bool is_in_code() const { return function && !is_gap(); }
    [[nodiscard]] bool switches_tasks() const {
        return function && function->role == Function::Role::task_switch;
    }
};

// Follows one CPU's control flow, by asking libipt the way at each branch of the code.
class Flow {
public:
    Flow(const Trace& trace, Blocks& blocks, u32 cpu) : trace_(trace), blocks_(blocks), cpu_(cpu) {}

    // Makes sure that no step from `time` on is missed, nor any from a resume at `earliest` or
    // later. User code is taken from process `pid`.
    void approach(u64 earliest, u64 time, u32 pid);
    // Null at the end of the trace. The step stays current until pop().
    const Step* peek() {
        if (!has_step_) has_step_ = advance();
        return has_step_ ? &step_ : nullptr;
    }
    void pop() {
        has_step_ = false;
        passed_ = step_.time;
        if (step_.kind == Step::Kind::resume) resumed_ = passed_;
        if (step_.switches_tasks()) switched_ = passed_;
    }
    // Whether the trace has had no timestamp since the last switch of tasks.
    [[nodiscard]] bool has_just_switched() const { return switched_ == passed_; }

private:
    enum class State : u8 { paused, following, astray, ended };

    void load(SyncPoint start, bool continues);
    bool refill();
    bool advance();
    bool walk();
    bool branch(const Block& block);
    bool wander();
    bool take_event();
    bool arrive(Step::Kind kind, u64 from, u64 to, u64 return_address = 0);
    bool stop(Step::Kind kind, State state);
    bool fail(int error);
    void set_time(u64 tsc);
    int note(int status);

    const Trace& trace_;
    Blocks& blocks_;
    u32 cpu_, pid_ = 0;
    Trace::Piece piece_;
    Owned<pt_query_decoder, pt_qry_free_decoder> decoder_;
    int status_ = 0;
    std::optional<pt_event> event_;  // waits for the flow to reach its address

    State state_ = State::ended;
    bool in_guest_ = false, aborting_ = false, has_step_ = false, jumped_indirectly_ = false;
    u64 ip_ = 0, tsc_ = 0, time_ = 0, passed_ = forever, resumed_ = 0;
    u64 resume_at_ = 0;  // a resume that is still to be reported
    std::optional<u64> switched_;
    u32 blocks_without_packet_ = 0;
    const Function* function_ = nullptr;
    // Mirrors the CPU's stack for return compression, which has 64 entries.
    std::array<u64, 64> returns_{};
    u32 top_ = 0, depth_ = 0;
    u32 depth_before_gap_ = 0;  // it holds if the missing code was a thunk
    Step step_;
};

}  // namespace kvmpt
