// SPDX-License-Identifier: GPL-2.0
// Keeps the raw stacks within a budget, and finds the ones for a sleep or a run.
#include "stacks/captures.h"

#include <algorithm>

namespace kvmpt {
namespace {

constexpr u64 most_bytes = 64 * mib;
constexpr size_t most_limits = 4096, least_kept_of_a_thread = 8;

u64 size_of(const Capture& capture) { return sizeof(capture) + capture.stack.size(); }

std::string path_of(const probe_cgroup& cgroup) {
    std::string path = cgroup.levels > PROBE_CGROUP_LEVELS ? "..." : "";
    for (u32 level = std::min<u32>(cgroup.levels, PROBE_CGROUP_LEVELS); level-- > 0;) {
        const char* name = cgroup.names[level];
        path += "/" + std::string(name, strnlen(name, PROBE_CGROUP_NAME));
    }
    return path.empty() ? "/" : path;
}

Limit limit_of(const probe_cgroup& cgroup) {
    using enum Limit::Kind;
    const auto [first, second] = cgroup.limits;
    if (cgroup.controller == PROBE_CPU) return {cpu, path_of(cgroup), first, second};
    if (cgroup.controller == PROBE_FREEZER) return {freeze, path_of(cgroup)};
    return {first < second ? memory_high : memory_max, path_of(cgroup),
            std::min(first, second) * page_size};
}

}  // namespace

void Captures::add(Capture capture) {
    if (bytes_ > most_bytes) return;
    bytes_ += size_of(capture);
    const u32 tid = capture.head.tid;
    threads_[tid].push_back(std::make_shared<Capture>(std::move(capture)));
    if (bytes_ > most_bytes) thin_out();
}

void Captures::add(const probe_cgroup& cgroup) {
    // Those that matter are told of again and again.
    if (limits_.size() >= most_limits) limits_.clear();
    limits_[cgroup.id] = limit_of(cgroup);
}

// Every other one goes of the threads that have many, and then the oldest. A kick is often all that
// tells why a VM was paused, and stays.
void Captures::thin_out() {
    std::vector<u64> times;
    for (auto& [tid, captures] : threads_) {
        const bool has_many = captures.size() >= 2 * least_kept_of_a_thread;
        size_t index = 0;
        std::erase_if(captures, [&](const SharedCapture& capture) {
            return has_many && capture->head.type != PROBE_KICK && index++ % 2;
        });
        for (const SharedCapture& capture : captures) times.push_back(capture->head.time);
    }
    count_bytes();
    if (4 * bytes_ < 3 * most_bytes) return;
    std::ranges::sort(times);
    for (auto& [tid, captures] : threads_)
        std::erase_if(captures, [&](const SharedCapture& capture) {
            return capture->head.type != PROBE_KICK && capture->head.time < times[times.size() / 2];
        });
    count_bytes();
}

void Captures::count_bytes() {
    bytes_ = 0;
    for (const auto& [tid, captures] : threads_)
        for (const SharedCapture& capture : captures) bytes_ += size_of(*capture);
}

void Captures::forget(u64 time, const std::vector<u32>& kept_pids) {
    for (auto& [tid, captures] : threads_)
        std::erase_if(captures, [&](const SharedCapture& capture) {
            return capture->head.time < time && !std::ranges::count(kept_pids, capture->head.pid);
        });
    std::erase_if(threads_, [](const auto& thread) { return thread.second.empty(); });
    count_bytes();
}

std::span<const SharedCapture> Captures::of_thread(u32 tid) const {
    const auto found = threads_.find(tid);
    if (found == threads_.end()) return {};
    return found->second;
}

SharedCapture Captures::nearest(u32 tid, u64 time, const auto& fits) const {
    SharedCapture best;
    const auto distance = [&](const SharedCapture& capture) {
        return std::abs(i64(capture->head.time - time));
    };
    for (const SharedCapture& capture : of_thread(tid))
        if (fits(capture->head, *capture) && (!best || distance(capture) < distance(best)))
            best = capture;
    return best;
}

Captures::Halves Captures::of_sleep(u32 tid, const probe_standing& standing, u64 time) const {
    const auto is_here = [&](const probe_capture& head) {
        return head.type == PROBE_SLEEP && head.place == standing.place;
    };
    Halves halves;
    const auto has_kernel_half = [&](const probe_capture& head) {
        return is_here(head) && head.kernel_frames && head.kernel_place == standing.kernel_place;
    };
    // A limit may have been lifted by the time of the wake-up.
    halves.kernel = nearest(tid, time, [&](const probe_capture& head, const Capture&) {
        return has_kernel_half(head) && head.memory_cgroup;
    });
    if (!halves.kernel)
        halves.kernel = nearest(tid, time, [&](const probe_capture& head, const Capture&) {
            return has_kernel_half(head);
        });
    halves.user = nearest(tid, time, [&](const probe_capture& head, const Capture& capture) {
        return is_here(head) && !capture.stack.empty();
    });
    // Its registers still give the innermost function.
    if (!halves.user) halves.user = halves.kernel;
    return halves;
}

SharedCapture Captures::of_kick(u32 tid, u32 place, u64 time) const {
    return nearest(tid, time, [&](const probe_capture& head, const Capture&) {
        return head.type == PROBE_KICK && head.place == place;
    });
}

std::vector<SharedCapture> Captures::samples(u32 tid) const {
    std::vector<SharedCapture> samples;
    for (const SharedCapture& capture : of_thread(tid))
        if (capture->head.type == PROBE_SAMPLE) samples.push_back(capture);
    return samples;
}

u32 Captures::lock_holder(u32 tid, u16 switches) const {
    u32 holder = 0;
    for (const SharedCapture& capture : of_thread(tid))
        if (u16(capture->head.switches) == switches && capture->lock_holder)
            holder = capture->lock_holder;
    return holder;
}

Limit Captures::limit(u64 cgroup) const {
    const auto found = limits_.find(cgroup);
    return found == limits_.end() ? Limit() : found->second;
}

}  // namespace kvmpt
