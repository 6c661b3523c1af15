// SPDX-License-Identifier: GPL-2.0
// Walks the code as the packets direct.
#include "pt/decode/flow.h"

namespace kvmpt {
namespace {

// This many blocks with no need for the trace are a loop that the trace never took.
constexpr u32 most_blocks_without_packet = 100'000;

}  // namespace

void Flow::approach(u64 earliest, u64 time, u32 pid) {
    pid_ = pid;
    const u64 tsc = trace_.clock().to_tsc(earliest);
    const bool is_ahead = decoder_ && passed_ < time && resumed_ < earliest;
    if (is_ahead && (!piece_.next || tsc < piece_.next->tsc)) return;
    const auto start = trace_.seek(cpu_, tsc);
    // Walking on into the next piece is cheaper than starting there.
    if (!start || (is_ahead && start->position <= piece_.next->position)) return;
    has_step_ = false;
    tsc_ = time_ = passed_ = resumed_ = 0;
    switched_.reset();
    load(*start, false);
}

void Flow::load(SyncPoint start, bool continues) {
    trace_.read_piece(cpu_, start, piece_);
    const pt_config config = trace_.config(piece_.bytes);
    decoder_.reset(pt_qry_alloc_decoder(&config));
    if (!decoder_) throw std::bad_alloc();
    u64 ip = 0;
    status_ = pt_qry_sync_set(decoder_.get(), &ip, 0);
    event_.reset();
    if (continues && state_ != State::astray) return;
    set_time(start.tsc);
    state_ = State::paused;
    in_guest_ = false;
    depth_ = 0;
    resume_at_ = status_ < 0 || (status_ & pts_ip_suppressed) ? 0 : ip;
}

void Flow::set_time(u64 tsc) {
    tsc = widen_tsc(tsc, piece_.start.tsc);
    // Estimates from CYC can run ahead of the next MTC.
    if (tsc <= tsc_) return;
    tsc_ = tsc;
    time_ = trace_.clock().to_time(tsc);
}

int Flow::note(int status) {
    if (status >= 0) {
        status_ = status;
        blocks_without_packet_ = 0;
    }
    return status;
}

bool Flow::stop(Step::Kind kind, State state) {
    state_ = state;
    depth_before_gap_ = kind == Step::Kind::missing_code && is_kernel_address(ip_) ? depth_ : 0;
    if (kind != Step::Kind::pause) depth_ = 0;
    step_ = {.kind = kind, .time = time_, .from = ip_};
    return true;
}

bool Flow::arrive(Step::Kind kind, u64 from, u64 to, u64 return_address) {
    if (u64 tsc = 0; !event_ && pt_qry_time(decoder_.get(), &tsc, nullptr, nullptr) >= 0)
        set_time(tsc);
    ip_ = to;
    const Block& block = blocks_.at(to, pid_, time_);
    if (kind == Step::Kind::resume && block.end == Block::End::missing && state_ == State::astray)
        return false;
    if (const u32 depth = std::exchange(depth_before_gap_, 0); depth && block.starts_function)
        depth_ = depth;
    state_ = State::following;
    function_ = block.function;
    step_ = {.kind = kind,
             .starts_function = block.starts_function,
             .time = time_,
             .from = from,
             .to = to,
             .return_address = return_address,
             .function = function_,
             .is_indirect = std::exchange(jumped_indirectly_, false)};
    return true;
}

// A query that the trace has no answer to means that the code is not what ran.
bool Flow::fail(int error) {
    if (error != -pte_bad_query) status_ = error;
    return error != -pte_eos && stop(Step::Kind::mismatch, State::astray);
}

// Moves to the next piece, or after broken packets to the next PSB. Returns whether that makes a
// step.
bool Flow::refill() {
    const bool is_broken = status_ < 0 && status_ != -pte_eos,
               continues = !piece_.gap_follows && !is_broken;
    if (!continues) stop(is_broken ? Step::Kind::mismatch : Step::Kind::lost, State::ended);
    std::optional<SyncPoint> next = piece_.next;
    if (u64 offset = 0; is_broken && pt_qry_get_offset(decoder_.get(), &offset) >= 0)
        next = trace_.sync_after(cpu_, piece_.start.position + std::max<u64>(offset, 1));
    if (next) load(*next, continues);
    return !continues;
}

// Acts on the waiting event, and returns whether that makes a step.
bool Flow::take_event() {
    const pt_event event = *event_;
    const bool was_following = state_ == State::following;
    if (event.type == ptev_async_branch) depth_before_gap_ = 0;
    bool stepped = false;
    if (event.has_tsc) set_time(event.tsc);
    switch (event.type) {
        case ptev_enabled: resume_at_ = event.variant.enabled.ip; break;
        case ptev_disabled:
        case ptev_async_disabled: stepped = stop(Step::Kind::pause, State::paused); break;
        case ptev_overflow:
            stepped = stop(Step::Kind::overflow, State::paused);
            resume_at_ = event.ip_suppressed ? 0 : event.variant.overflow.ip;
            break;
        case ptev_async_branch: {
            const auto [from, to] = event.variant.async_branch;
            if (!was_following || in_guest_)
                resume_at_ = to;
            else
                stepped = arrive(
                    std::exchange(aborting_, false) ? Step::Kind::jump : Step::Kind::interrupt,
                    from, to, from);
            break;
        }
        case ptev_paging:
        case ptev_async_paging:
            in_guest_ = event.type == ptev_paging ? event.variant.paging.non_root
                                                  : event.variant.async_paging.non_root;
            if (in_guest_ && was_following) {
                stepped = stop(Step::Kind::pause, State::astray);
                depth_ = 0;
            }
            break;
        case ptev_tsx: aborting_ = event.variant.tsx.aborted; break;
        default: break;
    }
    event_.reset();
    return stepped;
}

bool Flow::branch(const Block& block) {
    using enum Block::End;
    const u64 from = block.last(), next = block.next();
    u64 to = block.target;
    int taken = 0;
    if (block.end == ret && note(pt_qry_cond_branch(decoder_.get(), &taken)) >= 0) {
        if (!taken || !depth_) return fail(-pte_bad_query);
        to = returns_[top_ % returns_.size()];
    } else if (block.has_target_in_trace()) {
        if (const int status = note(pt_qry_indirect_branch(decoder_.get(), &to)); status < 0)
            return fail(status);
    }
    if (block.end == ret && depth_) {
        --top_;
        --depth_;
    }
    if (block.end == indirect_call || (block.end == call && to != next)) {
        returns_[++top_ % returns_.size()] = next;
        depth_ = std::min<u32>(depth_ + 1, returns_.size());
    }
    if (block.end == indirect_jump) {
        ip_ = to;
        jumped_indirectly_ = true;
        return false;
    }
    const auto kind = block.end == ret          ? Step::Kind::ret
                      : block.end == far_call   ? Step::Kind::far_call
                      : block.end == far_return ? Step::Kind::far_return
                                                : Step::Kind::call;
    return arrive(kind, from, to, next);
}

// Goes through one block.
bool Flow::walk() {
    using enum Block::End;
    const Block& block = blocks_.at(ip_, pid_, time_);
    if (block.function != function_) return arrive(Step::Kind::jump, 0, ip_);
    jumped_indirectly_ = false;
    if (block.end == missing) {
        stop(Step::Kind::missing_code, State::astray);
        step_.function = block.function;
        return true;
    }
    if (++blocks_without_packet_ > most_blocks_without_packet) {
        blocks_without_packet_ = 0;
        return fail(-pte_bad_query);
    }
    if (event_) {
        const bool needs_trace = block.end == conditional || block.has_target_in_trace();
        const u64 at = event_->type == ptev_async_branch ? event_->variant.async_branch.from
                                                         : event_->variant.async_disabled.at;
        if (event_->type == ptev_disabled ? needs_trace : block.holds(at)) return take_event();
        if (needs_trace) return fail(-pte_bad_query);
    }
    if (block.end == conditional) {
        int taken = 0;
        if (const int status = note(pt_qry_cond_branch(decoder_.get(), &taken)); status < 0)
            return fail(status);
        ip_ = taken ? block.target : block.next();
    } else if (block.end == jump || block.end == none) {
        ip_ = block.end == jump ? block.target : block.next();
    } else {
        return branch(block);
    }
    return false;
}

// With no code to follow, skips trace up to the next packet that gives an address.
bool Flow::wander() {
    int taken = 0;
    int status = note(pt_qry_cond_branch(decoder_.get(), &taken));
    if (status >= 0) depth_before_gap_ = 0;
    if (status == -pte_bad_query) {
        u64 to = 0;
        status = note(pt_qry_indirect_branch(decoder_.get(), &to));
        if (status >= 0) resume_at_ = status & pts_ip_suppressed ? 0 : to;
    }
    if (status < 0) status_ = status;
    return false;
}

bool Flow::advance() {
    for (bool stepped = false; state_ != State::ended;) {
        if (!event_ && status_ > 0 && (status_ & pts_event_pending)) {
            status_ = pt_qry_event(decoder_.get(), &event_.emplace(), sizeof(pt_event));
            const auto type = event_->type;
            const bool is_bound =
                type == ptev_async_branch || type == ptev_async_disabled || type == ptev_disabled;
            if (status_ < 0)
                event_.reset();
            else if (!is_bound || (state_ != State::following && (!resume_at_ || in_guest_)))
                stepped = take_event();
        } else if (resume_at_) {
            const u64 to = std::exchange(resume_at_, 0);
            if (in_guest_)
                state_ = State::astray;
            else
                stepped = arrive(Step::Kind::resume, 0, to);
        } else if (!event_ && (status_ < 0 || (status_ & pts_eos))) {
            stepped = refill();
        } else if (state_ == State::following) {
            stepped = walk();
        } else {
            stepped = event_ ? take_event() : wander();
        }
        if (stepped) return true;
    }
    return false;
}

}  // namespace kvmpt
