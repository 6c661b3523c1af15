// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>

#include "timeline/timeline.h"

namespace kvmpt {

// Of events, stacks and sightings looked at for one chain. Only a damaged file comes near it.
constexpr size_t most_steps = 50'000'000;

// What those that fit saw for the longest time; of no kind if none fits.
Blocker usual_blocker(const std::vector<Sighting>& sightings,
                      const std::function<bool(const Sighting&)>& fits);

// Finds each sleep's stack and blocker. Most sleeps have none of their own, and borrow one.
class Sleeps {
public:
    using Fits = std::function<bool(const StackEvent&, const Stack&)>;

    // It adds its own to `steps`.
    Sleeps(const Timeline& timeline, u64 stall_began, size_t& steps)
        : timeline_(timeline), stall_began_(stall_began), steps_(steps) {}

    // Null if none of that kind and user call site fits.
    const Stack* nearest_stack(u32 tid, const StackEvent& wanted, const Fits& fits);
    Stack stack_of_sleep(u32 tid, CallSite site, u64 time);
    size_t stack_key_of(u32 tid, const Span& span);
    Blocker blocker_of(u32 tid, const Span& span);

private:
    Blocker sighted_in(u32 tid, const Span& span);
    Blocker usual_at_site(u32 tid, const Span& span, const std::vector<Sighting>& sightings);

    const Timeline& timeline_;
    u64 stall_began_;
    size_t& steps_;
    std::map<std::pair<u32, CallSite>, size_t> key_by_site_;
    std::map<Stack, size_t> key_by_stack_;
    std::map<std::tuple<u32, CallSite, ThreadState>, Blocker> blocker_by_site_;
};

}  // namespace kvmpt
