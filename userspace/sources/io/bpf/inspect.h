// SPDX-License-Identifier: GPL-2.0
// Programs that the recorder runs to look at one VM. They take no lock, so what they follow may be
// freed meanwhile: each read can fail, and each walk is bounded.
#pragma once

#include "base/bpf/cgroup_names.h"
#include "base/bpf/ends.h"
#include "requests.h"

// Only the recorder's thread touches these.
struct io_question question;
union io_answer answer;
static __u64 cursor, registers_offset;

static __always_inline struct task_struct* asked_task(void) {
    return (struct task_struct*)question.of.task;
}

static __always_inline bool begin_answer(void) {
    struct task_struct* task = asked_task();
    question.count = 0;
    return BPF_CORE_READ(task, tgid) == question.of.pid &&
           (__u64)BPF_CORE_READ(task, mm) == question.of.mm;
}

static __always_inline __u32 next_item(void) { return question.count++ % IO_MOST_LISTED; }

static __always_inline void write_task(struct bpf_iter_meta* meta, struct task_struct* task,
                                       __u64 kvm) {
    struct io_task out = {};
    out.task = word_at((__u64)&task->group_leader);
    out.mm = word_at((__u64)&task->mm);
    out.kvm = kvm;
    out.pid = task->tgid;
    bpf_seq_write(meta->seq, &out, sizeof(out));
}

SEC("iter/task_file")
int list_vms(struct bpf_iter__task_file* step) {
    struct task_struct* task = step->task;
    struct file* file = step->file;
    if (task && file && is_anonymous_file(file, "kvm-vm", sizeof("kvm-vm")))
        write_task(step->meta, task, (__u64)BPF_CORE_READ(file, private_data));
    return 0;
}

static __always_inline bool is_vhost_worker(struct task_struct* task, __u32 flags) {
    char name[sizeof("vhost-")] = {};
    if (!(flags & (PF_KTHREAD | PF_USER_WORKER))) return false;
    bpf_probe_read_kernel_str(name, sizeof(name), task->comm);
    return !bpf_strncmp(name, sizeof(name), "vhost-");
}

// Before Linux 6.4 they are kernel threads, which borrow their VMM's memory.
SEC("iter/task")
int list_vhost_workers(struct bpf_iter__task* step) {
    struct task_struct* task = step->task;
    if (task && is_vhost_worker(task, task->flags & PF_KTHREAD)) write_task(step->meta, task, 0);
    return 0;
}

// For the recorder's own process, by which it checks read_memory().
SEC("syscall")
int find_self(void* nothing) {
    struct task_struct* self = bpf_get_current_task_btf();
    question.of.task = word_at((__u64)&self->group_leader);
    question.of.mm = word_at((__u64)&self->mm);
    question.of.pid = self->tgid;
    registers_offset = address_of((void*)bpf_task_pt_regs(self)) - word_at((__u64)&self->stack);
    return 0;
}

static __always_inline __u8 state_of_thread(struct task_struct* task) {
    const __u32 state = BPF_CORE_READ(task, __state);
    if (BPF_CORE_READ_BITFIELD_PROBED(task, on_cpu)) return IO_RUNNING;
    if (!state || state == TASK_WAKING) return IO_READY;
    if ((state & (TASK_STOPPED | TASK_TRACED | TASK_FROZEN)) ||
        BPF_CORE_READ_BITFIELD_PROBED(task, frozen))
        return IO_STOPPED;
    return state & TASK_UNINTERRUPTIBLE ? IO_ASLEEP_HARD : IO_ASLEEP;
}

static __always_inline __u8 kind_of_thread(struct task_struct* task, __u32 tid) {
    const __u32 flags = BPF_CORE_READ(task, flags);
    if (flags & PF_IO_WORKER) return IO_URING_WORKER;
    if (is_vhost_worker(task, flags)) return IO_VHOST_WORKER;
    return submitters[tid % SUBMITTERS].tid == tid ? IO_SUBMITTER : IO_PLAIN;
}

static __always_inline __u64 head_of_threads(void) {
    struct task_struct* task = asked_task();
    return (__u64)BPF_CORE_READ(task, signal) +
           bpf_core_field_offset(struct signal_struct, thread_head);
}

