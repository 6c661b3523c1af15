// SPDX-License-Identifier: GPL-2.0
// Loads the BPF programs, and reads their rings.
#include "sources/kernel/probes.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <probes.skel.h>
#include <pthread.h>
#include <sys/mman.h>

#include <atomic>

#include "base/binary.h"
#include "sources/cpus.h"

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

// Reading it runs the program for each of the process's threads, and for none if that has ended.
// Older kernels find a single thread only if it is its process's first.
Fd iterate_over(u32 pid, const bpf_program* program) {
    bpf_iter_link_info tasks{.task = {.pid = pid}};
    const bpf_iter_attach_opts options{
        .sz = sizeof(options), .link_info = &tasks, .link_info_len = sizeof(tasks)};
    const Owned<bpf_link, bpf_link__destroy> link(bpf_program__attach_iter(program, &options));
    return Fd(link ? bpf_iter_create(bpf_link__fd(link.get())) : -1);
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

void Probes::Destroy::operator()(probes_bpf* programs) const { probes_bpf__destroy(programs); }
void Probes::Destroy::operator()(ring_buffer* ring) const { ring_buffer__free(ring); }

Probes::Probes(u64 long_sleep)
    : cpu_count_(*possible_cpus().rbegin() + 1),
      ring_slots_(ring_slots_for(cpu_count_)),
      tails_(cpu_count_) {
    programs_.reset(probes_bpf__open());
    check(programs_ ? 0 : -1, "open the BPF programs");
    programs_->rodata->ring_slots = ring_slots_;
    programs_->rodata->recorder_pid = getpid();
    programs_->rodata->long_sleep = long_sleep;
    bpf_map__set_max_entries(programs_->maps.cpus, cpu_count_);
    bpf_map__set_max_entries(programs_->maps.events, cpu_count_ * ring_slots_);
    bpf_program__set_autoattach(programs_->progs.look_at_thread, false);
    bpf_program__set_autoattach(programs_->progs.read_command_line, false);
    check(probes_bpf__load(programs_.get()), "load the BPF programs");
    find_direct_map();
    check(probes_bpf__attach(programs_.get()), "attach the BPF programs");

    cpus_ = map_array(programs_->maps.cpus);
    events_ = map_array(programs_->maps.events);
    const auto take = [](void* self, void* data, size_t size) {
        static_cast<Probes*>(self)->take_message({static_cast<const u8*>(data), size});
        return 0;
    };
    messages_.reset(ring_buffer__new(bpf_map__fd(programs_->maps.messages), take, this, nullptr));
    check(messages_ ? 0 : -1, "map the ring of stacks");
}

Probes::~Probes() = default;

void Probes::find_direct_map() {
    bpf_test_run_opts search{.sz = sizeof(search)};
    while (!search.retval)
        check(bpf_prog_test_run_opts(bpf_program__fd(programs_->progs.find_direct_map), &search),
              "search for the kernel's direct map");
    // No interface promises the kernel's layout, so our own memory must prove it. A page can be
    // on the move just as it is read.
    for (int tries = 0; tries < 3; ++tries) {
        const std::string known = read_file("/proc/self/cmdline").value_or("");
        const std::string found = command_line_of(getpid());
        if (!found.empty() && known.starts_with(found)) return;
    }
    throw Error("the BPF programs cannot follow this kernel's page tables");
}

void Probes::set_vcpu(u32 tid, bool is_vcpu) {
    u8& bits = programs_->bss->vcpu_threads[tid % PROBE_MAX_TIDS / 8];
    const u8 bit = 1 << tid % 8;
    // Testing first keeps the cache line shared.
    if (bool(bits & bit) != is_vcpu) bits ^= bit;
}

void Probes::watch(u64 until, u64 sample_period) {
    programs_->bss->sample_period = sample_period;
    programs_->bss->watch_until = until;
}

void Probes::read_ring(u32 cpu, u64 since, History& into) {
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
        if (std::exchange(follows_loss, false)) into.set_known_since(event.time);
        into.add(event);
    }
    into.note_running(cpu, shared);
}

void Probes::read_history(u64 since, History& into) {
    for (u32 cpu = 0; cpu < cpu_count_; ++cpu) read_ring(cpu, since, into);
}

void Probes::take_message(Bytes message) {
    if (Parser(message).get<u32>() == PROBE_CGROUP)
        return cgroups_->add(Parser(message).get<probe_cgroup>());
    Parser in(message);
    const auto head = in.get<probe_capture>();
    const Bytes stack = in.take(head.stack_bytes);
    taken_.push_back({head, {stack.begin(), stack.end()}});
}

std::vector<Capture> Probes::take_captures(Captures& cgroups) {
    cgroups_ = &cgroups;
    ring_buffer__consume(messages_.get());
    return std::exchange(taken_, {});
}

void Probes::read_captures(Captures& into) {
    for (Capture& capture : take_captures(into)) into.add(std::move(capture));
}

Fd Probes::begin_look(u32 pid, u32 only_tid, bool takes_stacks) {
    programs_->bss->look_only_at = only_tid;
    programs_->bss->look_wants_stacks = takes_stacks;
    return iterate_over(pid, programs_->progs.look_at_thread);
}

void Probes::look_at_thread(u32 pid, u32 tid) {
    const Fd threads = begin_look(pid, tid, false);
    char nothing = 0;
    while (read(threads.get(), &nothing, 1) > 0) continue;
}

void Probes::look_at_process(u32 pid) { look_at_thread(pid, 0); }

// Some threads at a time, so that any number of them fit the ring.
void Probes::capture_process(u32 pid, Captures& into) {
    read_captures(into);
    const Fd threads = begin_look(pid, 0, true);
    std::vector<Capture> waiters;
    std::map<u32, u32> tids;  // by the process's own, which differ in a container
    std::array<probe_thread, 64> some{};
    for (ssize_t size = 0; (size = read(threads.get(), some.data(), sizeof(some))) > 0;) {
        for (const probe_thread& thread : std::span(some).first(size / sizeof(probe_thread)))
            tids[thread.own_tid] = thread.tid;
        for (Capture& capture : take_captures(into)) {
            if (holder_of(capture.head))
                waiters.push_back(std::move(capture));
            else
                into.add(std::move(capture));
        }
    }
    for (Capture& waiter : waiters) {
        waiter.lock_holder = tids[holder_of(waiter.head)];
        into.add(std::move(waiter));
    }
}

void Probes::sample(u32 cpu) {
    bpf_test_run_opts options{.sz = sizeof(options), .flags = BPF_F_TEST_RUN_ON_CPU, .cpu = cpu};
    bpf_prog_test_run_opts(bpf_program__fd(programs_->progs.sample_now), &options);
}

std::string Probes::command_line_of(u32 pid) const {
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

std::string Probes::kernel_function(u64 address) {
    probe_symbol symbol{address};
    bpf_test_run_opts options{
        .sz = sizeof(options), .ctx_in = &symbol, .ctx_size_in = sizeof(symbol)};
    const int fd = bpf_program__fd(programs_->progs.name_address);
    const bool has_run = bpf_prog_test_run_opts(fd, &options) == 0;
    const std::string_view name = programs_->bss->symbol_name;
    // The kernel gives the address itself where it has no name.
    return has_run && !name.starts_with("0x") ? std::string(name) : "[kernel]";
}

}  // namespace kvmpt
