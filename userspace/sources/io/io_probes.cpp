// SPDX-License-Identifier: GPL-2.0
#include "sources/io/io_probes.h"

#include <bpf/libbpf.h>
#include <fmt/ranges.h>

#include <atomic>
#include <set>

#include "base/units.h"
#include "sources/bpf_tools.h"
#include "sources/kernel/names.h"

// It needs the types above.
#include <io.skel.h>

namespace kvmpt {
namespace {

// By the first word of their programs' names.
const std::map<std::string_view, const char*> ways{{"threads", "thread pools"},
                                                   {"aio", "native aio"},
                                                   {"uring", "io_uring"},
                                                   {"limits", "io.max"}};

std::string_view way_of(const bpf_program* program) {
    const std::string_view name = bpf_program__name(program);
    return name.substr(0, name.find('_'));
}

// The middle of that bucket.
u64 latency_in(u32 bucket) {
    constexpr u32 steps = 1 << IO_BUCKET_BITS;
    return u64(2 * (steps + bucket % steps) + 1)
           << (bucket / steps + IO_FIRST_POWER - IO_BUCKET_BITS - 1);
}

template <typename Number>
Number take(Number& shared) {
    return std::atomic_ref(shared).load() ? std::atomic_ref(shared).exchange(0) : 0;
}

Histogram take_latencies(io_file& file) {
    Histogram latency;
    for (u32 bucket = 0; bucket < IO_BUCKETS; ++bucket)
        if (const u32 count = take(file.buckets[bucket]))
            latency.add_to_bucket(Histogram::bucket_of(latency_in(bucket)), count);
    latency.include(take(file.sum), take(file.max));
    return latency;
}

}  // namespace

IoProbes::IoProbes(u64 long_request)
    : programs_(io_bpf__open(), io_bpf__destroy), long_requests_(nullptr, ring_buffer__free) {
    check(programs_ ? 0 : -1, "open the BPF programs for I/O");
    programs_->rodata->long_request = long_request;
    choose_programs();
    check(io_bpf__load(programs_.get()), "load the BPF programs for I/O");
    run_bpf(programs_->progs.find_self);
    find_direct_map(programs_->progs.find_direct_map, [&, self = programs_->bss->question.of] {
        std::array<u8, sizeof(long_request)> copy{};
        return read(self, u64(&long_request), copy) &&
               std::ranges::equal(copy, bytes_of(long_request));
    });

    const auto keep = [](void* self, void* data, size_t) {
        const auto& request = *static_cast<const io_request*>(data);
        static_cast<IoProbes*>(self)->found_.emplace(request.pid, request);
        return 0;
    };
    long_requests_.reset(
        ring_buffer__new(bpf_map__fd(programs_->maps.long_requests), keep, this, nullptr));
    check(long_requests_ ? 0 : -1, "map the ring of slow requests");
}

void IoProbes::attach() {
    check(io_bpf__attach(programs_.get()), "attach the BPF programs for I/O");
}

// A kernel can be built without a way to do I/O, or with one of its functions inlined.
void IoProbes::choose_programs() {
    std::set<std::string_view> missing;
    bpf_program* program = nullptr;
    bpf_object__for_each_program(program, programs_->obj) {
        const bool follows_requests = ways.contains(way_of(program));
        bpf_program__set_autoattach(program, follows_requests);
        if (!follows_requests || aim_at(program)) continue;
        const bool has_older_name =
            program == programs_->progs.uring_begin && aim_at(program, "io_uring_submit_sqe");
        if (!has_older_name) missing.insert(way_of(program));
    }
    bpf_object__for_each_program(program, programs_->obj) {
        bpf_program__set_autoload(program, !missing.contains(way_of(program)));
    }
    for (const std::string_view way : missing)
        unseen_ += fmt::format(
            "{} {}", unseen_.empty() ? "this kernel lacks the hooks for" : " and", ways.at(way));
}

void IoProbes::watch(u32 pid) { programs_->bss->vmm_pids[pid % IO_MOST_PIDS / 8] |= 1 << pid % 8; }

void IoProbes::free_request(u32 slot, u64 key) {
    __u64 expected = key;
    std::atomic_ref(programs_->bss->request_keys[slot]).compare_exchange_strong(expected, 0);
}

void IoProbes::forget(u32 pid) {
    auto& shared = *programs_->bss;
    shared.vmm_pids[pid % IO_MOST_PIDS / 8] &= ~(1 << pid % 8);
    for (u32 slot = 0; slot < IO_REQUESTS; ++slot)
        if (const u64 key = shared.request_keys[slot];
            key && shared.requests[slot].begin && shared.requests[slot].pid == pid)
            free_request(slot, key);
    for (u32 slot = 0; slot < IO_FILES; ++slot) {
        if (shared.file_keys[slot] >> 32 != pid) continue;
        shared.files[slot] = {};
        std::atomic_ref(shared.file_keys[slot]).store(0);
    }
    file_slots_.erase(file_slots_.lower_bound({pid, 0}), file_slots_.lower_bound({pid + 1, 0}));
}

bool IoProbes::has_missed_its_end(u32 slot, const io_request& request) {
    if (request.way == IO_BY_AIO) return !ask(programs_->progs.is_aio_in_flight, {.number = slot});
    const bool may_have = request.way == IO_BY_URING && request.begin < last_uring_miss_;
    dropped_ += may_have;
    return may_have;
}

std::multimap<u32, io_request> IoProbes::requests_begun_before(u64 time) {
    if (file_slots().empty()) return {};
    // Nothing tells which of io_uring's requests it was.
    const u64 misses = misses_of(programs_->progs.uring_end);
    if (std::exchange(uring_misses_, misses) != misses) last_uring_miss_ = monotonic_now();

    auto& shared = *programs_->bss;
    for (u32 slot = 0; slot < IO_REQUESTS; ++slot) {
        const u64 key = shared.request_keys[slot];
        if (!key) continue;
        const std::atomic_ref begin(shared.requests[slot].begin);
        const u64 began = begin.load();
        if (!began || began >= time) continue;
        io_request request = shared.requests[slot];
        const bool is_over = has_missed_its_end(slot, request);
        if (begin.load() != began) continue;
        request.end = 0;
        if (is_over)
            free_request(slot, key);
        else
            found_.emplace(request.pid, request);
    }
    // This comes last, so that one which ends meanwhile is there twice, and never missing.
    ring_buffer__consume(long_requests_.get());
    return std::exchange(found_, {});
}

void IoProbes::drop_call_of(u32 pid, u32 tid, u64 begin) {
    const std::span keys(programs_->bss->request_keys);
    const u64 key = u64(pid) << 32 | tid;
    const u32 slot = std::ranges::find(keys, key) - keys.begin();
    if (slot < IO_REQUESTS && programs_->bss->requests[slot].begin == begin)
        free_request(slot, key);
}

const IoProbes::FileSlots& IoProbes::file_slots() {
    auto& shared = *programs_->bss;
    if (!take(shared.files_taken)) return file_slots_;
    for (u32 slot = 0; slot < IO_FILES; ++slot)
        if (const u64 key = shared.file_keys[slot]) file_slots_[{key >> 32, u32(key)}] = slot;
    return file_slots_;
}

std::vector<std::pair<u32, u64>> IoProbes::last_ends(u32 pid) {
    std::vector<std::pair<u32, u64>> ends;
    const FileSlots& slots = file_slots();
    for (auto next = slots.lower_bound({pid, 0}); next != slots.lower_bound({pid + 1, 0}); ++next)
        ends.emplace_back(next->first.second, programs_->bss->files[next->second].last_end);
    return ends;
}

std::vector<IoProbes::FileCounts> IoProbes::take_counts() {
    std::vector<FileCounts> counts;
    for (const auto& [key, slot] : file_slots())
        if (io_file& file = programs_->bss->files[slot]; file.sum)
            counts.push_back({key.first, key.second, take_latencies(file)});
    return counts;
}

u64 IoProbes::take_losses() {
    return take(programs_->bss->lost_requests) + std::exchange(dropped_, 0);
}

std::vector<io_task> IoProbes::vms_of(u32 pid) const {
    const Fd iterator = iterate_over(pid, programs_->progs.list_vms);
    check(iterator ? 0 : -1, "list the VMs of a process");
    return read_items<io_task>(iterator);
}

std::vector<io_task> IoProbes::vhost_kernel_threads() const {
    return read_items<io_task>(iterate_over(0, programs_->progs.list_vhost_workers));
}

std::vector<probe_end> IoProbes::all_ends() const {
    return read_items<probe_end>(iterate_over(0, programs_->progs.list_ends));
}

std::optional<size_t> IoProbes::ask(const bpf_program* program, const io_question& question) {
    programs_->bss->question = question;
    if (!run_bpf(program)) return {};
    return std::min<size_t>(programs_->bss->question.count, IO_MOST_LISTED);
}

std::span<const io_thread> IoProbes::threads_of(const io_task& process) {
    return {programs_->bss->answer.threads,
            ask(programs_->progs.list_threads, {process}).value_or(0)};
}

std::span<const io_kick> IoProbes::kicks_of(const io_task& vm) {
    return {programs_->bss->answer.kicks, ask(programs_->progs.list_kicks, {vm}).value_or(0)};
}

// The second address space is that of system management mode.
std::vector<io_memory_slot> IoProbes::memory_slots_of(const io_task& vm) {
    std::vector<io_memory_slot> slots;
    for (const u32 space : {0, 1}) {
        const auto count = ask(programs_->progs.list_memory_slots, {.of = vm, .number = space});
        if (!count) return {};
        std::copy_n(programs_->bss->answer.slots, *count, std::back_inserter(slots));
    }
    return slots;
}

std::span<const __u64> IoProbes::search_for_queues(const io_task& process, u64& address, u64 end) {
    const auto count = ask(programs_->progs.search_for_queues, {process, address, end});
    const u64 reached = programs_->bss->question.address;
    address = count && reached > address ? reached : end;
    return {programs_->bss->answer.addresses, count.value_or(0)};
}

bool IoProbes::read(const io_task& process, u64 address, std::span<u8> into) {
    while (!into.empty()) {
        const u32 size = std::min(into.size(), page_size - address % page_size);
        if (!ask(programs_->progs.read_memory, {.of = process, .address = address, .number = size}))
            return false;
        std::copy_n(programs_->bss->answer.bytes, size, into.begin());
        into = into.subspan(size);
        address += size;
    }
    return true;
}

std::optional<io_descriptor> IoProbes::describe(const io_task& process, u32 fd) {
    if (!ask(programs_->progs.describe_descriptor, {.of = process, .number = fd})) return {};
    return programs_->bss->answer.descriptor;
}

std::string IoProbes::io_cgroup_of(const io_task& process) {
    return ask(programs_->progs.name_io_cgroup, {process}) ? path_of(programs_->bss->answer.cgroup)
                                                           : "";
}

}  // namespace kvmpt
