// SPDX-License-Identifier: GPL-2.0
// Loads the BPF programs, and reads their rings.
#include "sources/kernel/bpf_probes.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <pthread.h>
#include <sys/mman.h>

#include <atomic>
#include <map>

#include "base/binary.h"
#include "base/terminal.h"
#include "base/units.h"
#include "sources/bpf_tools.h"
#include "sources/cpus.h"
#include "sources/kernel/names.h"
#include "sources/kernel/skeleton.h"

namespace kvmpt {
namespace {

// 16 MiB on a small host, and 64 MiB with 256 CPUs.
u32 ring_slots_for(u32 cpus) {
    return std::clamp(std::bit_floor((1U << 18) / cpus), 4096U, 32768U);
}

Mapping map_array(const bpf_map* map) {
    const u64 size = u64(bpf_map__max_entries(map)) * bpf_map__value_size(map);
    Mapping mapping(bpf_map__fd(map), round_up(size, page_size), PROT_READ);
    check(mapping ? 0 : -1, "map the scheduler's history");
    return mapping;
}

template <typename T>
T& element(const Mapping& array, u64 index) {
    return reinterpret_cast<T*>(array.bytes().data())[index];
}

bool takes_notes(const bpf_program* program) {
    return std::string_view(bpf_program__name(program)).starts_with("note_");
}

// glibc notes the holder's tid in a mutex. Other libraries' locks have anything there, so this
// gives 0 unless the rest looks like a mutex too.
u32 holder_of(const probe_capture& capture) {
    const auto mutex = std::bit_cast<pthread_mutex_t>(capture.mutex).__data;
    constexpr u32 kinds = 1024, robust = 16;
    const bool is_listed = mutex.__list.__prev || mutex.__list.__next;
    const bool is_mutex =
        mutex.__nusers && u32(mutex.__kind) < kinds && (!is_listed || (mutex.__kind & robust));
    return is_mutex ? mutex.__owner : 0;
}

}  // namespace

BpfProbes::BpfProbes(u64 long_sleep)
    : cpu_count_(possible_cpu_count()),
      ring_slots_(ring_slots_for(cpu_count_)),
      programs_(nullptr, probes_bpf__destroy),
      messages_(nullptr, ring_buffer__free),
      tails_(cpu_count_) {
    // They read far more of the kernel than the others do, and so are the first that a new one
    // breaks.
    const bool inspects = load(long_sleep, true) == 0;
    if (!inspects) {
        check(load(long_sleep, false), "load the BPF programs");
        notice(
            "this kernel refuses the BPF programs that look into waits, so chains can end early\n"
            "  Set KVMPT_BPF_LOG=1 to see why, and please report it.");
    }
    find_direct_map(programs_->progs.find_direct_map, [&] {
        const std::string found = command_line_of(getpid());
        return !found.empty() && read_file("/proc/self/cmdline").value_or("").starts_with(found);
    });
    check(probes_bpf__attach(programs_.get()), "attach the BPF programs");
    attach_notes();

    cpus_ = map_array(programs_->maps.cpus);
    events_ = map_array(programs_->maps.events);
    const auto take = [](void* self, void* data, size_t size) {
        static_cast<BpfProbes*>(self)->take_message({static_cast<const u8*>(data), size});
        return 0;
    };
    messages_.reset(ring_buffer__new(bpf_map__fd(programs_->maps.messages), take, this, nullptr));
    check(messages_ ? 0 : -1, "map the ring of stacks");
    if (inspects) inspector_.emplace(*programs_);
}

int BpfProbes::load(u64 long_sleep, bool inspects) {
    programs_.reset(probes_bpf__open());
    check(programs_ ? 0 : -1, "open the BPF programs");
    programs_->rodata->ring_slots = ring_slots_;
    programs_->rodata->recorder_pid = getpid();
    programs_->rodata->long_sleep = long_sleep;
    bpf_map__set_max_entries(programs_->maps.cpus, cpu_count_);
    bpf_map__set_max_entries(programs_->maps.events, cpu_count_ * ring_slots_);
    bpf_program* program = nullptr;
    bpf_object__for_each_program(program, programs_->obj) {
        const bool is_iterator = bpf_program__expected_attach_type(program) == BPF_TRACE_ITER;
        bpf_program__set_autoattach(program, !is_iterator && !takes_notes(program));
        if (!inspects && (takes_notes(program) || program == programs_->progs.inspect_thread ||
                          program == programs_->progs.list_ends))
            bpf_program__set_autoload(program, false);
        else if (takes_notes(program) && bpf_program__type(program) == BPF_PROG_TYPE_TRACING)
            bpf_program__set_autoload(program, aim_at(program));
    }
    return probes_bpf__load(programs_.get());
}

// Without one of them, a chain may end sooner.
void BpfProbes::attach_notes() {
    bpf_program* program = nullptr;
    bpf_object__for_each_program(program, programs_->obj) {
        if (takes_notes(program) && bpf_program__autoload(program))
            notes_.emplace_back(bpf_program__attach(program));
    }
}

void BpfProbes::set_vcpu(u32 tid, bool is_vcpu) {
    u8& bits = programs_->bss->vcpu_threads[tid % PROBE_MAX_TIDS / 8];
    const u8 bit = 1 << tid % 8;
    // Testing first keeps the cache line shared.
    if (bool(bits & bit) != is_vcpu) bits ^= bit;
}

void BpfProbes::sample_stacks(u64 duration, u64 period) {
    programs_->bss->sample_period = period;
    programs_->bss->sample_until = duration ? monotonic_now() + duration : 0;
}

void BpfProbes::prefer(u32 task) {
    constexpr u64 lease = 5 * second;
    programs_->bss->preferred[task % PROBE_PREFERRED] = {monotonic_now() + lease, task};
}

void BpfProbes::read_ring(u32 cpu, u64 since, Listener& into) {
    auto& shared = element<probe_cpu>(cpus_, cpu);
    const auto slot = [&](u64 position) -> probe_event& {
        return element<probe_event>(events_, u64(cpu) * ring_slots_ + position % ring_slots_);
    };
    const auto head_now = [&] { return u64(std::atomic_ref(shared.head).load()); };
    const u64 head = head_now();
    u64& tail = tails_[cpu];
    const u64 oldest = std::max(tail, head - std::min<u64>(head, ring_slots_));
    // A slot that is being written may still have the time of a lap ago.
    const auto is_wanted = [&](u64 position) {
        return slot(position).sequence != u32(position + 1) || slot(position).time >= since;
    };
    u64 first = head;
    while (first > oldest && is_wanted(first - 1)) --first;
    bool follows_loss = first == oldest && oldest > tail;

    for (tail = first; tail < head; ++tail) {
        const u32 sequence = std::atomic_ref(slot(tail).sequence).load();
        const probe_event event = slot(tail);
        std::atomic_thread_fence(std::memory_order_acquire);
        if (head_now() - tail > ring_slots_) {
            follows_loss = true;
            continue;
        }
        if (sequence != u32(tail + 1)) break;
        if (std::exchange(follows_loss, false)) into.on_loss(event.time);
        into.on_event(event);
    }
    into.on_running(cpu, shared);
}

void BpfProbes::read_events(u64 since, Listener& into) {
    for (u32 cpu = 0; cpu < cpu_count_; ++cpu) read_ring(cpu, since, into);
}

void BpfProbes::take_message(Bytes message) {
    Parser in(message);
    if (Parser(message).get<u32>() == PROBE_CGROUP)
        return listener_->on_cgroup(in.get<probe_cgroup>());
    const auto head = in.get<probe_capture>();
    const Bytes bytes = in.take(head.stack_bytes);
    RawStack stack{head, {bytes.begin(), bytes.end()}};
    if (holder_of(head))
        waiters_.push_back(std::move(stack));
    else
        listener_->on_stack(std::move(stack));
}

void BpfProbes::read_stacks(Listener& into) {
    listener_ = &into;
    ring_buffer__consume(messages_.get());
    if (!inspector_) return;
    for (auto& [of, sighting] : inspector_->take()) into.on_sighting(of, std::move(sighting));
}

Fd BpfProbes::begin_snapshot(u32 pid, u32 only_tid, bool has_stacks) {
    programs_->bss->snapshot_only_of = only_tid;
    programs_->bss->snapshot_has_stacks = has_stacks;
    return iterate_over(pid, programs_->progs.snapshot_thread);
}

void BpfProbes::snapshot_states(u32 pid, u32 tid) {
    const Fd threads = begin_snapshot(pid, tid, false);
    char nothing = 0;
    while (read(threads.get(), &nothing, 1) > 0) continue;
}

// Some threads at a time, so that any number of them fit the ring.
void BpfProbes::snapshot_stacks(u32 pid, Listener& into) {
    read_stacks(into);
    const Fd threads = begin_snapshot(pid, 0, true);
    std::map<u32, u32> tids;  // by the process's own, which differ in a container
    std::array<probe_thread, 64> some{};
    for (ssize_t size = 0; (size = read(threads.get(), some.data(), sizeof(some))) > 0;) {
        for (const probe_thread& thread : std::span(some).first(size / sizeof(probe_thread)))
            tids[thread.own_tid] = thread.tid;
        read_stacks(into);
    }
    for (RawStack& waiter : std::exchange(waiters_, {})) {
        waiter.lock_holder = waiter.head.pid == pid ? tids[holder_of(waiter.head)] : 0;
        into.on_stack(std::move(waiter));
    }
}

void BpfProbes::sample_cpu(u32 cpu) {
    bpf_test_run_opts options{.sz = sizeof(options), .flags = BPF_F_TEST_RUN_ON_CPU, .cpu = cpu};
    bpf_prog_test_run_opts(bpf_program__fd(programs_->progs.sample_now), &options);
}

std::string BpfProbes::command_line_of(u32 pid) const {
    std::string words(PROBE_COMMAND_LINE, 0);
    const Fd process = iterate_over(pid, programs_->progs.read_command_line);
    words.resize(std::max<ssize_t>(read(process.get(), words.data(), words.size()), 0));
    probe_command_line kept{};
    bpf_map_lookup_elem(bpf_map__fd(programs_->maps.command_lines), &pid, &kept);
    if (words.size() < kept.size) words = as_text(Bytes(kept.words).first(kept.size));
    // The last word may be cut off.
    words.resize(words.rfind('\0') + 1);
    return words;
}

std::string BpfProbes::name_of(const Resource& resource) {
    switch (resource.kind) {
        case Resource::Kind::handler:
            return kernel_symbol(*programs_, resource.token, PROBE_POLLER);
        case Resource::Kind::kernel_lock:
            return lock_name(*programs_, resource.token, PROBE_POLLER);
        case Resource::Kind::frozen_files: return "on " + disk_name(resource.token);
        case Resource::Kind::disk: return disk_name(resource.token, programs_->bss->disks);
        default: break;
    }
    const std::string irq = std::to_string(resource.token);
    return with_alias(irq, read_line("/sys/kernel/irq/" + irq + "/actions"));
}

}  // namespace kvmpt