static long add_thread(__u64 step, void* head) {
    cursor = word_at(cursor);
    if (!cursor || cursor == *(__u64*)head) return 1;
    struct task_struct* task =
        (struct task_struct*)(cursor - bpf_core_field_offset(struct task_struct, thread_node));
    if (BPF_CORE_READ(task, tgid) != question.of.pid) return 1;
    const struct pt_regs* registers =
        (const struct pt_regs*)((__u64)BPF_CORE_READ(task, stack) + registers_offset);
    struct io_thread* out = &answer.threads[next_item()];
    out->tid = BPF_CORE_READ(task, pid);
    out->pid = question.of.pid;
    out->switches = BPF_CORE_READ(task, nvcsw) + BPF_CORE_READ(task, nivcsw);
    out->call = BPF_CORE_READ(registers, orig_ax);
    out->fd = BPF_CORE_READ(registers, di);
    out->state = state_of_thread(task);
    out->kind = kind_of_thread(task, out->tid);
    return 0;
}

// Each of the rest returns whether the process still lives, and has an answer.
SEC("syscall")
int list_threads(void* nothing) {
    if (!begin_answer()) return false;
    __u64 head = cursor = head_of_threads();
    bpf_loop(IO_MOST_LISTED, add_thread, &head, 0);
    return true;
}

static __always_inline struct kvm* asked_vm(void) {
    struct kvm* kvm = (struct kvm*)question.of.kvm;
    return begin_answer() && (__u64)BPF_CORE_READ(kvm, mm) == question.of.mm ? kvm : 0;
}

// An ioeventfd begins with its link.
static long add_kick(__u64 step, void* head) {
    cursor = word_at(cursor);
    if (!cursor || cursor == *(__u64*)head) return 1;
    const struct _ioeventfd* kick = (const struct _ioeventfd*)cursor;
    const struct eventfd_ctx* eventfd = BPF_CORE_READ(kick, eventfd);
    answer.kicks[next_item()] = (struct io_kick){(__u64)eventfd, BPF_CORE_READ(eventfd, count)};
    return 0;
}

SEC("syscall")
int list_kicks(void* nothing) {
    const struct kvm* kvm = asked_vm();
    if (!kvm) return false;
    __u64 head = cursor = (__u64)kvm + bpf_core_field_offset(struct kvm, ioeventfds);
    bpf_loop(IO_MOST_LISTED, add_kick, &head, 0);
    return true;
}

struct slot_walk {
    __u64 bucket, end, node_offset;
};

// A slot begins with its two links, one for each of KVM's two sets.
static long add_memory_slot(__u64 step, void* context) {
    struct slot_walk* walk = context;
    cursor = word_at(cursor);
    if (!cursor) {
        cursor = walk->bucket += sizeof(void*);
        return walk->bucket >= walk->end;
    }
    const struct kvm_memory_slot* slot = (struct kvm_memory_slot*)(cursor - walk->node_offset);
    answer.slots[next_item()] = (struct io_memory_slot){BPF_CORE_READ(slot, userspace_addr),
                                                        BPF_CORE_READ(slot, npages) * PAGE_SIZE,
                                                        BPF_CORE_READ(slot, base_gfn) * PAGE_SIZE};
    return 0;
}

// Of the address space `question.number`. It has no answer if they are too many.
SEC("syscall")
int list_memory_slots(void* nothing) {
    const struct kvm* kvm = asked_vm();
    const __u64 offset = question.number * sizeof(void*);
    if (!kvm) return false;
    if (offset >= bpf_core_field_size(struct kvm, memslots)) return true;
    const __u64 set = word_at((__u64)kvm + bpf_core_field_offset(struct kvm, memslots) + offset);
    const struct kvm_memslots* slots = (const struct kvm_memslots*)set;
    cursor = set + bpf_core_field_offset(struct kvm_memslots, id_hash);
    struct slot_walk walk = {
        cursor, cursor + bpf_core_field_size(struct kvm_memslots, id_hash),
        BPF_CORE_READ(slots, node_idx) * (__u64)bpf_core_type_size(struct hlist_node)};
    return bpf_loop(IO_MOST_LISTED, add_memory_slot, &walk, 0) < IO_MOST_LISTED;
}

