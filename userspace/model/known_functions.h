// SPDX-License-Identifier: GPL-2.0
// What kvmpt knows about particular functions of the kernel and of VMMs.
#pragma once

#include "model/call.h"
#include "model/function.h"

namespace kvmpt {

// To teach kvmpt another VMM or kernel, add lines to the table in known_functions.cpp.
enum class Trait : u8 {
    runs_vcpu,  // all below it is KVM's work
    resolves_guest_fault,
    emulates,  // below a guest fault, this makes it an access to a device
    sleeps_on_lock,
    only_passes_time,  // its caller is the better name for a cause

    // What a thread that has one of these on its stack is doing.
    reads_swap,
    obeys_memory_limit,
    obeys_dirty_limit,
    obeys_io_controller,
    waits_for_writeback,
    waits_for_flusher,
    waits_for_journal,
    waits_for_disk_quietly,  // without the scheduler's mark of a wait for I/O
    waits_for_room_in_queue,
    waits_for_userfault,
    waits_for_work,
    commits_journal,
    flushes_pages,
    fetches_guest_page,
    reads_memory_map,  // so it holds an mmap_lock
    waits_for_input,   // so a timer that wakes it is a timeout
    provides_page,
    logs_dirty_page,
    begins_write,
    writes_to_file,
    writes_to_pipe,
    waits_for_socket_space,
    waits_for_thaw,     // if it begins a write
    writes_to_backend,  // of a character device; it retries while that is full
    takes_big_lock,
    serves_exit,       // so the vCPU is not paused
    parks_vcpu,        // until its VM goes on
    runs_queued_work,  // for another thread, on a vCPU's
    sleeps_for_a_time,
    pauses_vcpus,
    serves_manager,  // as opposed to the guest, or to an error
    makes_snapshot,
    migrates,
    sends_while_running,  // as a migration does, but for its last pass
    runs_all_work,        // so it is no name for any of it
    dumps_memory,
};
constexpr size_t trait_count = size_t(Trait::dumps_memory) + 1;

bool has_trait(std::string_view function, Trait trait);
bool has_trait(const Call& call, Trait trait);
// Like "NET_RX"; empty if the path is in none.
std::string softirq_on(const CallPath& path);

}  // namespace kvmpt
