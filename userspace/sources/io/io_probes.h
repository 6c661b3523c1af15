// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <map>
#include <string>

#include "base/files.h"
#include "model/histogram.h"
#include "sources/io/bpf/records.h"

struct io_bpf;
struct bpf_program;
struct ring_buffer;

namespace kvmpt {

// The BPF programs for I/O. Nothing here waits for another process, takes a lock of one, or fetches
// a page of one. Its times are CLOCK_MONOTONIC.
class IoProbes {
public:
    struct FileCounts {
        u32 pid = 0, fd = 0;
        Histogram latency;
    };

    // It keeps each request that takes `long_request`. Throws if the kernel refuses the programs.
    explicit IoProbes(u64 long_request);

    // Says which requests this kernel gives no way to follow; empty if there are none.
    [[nodiscard]] const std::string& unseen() const { return unseen_; }

    // Only following requests needs this.
    void attach();
    void watch(u32 pid);
    void forget(u32 pid);
    // By pid: the long ones that have ended since the last call, and those in flight since `time`.
    std::multimap<u32, io_request> requests_begun_before(u64 time);
    // For a system call whose end was missed.
    void drop_call_of(u32 pid, u32 tid, u64 begin);
    // Each descriptor that has had a request, and when the last one ended; 0 if none has.
    std::vector<std::pair<u32, u64>> last_ends(u32 pid);
    std::vector<FileCounts> take_counts();
    u64 take_losses();

    // Of one process, or with 0 of all. Throws if the kernel refuses.
    [[nodiscard]] std::vector<io_task> vms_of(u32 pid) const;
    [[nodiscard]] std::vector<io_task> vhost_kernel_threads() const;
    [[nodiscard]] std::vector<probe_end> all_ends() const;

    // The rest give nothing once the process has ended. A span lasts until the next call.
    std::span<const io_thread> threads_of(const io_task& process);
    std::span<const io_kick> kicks_of(const io_task& vm);
    std::vector<io_memory_slot> memory_slots_of(const io_task& vm);
    // Goes a part of the way from `address` to `end`, and moves `address` on.
    std::span<const __u64> search_for_queues(const io_task& process, u64& address, u64 end);
    // Fails if any of it is not in memory.
    bool read(const io_task& process, u64 address, std::span<u8> into);
    std::optional<io_descriptor> describe(const io_task& process, u32 fd);
    std::string io_cgroup_of(const io_task& process);

private:
    using FileSlots = std::map<std::pair<u32, u32>, u32>;  // by pid and descriptor

    void choose_programs();
    const FileSlots& file_slots();
    // Returns how many items the answer has, or nothing if there is none.
    std::optional<size_t> ask(const bpf_program* program, const io_question& question);
    bool has_missed_its_end(u32 slot, const io_request& request);
    void free_request(u32 slot, u64 key);

    std::unique_ptr<io_bpf, void (*)(io_bpf*)> programs_;
    std::unique_ptr<ring_buffer, void (*)(ring_buffer*)> long_requests_;
    std::multimap<u32, io_request> found_;
    FileSlots file_slots_;
    std::string unseen_;
    u64 dropped_ = 0, uring_misses_ = 0, last_uring_miss_ = 0;
};

}  // namespace kvmpt
