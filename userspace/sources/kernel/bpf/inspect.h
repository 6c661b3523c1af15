// SPDX-License-Identifier: GPL-2.0
// Gathers the clues to what a sleeping thread waits for. It takes no lock, so what it follows may
// be freed meanwhile: each read can fail, and each walk is bounded.
#pragma once

#include "conversations.h"
#include "io_limits.h"
#include "tasks.h"

enum { RWSEM_READER_OWNED = 1, OWNER_FLAGS = 7 };
enum { MOST_POLLED = 16, STACK_WORDS = 256 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct kthread {
    void* data;
};

struct work_struct {
    struct list_head entry;
};

struct worker {
    struct work_struct* current_work;
    void (*current_func)(struct work_struct*);
    struct list_head scheduled;
    struct task_struct* task;
};

struct wq_barrier {
    struct work_struct work;
    struct task_struct* task;
};

#pragma clang attribute pop

// Only the inspector's thread touches these. With a descriptor, it asks about that and no thread.
__s32 inspected_fd;
__u8 inspected_direction;
static __u64 inspected;

static __always_inline struct worker* worker_of(struct task_struct* task) {
    if (!(BPF_CORE_READ(task, flags) & PF_WQ_WORKER)) return 0;
    const struct kthread* thread = BPF_CORE_READ(task, worker_private);
    return BPF_CORE_READ(thread, data);
}

static __always_inline void set_holder(struct task_struct* holder) {
    // It may have ended, and its memory be something else by now.
    const int tid = BPF_CORE_READ(holder, pid);
    if (tid != BPF_CORE_READ(holder, thread_pid, numbers[0].nr)) return;
    clues.holder = tid;
    clues.holder_pid = BPF_CORE_READ(holder, tgid);
}

// The kernel notes only the last reader to come, which may have left long ago.
static __always_inline bool may_still_read(struct task_struct* reader, struct task_struct* waiter,
                                           __u64 lock) {
    const __u32 tid = BPF_CORE_READ(reader, pid), state = BPF_CORE_READ(reader, __state);
    if (note_of(tid)->tid == tid && note_of(tid)->lock == lock) return false;
    if (state) return is_stuck(state);
    const __u64 offset = address_of(user_registers(waiter)) - (__u64)BPF_CORE_READ(waiter, stack);
    const struct pt_regs* registers =
        (struct pt_regs*)((__u64)BPF_CORE_READ(reader, stack) + offset);
    return !is_vcpu(tid) && (long)BPF_CORE_READ(registers, orig_ax) >= 0;
}

static __always_inline void find_lock_holder(struct task_struct* waiter, __u64 lock) {
    const __u64 tag = lock % PROBE_LOCK_TAGS, address = lock - tag;
    if (tag == PROBE_OTHER_LOCK || !bpf_core_field_exists(struct rw_semaphore, owner)) return;
    const __u64 owner = tag == PROBE_MUTEX
                            ? BPF_CORE_READ((struct mutex*)address, owner.counter)
                            : BPF_CORE_READ((struct rw_semaphore*)address, owner.counter);
    struct task_struct* holder = (struct task_struct*)(owner & ~(__u64)OWNER_FLAGS);
    const bool is_reader = tag != PROBE_MUTEX && (owner & RWSEM_READER_OWNED);
    clues.is_holder_a_reader = is_reader;
    if (!is_reader || may_still_read(holder, waiter, lock)) set_holder(holder);
}

// flush_work() has a barrier on its stack, which is on the list of the worker that it waits for.
static long look_for_barrier(__u64 word, void* nothing) {
    struct task_struct* task = (struct task_struct*)inspected;
    const __u64 place = BPF_CORE_READ(task, thread.sp) + word * sizeof(void*);
    if (word_at(place) != inspected) return 0;
    const struct wq_barrier* waiting = HOLDER_OF(place, struct wq_barrier, task);
    __u64 link = (__u64)BPF_CORE_READ(waiting, work.entry.next);
    for (int step = 0; step < 4; step++, link = word_at(link)) {
        const struct worker* worker = HOLDER_OF(link, struct worker, scheduled);
        struct task_struct* runner = BPF_CORE_READ(worker, task);
        if (worker_of(runner) != worker) continue;
        set_holder(runner);
        return 1;
    }
    return 0;
}

static __always_inline void describe_work(struct task_struct* task) {
    const struct worker* worker = worker_of(task);
    const __u64 work = (__u64)BPF_CORE_READ(worker, current_work);
    clues.work = (__u64)BPF_CORE_READ(worker, current_func);
    if (work && deed_of(work)->object == work) clues.queuer = deed_of(work)->doer;
}

static __always_inline void describe_freeze(const struct super_block* super) {
    const struct freeze* freeze = freeze_of((__u64)super);
    clues.files = BPF_CORE_READ(super, s_dev);
    clues.is_frozen = true;
    if (freeze->super != (__u64)super) return;
    clues.freezer = freeze->freezer;
    clues.freezers_parent = freeze->parent;
}

static __always_inline __u32 known_number_of(struct gendisk* disk) {
    return disk ? note_disk(disk, number_of(disk))->number : 0;
}

static __always_inline void set_disk(struct gendisk* disk) {
    clues.disk = known_number_of(disk);
    inspected_disk = (__u64)disk;
}

static __always_inline void describe_file(struct file* file) {
    const struct inode* inode = BPF_CORE_READ(file, f_inode);
    const struct super_block* super = BPF_CORE_READ(inode, i_sb);
    describe_conversation(file, &clues);
    const __u32 type = type_of(file);
    if (type != S_IFREG && type != S_IFBLK && type != S_IFDIR) return;
    set_disk(disk_of(BPF_CORE_READ(file, f_mapping)));
    clues.files = BPF_CORE_READ(super, s_dev);
    clues.is_lock_of_file =
        HOLDER_OF(clues.standing.object - PROBE_RWSEM, struct inode, i_rwsem) == inode;
    if (freeze_level_of(super) == SB_FREEZE_COMPLETE) describe_freeze(super);
}

struct polling {
    __u64 list;
    __u32 count, owed;
};

// Of several descriptors, it can be told only if a single one is owed something.
static long look_at_polled(__u64 index, void* context) {
    struct polling* polling = context;
    struct task_struct* task = (struct task_struct*)inspected;
    struct page_walk walk = {.link = (__u64)&task->mm};
    const __u64 size_of_pollfd = 8;
    __s32 fd = -1;
    if (!walk_to_byte(&walk, polling->list + index * size_of_pollfd)) return 1;
    bpf_probe_read_kernel(&fd, sizeof(fd), (const void*)walk.byte);
    struct sock* sock = sock_of(file_of(task, fd));
    if (polling->count > 1 && !(sock && is_owed(sock))) return 0;
    clues.fd = polling->owed++ ? -1 : fd;
    return 0;
}

static __always_inline void find_descriptor(struct task_struct* task) {
    enum { READ = 0, WRITE = 1, POLL = 7, PREAD = 17, PWRITE, READV, WRITEV };
    enum { CONNECT = 42, SENDTO = 44, RECVFROM, SENDMSG, RECVMSG, FSYNC = 74, FDATASYNC };
    enum { FTRUNCATE = 77, PPOLL = 271, SYNC_FILE_RANGE = 277, FALLOCATE = 285, PREADV = 295 };
    enum { PWRITEV = 296, SYNCFS = 306, PREADV2 = 327, PWRITEV2 };
    const struct pt_regs* registers = user_registers(task);
    struct polling polling = {registers->di, registers->si};
    switch (registers->orig_ax) {
        case READ:
        case PREAD:
        case READV:
        case PREADV:
        case PREADV2:
        case RECVFROM:
        case RECVMSG:
            clues.direction = PROBE_READS;
            clues.fd = registers->di;
            break;
        case WRITE:
        case PWRITE:
        case WRITEV:
        case PWRITEV:
        case PWRITEV2:
        case CONNECT:
        case SENDTO:
        case SENDMSG:
        case FSYNC:
        case FDATASYNC:
        case FTRUNCATE:
        case SYNC_FILE_RANGE:
        case FALLOCATE:
        case SYNCFS:
            clues.direction = PROBE_WRITES;
            clues.fd = registers->di;
            break;
        case POLL:
        case PPOLL:
            if (polling.count <= MOST_POLLED) bpf_loop(polling.count, look_at_polled, &polling, 0);
            break;
        default: break;
    }
}

// A thread may sleep many times for the bios that it has made, but not for ever.
static __always_inline void recall_note(struct task_struct* task) {
    const struct probe_note* note = note_of(task->pid);
    // Its file may be on btrfs, or on NFS and so on no disk at all.
    const __u32 most_sleeps = !has_user_code(task) ? 4096 : clues.files && !clues.disk ? 1 : 16;
    if (note->tid != task->pid) return;
    clues.stuck_since = note->stuck_since;
    if (clues.state == PROBE_ASLEEP_ON_FROZEN_FILES) describe_freeze((void*)note->frozen_super);
    const struct backing_dev_info* device = (struct backing_dev_info*)note->dirty_device;
    clues.dirty_device = BPF_CORE_READ(device, id);
    BPF_CORE_READ_STR_INTO(&clues.dirty_device_name, device, dev_name);
    if ((__u32)task->nvcsw - note->disk_switches > most_sleeps) return;
    clues.disk_of_bio = known_number_of((struct gendisk*)note->disk);
    if (clues.disk) return;
    set_disk((struct gendisk*)note->disk);
    if (clues.fd < 0) clues.direction = note->wrote ? PROBE_WRITES : PROBE_READS;
}

// Returns false for a thread whose wait the scheduler's events tell all of.
static __always_inline bool describe_thread(struct task_struct* task) {
    const unsigned int state = task->__state;
    struct probe_event event = {.state = PROBE_RUNNING};
    const bool is_asleep = !task->on_cpu && (state & (TASK_INTERRUPTIBLE | TASK_UNINTERRUPTIBLE));
    if (is_asleep) describe_sleep(task, state, &event);
    clues.state = event.state;
    clues.standing = event.standing;
    describe_work(task);
    if (!is_asleep) return clues.work;
    if (is_in_futex(task, state) || (state & TASK_NOLOAD)) return false;

    const long size = bpf_get_task_stack(task, clues.kernel, sizeof(clues.kernel), 0);
    clues.kernel_frames = size > 0 ? (__u64)size / sizeof(clues.kernel[0]) : 0;
    if (has_user_code(task)) find_descriptor(task);
    if (event.state == PROBE_ASLEEP_ON_KERNEL_LOCK)
        find_lock_holder(task, event.standing.object);
    else if (event.state == PROBE_ASLEEP && is_stuck(state))
        bpf_loop(STACK_WORDS, look_for_barrier, 0, 0);
    return true;
}

SEC("iter/task")
int inspect_thread(struct bpf_iter__task* step) {
    static const struct probe_clues none;
    struct task_struct* task = step->task;
    const bool is_of_thread = inspected_fd < 0;
    if (!task || (!is_of_thread && task->pid != task->tgid)) return 0;
    bpf_probe_read_kernel(&clues, sizeof(clues), &none);
    inspected = address_of(task);
    clues.time = bpf_ktime_get_ns();
    clues.tid = task->pid;
    clues.pid = task->tgid;
    clues.switches = switches_of(task);
    clues.fd = inspected_fd;
    clues.direction = inspected_direction;
    if (is_of_thread && !describe_thread(task)) return 0;

    struct file* file = file_of(task, clues.fd);
    if (file) describe_file(file);
    if (is_of_thread) recall_note(task);
    if (!is_of_thread || is_stuck(task->__state)) find_io_limit(task);
    if (!is_of_thread || clues.switches == switches_of(task))
        bpf_seq_write(step->meta->seq, &clues, sizeof(clues));
    return 0;
}
