// SPDX-License-Identifier: GPL-2.0
// What the loaders of all our BPF programs do alike.
#pragma once

#include <functional>
#include <vector>

#include "base/error.h"
#include "base/files.h"

struct bpf_link;
struct bpf_program;

namespace kvmpt {

void destroy_link(bpf_link* link);

// Returns whether the kernel has that function or tracepoint; by default, the program's own.
bool aim_at(bpf_program* program, const char* hook = nullptr);

// Reading it runs the program for each thread or file of that process, or of all with a `pid` of 0.
// Older kernels find a single thread only if it is its process's first.
Fd iterate_over(u32 pid, const bpf_program* program);

// All that an iterator writes; nothing if it could not be made.
template <typename Item>
std::vector<Item> read_items(const Fd& iterator) {
    std::vector<Item> all;
    std::array<Item, 64> some{};
    for (ssize_t size = -1; size && iterator;) {
        size = read(iterator.get(), some.data(), sizeof(some));
        // The kernel takes a break after a million steps.
        if (size < 0 && errno == EAGAIN) continue;
        all.insert(all.end(), some.begin(),
                   some.begin() + check(size, "run a BPF iterator") / sizeof(Item));
    }
    return all;
}

// Returns its result, or 0 if it could not be run.
u32 run_bpf(const bpf_program* program);

// Gets user_memory.h ready, with its own program. No interface promises the kernel's layout, so
// `can_read_own_memory` must prove it. Throws if it does not.
void find_direct_map(const bpf_program* search, const std::function<bool()>& can_read_own_memory);

// The kernel skips a program that is under way on the same CPU, as it is when it was preempted.
u64 misses_of(const bpf_program* program);

}  // namespace kvmpt
