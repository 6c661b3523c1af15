// SPDX-License-Identifier: GPL-2.0
// What /proc says about a process now.
#pragma once

#include <functional>
#include <future>

#include "base/files.h"

namespace kvmpt {

// For a file that needs another process's mmap_lock, which a stalled VM can hold for ever. The
// result is ready, unless the kernel has kept `read` waiting for `patience`; it then goes on alone.
std::future<std::string> read_unless_locked(std::function<std::string()> read, u64 patience);
bool is_ready(const std::future<std::string>& result);

// Each word ends in a NUL. Empty if the process has ended, or if they are in swap or locked.
std::string command_line_of(u32 pid);
// The same without a thread of its own, for a program that has only just begun.
std::string first_command_line_of(u32 pid);
// False once it has begun to end.
bool has_memory(u32 pid);
// As ps shows it; 0 if the thread is gone.
char state_of_thread(u32 tid);
// In any of its threads.
bool has_seccomp_filter(u32 pid);
// The numbered entries of a directory in /proc.
std::vector<u32> numbered_entries(const std::string& directory);
std::vector<u32> threads_of(u32 pid);
// Whether one of its descriptors links to `target`, as /proc shows it.
bool has_descriptor(u32 pid, std::string_view target);
// Takes a pid or the id of any of its threads. Throws if there is no such process.
u32 process_of(u32 task);

}  // namespace kvmpt
