// SPDX-License-Identifier: GPL-2.0
#include "sources/kernel/stack_buffer.h"

namespace kvmpt {
namespace {

constexpr u64 most_bytes = 64 * mib;
constexpr size_t least_kept_of_a_thread = 8;

u64 size_of(const RawStack& stack) { return sizeof(stack) + stack.bytes.size(); }

}  // namespace

void StackBuffer::add(RawStack stack) {
    if (bytes_ > most_bytes) return;
    bytes_ += size_of(stack);
    const u32 tid = stack.head.tid;
    threads_[tid].push_back(std::make_shared<RawStack>(std::move(stack)));
    if (bytes_ > most_bytes) thin_out();
}

void StackBuffer::erase_if(const auto& is_unwanted) {
    for (auto& [tid, stacks] : threads_) {
        size_t index = 0;
        const size_t count = stacks.size();
        std::erase_if(stacks, [&](const SharedStack& stack) {
            const bool goes = is_unwanted(stack->head, index++, count);
            if (goes) bytes_ -= size_of(*stack);
            return goes;
        });
    }
    std::erase_if(threads_, [](const auto& thread) { return thread.second.empty(); });
}

// Every other one goes of the threads that have many, and then the oldest. That of a signal's
// sender is often all that tells why a VM was paused, and stays.
void StackBuffer::thin_out() {
    std::vector<u64> times;
    erase_if([&](const probe_capture& head, size_t index, size_t count) {
        times.push_back(head.time);
        return head.type != PROBE_SENDER && count >= 2 * least_kept_of_a_thread && index % 2;
    });
    if (4 * bytes_ < 3 * most_bytes) return;
    std::ranges::sort(times);
    erase_if([&](const probe_capture& head, auto...) {
        return head.type != PROBE_SENDER && head.time < times[times.size() / 2];
    });
}

void StackBuffer::forget_before(u64 time, const std::set<u32>& kept_pids) {
    erase_if([&](const probe_capture& head, auto...) {
        return head.time < time && !kept_pids.contains(head.pid);
    });
}

}  // namespace kvmpt