// `question.number` bytes, within one page.
SEC("syscall")
int read_memory(void* nothing) {
    __u64 size = question.number;
    barrier_var(size);
    if (!begin_answer() || size > IO_MOST_PEEKED) return false;
    return read_user(asked_task(), question.address, answer.bytes, size);
}

// An array of queues is longer than a stride, so one window of each stride finds it. That leaves
// all but a 256th of the heap unread, and only addresses leave the kernel.
enum { STRIDE = 128 << 10, WINDOW = 512, STEPS_IN_A_RUN = 1024 };
static __u64 window[WINDOW / sizeof(__u64)];

static __always_inline void look_for_queues(__u64 address) {
    for (__u32 word = 0; word < sizeof(struct qemu_queue) / sizeof(__u64); word++) {
        const struct qemu_queue* queue = (const struct qemu_queue*)&window[word];
        if (!queue[0].device || queue[0].device != queue[1].device) continue;
        if (queue[0].index + 1 != queue[1].index) continue;
        answer.addresses[next_item()] =
            address + word * sizeof(__u64) - queue->index * sizeof(*queue);
        return;
    }
}

static long search_stride(__u64 step, void* nothing) {
    const __u64 address = question.address;
    if (address + WINDOW > question.end) return 1;
    struct page_walk walk = {.link = (__u64)&asked_task()->mm};
    const bool is_present = walk_to_byte(&walk, address);
    if (is_present && !bpf_probe_read_kernel(window, WINDOW, (const void*)walk.byte))
        look_for_queues(address);
    const __u64 hole = is_present ? 0 : (1ULL << walk.shift) - 1;
    question.address = (address | hole | (STRIDE - 1)) + 1;
    return 0;
}

// From `question.address`, which it moves on, towards `question.end`.
SEC("syscall")
int search_for_queues(void* nothing) {
    if (!begin_answer()) return false;
    question.address = (question.address + STRIDE - 1) / STRIDE * STRIDE;
    bpf_loop(STEPS_IN_A_RUN, search_stride, 0, 0);
    return true;
}

SEC("syscall")
int describe_descriptor(void* nothing) {
    struct file* file = file_of(asked_task(), question.number);
    if (!begin_answer() || !file) return false;
    const struct inode* inode = BPF_CORE_READ(file, f_inode);
    const struct super_block* super = BPF_CORE_READ(inode, i_sb);
    const struct sock* sock = sock_of(file);
    struct io_descriptor* out = &answer.descriptor;
    out->object = sock ? (__u64)sock : (__u64)BPF_CORE_READ(file, private_data);
    out->end = (struct probe_end){};
    describe_own_end(file, &out->end);
    out->mode = BPF_CORE_READ(inode, i_mode);
    out->disk = (out->mode & S_IFMT) == S_IFBLK ? BPF_CORE_READ(inode, i_rdev)
                                                : BPF_CORE_READ(super, s_dev);
    // Until then, the freeze itself waits for the writes that are under way.
    out->is_frozen = freeze_level_of(super) == SB_FREEZE_COMPLETE;
    out->has_unread_data = sock && BPF_CORE_READ(sock, sk_receive_queue.qlen);
    return true;
}

SEC("syscall")
int name_io_cgroup(void* nothing) {
    if (!begin_answer() || !bpf_core_enum_value_exists(enum cgroup_subsys_id, io_cgrp_id))
        return false;
    const struct cgroup_subsys_state* state =
        state_of(asked_task(), bpf_core_enum_value(enum cgroup_subsys_id, io_cgrp_id));
    copy_names(BPF_CORE_READ(state, cgroup), &answer.cgroup);
    return true;
}

// The kernel skips a program that is under way on the same CPU, so an end can be missed.
SEC("syscall")
int is_aio_in_flight(void* nothing) {
    const __u32 slot = question.number % IO_REQUESTS;
    const struct aio_kiocb* request = (const struct aio_kiocb*)request_keys[slot];
    return BPF_CORE_READ(request, ki_refcnt.refs.counter) > 0 &&
           word_at((__u64)request) == requests[slot].file_pointer;
}
