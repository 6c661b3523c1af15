// SPDX-License-Identifier: GPL-2.0
#include "diagnose/sleeps.h"

namespace kvmpt {

Blocker usual_blocker(const std::vector<Sighting>& sightings,
                      const std::function<bool(const Sighting&)>& fits) {
    std::map<Blocker, u64> times;
    const Sighting* last = nullptr;
    for (const Sighting& one : sightings) {
        if (!fits(one)) continue;
        // One that is the only look at a short sleep stands for the time since the sleep before.
        const u64 since = last ? std::min(one.since, last->time) : one.since;
        times[one.blocker] += 1 + one.time - std::min(one.time, since);
        last = &one;
    }
    const auto longest = std::ranges::max_element(times, {}, [](auto& one) { return one.second; });
    return longest == times.end() ? Blocker() : longest->first;
}

const Stack* Sleeps::nearest_stack(u32 tid, const StackEvent& wanted, const Fits& fits) {
    steps_ += timeline_.thread(tid).stacks.size();
    if (steps_ > most_steps) return nullptr;
    const Stack* nearest = nullptr;
    u64 least_distance = forever;
    for (const StackEvent& event : timeline_.thread(tid).stacks) {
        const Stack& stack = timeline_.stacks[event.stack];
        const u64 distance = std::min(event.time - wanted.time, wanted.time - event.time);
        if (event.kind != wanted.kind || event.site.user != wanted.site.user) continue;
        if (distance >= least_distance || !fits(event, stack)) continue;
        nearest = &stack;
        least_distance = distance;
    }
    return nearest;
}

// A sleep's two halves are often taken at different times.
Stack Sleeps::stack_of_sleep(u32 tid, CallSite site, u64 time) {
    const StackEvent wanted{time, StackEvent::Kind::sleep, site};
    const auto has_kernel_half = [&](const StackEvent& event, const Stack& stack) {
        return event.site == site && !stack.kernel.empty();
    };
    // A limit may have been lifted by the time of the wake-up.
    const Stack* kernel = nearest_stack(tid, wanted, [&](auto& event, const Stack& stack) {
        return has_kernel_half(event, stack) && stack.memory.kind != Limit::Kind::none;
    });
    if (!kernel) kernel = nearest_stack(tid, wanted, has_kernel_half);
    // The registers alone give the innermost function.
    const auto has_callers = [](auto&, const Stack& stack) { return stack.user.size() > 1; };
    Stack whole = kernel ? *kernel : Stack();
    if (const Stack* user = nearest_stack(tid, wanted, has_callers)) whole.user = user->user;
    return whole;
}

// The kernel moves its stack at random for each system call, so one sleep has hundreds of call
// sites there. Those whose stacks are alike get one key.
size_t Sleeps::stack_key_of(u32 tid, const Span& span) {
    const auto [known, is_new] = key_by_site_.try_emplace({tid, span.site});
    if (!is_new) return known->second;
    Stack stack = stack_of_sleep(tid, span.site, span.when.end);
    stack.user = {{.offset = span.site.user}};
    known->second = key_by_stack_.try_emplace(stack, key_by_stack_.size()).first->second;
    return known->second;
}

// A sleep that nobody looked into is taken to be like the stall's others at its call site.
Blocker Sleeps::sighted_in(u32 tid, const Span& span) {
    const Resource thread{Resource::Kind::thread, tid, timeline_.thread(tid).task.pid};
    const std::vector<Sighting>& sightings = find_or_empty(timeline_.sightings, thread);
    steps_ += sightings.size();
    const auto is_own = [&](const Sighting& one) { return one.switches == span.switches; };
    if (std::ranges::any_of(sightings, is_own) || span.state == ThreadState::asleep_on_kernel_lock)
        return usual_blocker(sightings, is_own);
    Blocker usual = usual_at_site(tid, span, sightings);
    // One call site serves all of a VM's disks.
    const std::string& ender = find_or_empty(timeline_.names, span.ended_by);
    const bool is_of_other_disk = span.ended_by.kind == Resource::Kind::disk &&
                                  !span.was_disk_prompt && ender != usual.name &&
                                  ender != usual.detail;
    return is_of_other_disk && usual.kind != Blocker::Kind::snapshot_copy ? Blocker() : usual;
}

Blocker Sleeps::usual_at_site(u32 tid, const Span& span, const std::vector<Sighting>& sightings) {
    const auto [known, is_new] = blocker_by_site_.try_emplace({tid, span.site, span.state});
    if (!is_new) return known->second;
    const std::vector<std::string> stack = stack_of_sleep(tid, span.site, span.when.end).kernel;
    return known->second = usual_blocker(sightings, [&](const Sighting& one) {
               if (one.state != span.state || one.site.user != span.site.user ||
                   one.time < stall_began_)
                   return false;
               return one.site == span.site ||
                      (!stack.empty() && stack_of_sleep(tid, one.site, one.time).kernel == stack);
           });
}

// The scheduler's events know these two of even the shortest sleep.
Blocker Sleeps::blocker_of(u32 tid, const Span& span) {
    Blocker sighted = sighted_in(tid, span);
    const std::string& name = find_or_empty(timeline_.names, span.on);
    if (sighted.kind != Blocker::Kind::none) return sighted;
    if (span.on.kind == Resource::Kind::kernel_lock) return {Blocker::Kind::kernel_lock, name};
    if (span.on.kind == Resource::Kind::frozen_files) return {Blocker::Kind::frozen_files, name};
    return {};
}

}  // namespace kvmpt
