// SPDX-License-Identifier: GPL-2.0
// Probes that note what cannot be found out once a thread waits: which lock it wants, and who
// filled a disk's queue, dirtied a page, queued a work, froze a file system or pushed memory out.
// The kernel may lack the hook of any program whose name begins with "note".
#pragma once

#include "base/bpf/disks.h"
#include "base/bpf/ends.h"
#include "cgroups.h"
#include "clues.h"

enum { LCB_F_SPIN = 1, LCB_F_RT = 8, LCB_F_PERCPU = 16, LCB_F_MUTEX = 32 };
enum pageflags { PG_head };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

// It begins with its flags.
struct folio {
    struct address_space* mapping;
    unsigned long memcg_data, _flags_1;
    unsigned char _folio_order;
};

struct anon_vma {
    struct rb_root_cached {
        struct rb_node* rb_leftmost;
    } rb_root;
};

struct anon_vma_chain {
    struct vm_area_struct {
        struct mm_struct* vm_mm;
    }* vma;
    struct rb_node {
    } rb;
};

struct obj_cgroup {
    struct mem_cgroup* memcg;
};

struct bdi_writeback {
    struct backing_dev_info* bdi;
};

struct scan_control {
    struct mem_cgroup* target_mem_cgroup;
    unsigned int proactive : 1;
    struct reclaim_state {
    } reclaim_state;
};

#pragma clang attribute pop

// Any context reads and writes these tables without a lock, and the inspector reads them. Each
// entry has its key, so a clash costs a clue.
struct probe_note notes[PROBE_NOTES];  // by tid
struct probe_disk disks[PROBE_DISKS];  // by number
struct probe_load loads[PROBE_LOADS];

// Timers keep it within a second of the present. That spares each request a reading of the clock.
static __u64 rough_time;

// Who last dirtied a file, or queued a work.
static struct deed {
    __u64 object;
    struct probe_actor doer;
} deeds[8192];

static struct freeze {
    __u64 super;
    struct probe_actor freezer, parent;
} freezes[256];

// By the pid whose memory went; for shared memory, by its cgroup.
static struct swapping {
    __u64 victim, cgroup, limits[2];
    __u32 controller;
} swappings[4096];
static bool has_swapped;

static __always_inline bool is_stuck(unsigned int state) {
    return (state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) == TASK_UNINTERRUPTIBLE;
}

static __always_inline struct probe_note* note_of(__u32 tid) { return &notes[tid % PROBE_NOTES]; }

static __always_inline struct probe_note* own_note(struct task_struct* task) {
    const __u32 tid = task->pid;
    struct probe_note* note = note_of(tid);
    if (note->tid != tid) *note = (struct probe_note){tid};
    note->pid = task->tgid;
    return note;
}

// Testing first keeps the cache line shared.
static __always_inline void note_time(__u64 now) {
    if (now >> PROBE_DISK_LOAD_SHIFT > rough_time >> PROBE_DISK_LOAD_SHIFT) rough_time = now;
}

static __always_inline void note_stuck(struct task_struct* task, __u64 now) {
    own_note(task)->stuck_since = now;
}

static __always_inline struct deed* deed_of(__u64 object) { return &deeds[hash(object, 0) % 8192]; }

// Testing first keeps the cache line shared.
static __always_inline void note_deed(__u64 object, struct task_struct* task) {
    struct deed* deed = deed_of(object);
    if (deed->object != object || deed->doer.pid != task->tgid) {
        deed->object = object;
        name_actor(&deed->doer, task);
    }
}

// Of two that clash, the heavier keeps the entry. Returns it if it is new, and so needs its name.
static __always_inline struct probe_load* add_load(__u64 of, __u32 pid, __u64 amount, int shift) {
    struct probe_load* load = &loads[hash(of, pid) % PROBE_LOADS];
    const __u64 now = rough_time;
    const bool is_own = load->of == of && load->who.pid == pid;
    if (is_own && load->time == now) {
        load->amount += amount;
        return 0;
    }
    const __u64 halvings = (now >> shift) - (load->time >> shift);
    const __u64 rest = halvings < 64 ? load->amount >> halvings : 0;
    load->time = now;
    if (is_own || rest > amount) {
        load->amount = is_own ? rest + amount : rest - amount;
        return 0;
    }
    *load = (struct probe_load){of, amount, now, {pid}};
    return load;
}

static __always_inline __u64 frozen_super_of(__u64 lock) {
    for (int level = 0; level < SB_FREEZE_LEVELS; level++) {
        const __u64 first = lock - level * bpf_core_type_size(struct percpu_rw_semaphore);
        const struct super_block* super = HOLDER_OF(first, struct super_block, s_writers.rw_sem);
        if (BPF_CORE_READ(super, s_root, d_sb) == super) return (__u64)super;
    }
    return 0;
}

static __always_inline __u64 tag_of(__u64 lock, __u32 flags) {
    if (!flags || (flags & (LCB_F_RT | LCB_F_PERCPU))) return PROBE_OTHER_LOCK;
    if (flags & LCB_F_MUTEX) return PROBE_MUTEX;
    const struct mm_struct* mm = HOLDER_OF(lock, struct mm_struct, mmap_lock);
    if (!bpf_core_field_exists(mm->owner)) return PROBE_RWSEM;
    return BPF_CORE_READ(mm, owner, mm) == mm ? PROBE_MMAP_LOCK : PROBE_RWSEM;
}

// The kernel calls these two only for a lock that is taken already. They are attached in this
// order, so that no wait is left without its end.
SEC("raw_tp/contention_end")
int BPF_PROG(note_lock_end, __u64 lock) {
    struct probe_note* note = note_of(bpf_get_current_pid_tgid());
    if ((note->lock ^ lock) < PROBE_LOCK_TAGS) note->lock = 0;
    return 0;
}

SEC("raw_tp/contention_begin")
int BPF_PROG(note_lock_wait, __u64 lock, __u32 flags) {
    if (flags & LCB_F_SPIN) return 0;
    struct probe_note* note = own_note(bpf_get_current_task_btf());
    const __u32 waits_for_thaw = LCB_F_PERCPU | 2;
    const struct super_block* super =
        (struct super_block*)(flags == waits_for_thaw ? frozen_super_of(lock) : 0);
    note->lock = lock | tag_of(lock, flags);
    note->frozen_super = (__u64)super;
    note->frozen_files = super ? BPF_CORE_READ(super, s_dev) : 0;
    return 0;
}

static __always_inline struct probe_disk* note_disk(struct gendisk* disk, __u32 number) {
    struct probe_disk* known = &disks[hash(number, 0) % PROBE_DISKS];
    if (known->gendisk != (__u64)disk || known->number != number) {
        *known = (struct probe_disk){.gendisk = (__u64)disk, .number = number};
        BPF_CORE_READ_INTO(&known->name, disk, disk_name);
    }
    return known;
}

// The time of its issue is kept only in its deadline, to the tick. Over many, that evens out.
static __always_inline void note_service(struct request* request) {
    const __u64 timeout = request->timeout;
    const __u64 ticks = bpf_jiffies64() - (request->deadline - timeout);
    struct gendisk* disk = ticks && ticks <= timeout ? request->q->disk : 0;
    if (disk) __sync_fetch_and_add(&note_disk(disk, quick_number_of(disk))->service_ticks, ticks);
}

// A later page of a folio has bit 0 set in its second word. The rest is the folio's address, or in
// newer kernels a mask that gives it.
static __always_inline const struct folio* folio_of(__u64 page) {
    const __u64 head = word_at(page + sizeof(void*));
    if (!(head & 1)) return (struct folio*)page;
    return (struct folio*)(head >> 32 == ~0U ? page & head : head - 1);
}

static __always_inline __u64 key_of_file(__u64 device, __u64 inode) { return device << 32 ^ inode; }

// What the kernel writes back is the load of whoever dirtied it.
SEC("tp_btf/block_bio_queue")
int BPF_PROG(note_bio, struct bio* bio) {
    struct task_struct* task = bpf_get_current_task_btf();
    struct gendisk* disk = bio->bi_bdev->bd_disk;
    const __u32 number = quick_number_of(disk);
    const __u64 gendisk = note_disk(disk, number)->gendisk;
    // With that list, it is passing a bio on to the device below.
    if (!task->bio_list) {
        struct probe_note* note = own_note(task);
        note->disk = gendisk;
        note->disk_switches = task->nvcsw;
        note->wrote = bio->bi_opf & 1;
    }
    const __u64 amount = PROBE_LOAD_OF_A_REQUEST + bio->bi_iter.bi_size / 256;
    if (!(task->flags & PF_KTHREAD)) {
        struct probe_load* load = add_load(number, task->tgid, amount, PROBE_DISK_LOAD_SHIFT);
        if (load) name_actor(&load->who, task);
        return 0;
    }
    const struct folio* folio = folio_of((__u64)BPF_CORE_READ(bio, bi_io_vec, bv_page));
    const struct inode* inode = BPF_CORE_READ(folio, mapping, host);
    const __u64 file =
        inode ? key_of_file(BPF_CORE_READ(inode, i_sb, s_dev), BPF_CORE_READ(inode, i_ino)) : 0;
    const struct deed* deed = deed_of(file);
    const __u32 pid = file && deed->object == file ? deed->doer.pid : 0;
    struct probe_load* load = add_load(number, pid, amount, PROBE_DISK_LOAD_SHIFT);
    if (load && pid) load->who = deed->doer;
    return 0;
}

static __always_inline __u64 pages_in(struct folio* folio) {
    if (!(*(__u64*)folio >> bpf_core_enum_value(enum pageflags, PG_head) & 1)) return 1;
    if (bpf_core_field_exists(folio->_folio_order)) return 1 << (folio->_folio_order & 0x1f);
    return 1 << (folio->_flags_1 & 0x1f);
}

// Only a block device's own pages need more than plain loads.
static __always_inline __u64 backing_device_of(struct address_space* cache) {
    if ((cache->host->i_mode & S_IFMT) != S_IFBLK) return cache->host->i_sb->s_bdi->id;
    const struct gendisk* disk = disk_of((void*)address_of(cache));
    return BPF_CORE_READ(disk, bdi, id);
}

SEC("tp_btf/writeback_dirty_folio")
int BPF_PROG(note_dirtying, struct folio* folio, struct address_space* cache) {
    struct task_struct* task = bpf_get_current_task_btf();
    if (!cache || (task->flags & PF_KTHREAD)) return 0;
    note_deed(key_of_file(cache->host->i_sb->s_dev, cache->host->i_ino), task);
    struct probe_load* load = add_load(PROBE_DIRTY_PAGES_OF | backing_device_of(cache), task->tgid,
                                       pages_in(folio), PROBE_DIRTY_LOAD_SHIFT);
    if (load) name_actor(&load->who, task);
    return 0;
}

SEC("raw_tp/balance_dirty_pages")
int BPF_PROG(note_throttling, struct bdi_writeback* writeback) {
    own_note(bpf_get_current_task_btf())->dirty_device = (__u64)BPF_CORE_READ(writeback, bdi);
    return 0;
}

// An interrupt does not act for the task that it interrupts.
SEC("raw_tp/workqueue_queue_work")
int BPF_PROG(note_work, int cpu, void* queue, __u64 work) {
    struct task_struct* task = bpf_get_current_task_btf();
    if (!(task->flags & PF_KTHREAD) && !in_interrupt())
        note_deed(work, task);
    else if (deed_of(work)->object == work)
        deed_of(work)->object = 0;
    return 0;
}

static __always_inline struct freeze* freeze_of(__u64 super) {
    return &freezes[hash(super, 0) % 256];
}

SEC("fentry/freeze_super")
int BPF_PROG(note_freeze, struct super_block* super) {
    struct task_struct* task = bpf_get_current_task_btf();
    if (freeze_level_of(super)) return 0;
    struct freeze* freeze = freeze_of(address_of(super));
    freeze->super = address_of(super);
    name_actor(&freeze->freezer, task);
    name_actor(&freeze->parent, task->parent);
    return 0;
}

static __always_inline struct swapping* swapping_of(__u64 victim) {
    return &swappings[hash(victim, 0) % 4096];
}

// Newer kernels charge a page to an object that leads to its cgroup.
static __always_inline __u64 memory_cgroup_of(struct folio* folio) {
    if (!bpf_core_field_exists(folio->memcg_data)) return 0;
    const __u64 charged = BPF_CORE_READ(folio, memcg_data) & ~7ULL;
    const struct cgroup* cgroup = BPF_CORE_READ((struct mem_cgroup*)charged, css.cgroup);
    if (BPF_CORE_READ(cgroup, self.cgroup) == cgroup && cgroup) return charged;
    return (__u64)BPF_CORE_READ((struct obj_cgroup*)charged, memcg);
}

// Of an anonymous page; else 0.
static __always_inline __u64 owner_of(struct folio* folio) {
    const __u64 mapping = (__u64)BPF_CORE_READ(folio, mapping), anonymous = 1;
    if (mapping % 4 != anonymous || !bpf_core_field_exists(struct anon_vma_chain, rb)) return 0;
    const struct anon_vma* areas = (struct anon_vma*)(mapping - anonymous);
    const __u64 first = (__u64)BPF_CORE_READ(areas, rb_root.rb_leftmost);
    const struct anon_vma_chain* link = HOLDER_OF(first, struct anon_vma_chain, rb);
    return BPF_CORE_READ(link, vma, vm_mm, owner, tgid);
}

// It runs in whoever reclaims. Only madvise() does that without a scan of its own.
SEC("raw_tp/mm_vmscan_write_folio")
int BPF_PROG(note_swap_out, struct folio* folio) {
    struct task_struct* task = bpf_get_current_task_btf();
    const __u64 state = (__u64)BPF_CORE_READ(task, reclaim_state);
    const struct scan_control* scan = HOLDER_OF(state, struct scan_control, reclaim_state);
    const struct mem_cgroup* limited = BPF_CORE_READ(scan, target_mem_cgroup);
    struct swapping why = {owner_of(folio) ?: memory_cgroup_of(folio),
                           .controller = PROBE_HOST_MEMORY};
    if (!state || BPF_CORE_READ_BITFIELD_PROBED(scan, proactive)) {
        why.controller = PROBE_RECLAIMER;
        BPF_CORE_READ_INTO(&why.limits, task, group_leader, comm);
    } else if (limited) {
        why.controller = PROBE_MEMORY;
        why.cgroup = (__u64)BPF_CORE_READ(limited, css.cgroup);
        why.limits[0] = BPF_CORE_READ(limited, memory.high);
        why.limits[1] = BPF_CORE_READ(limited, memory.max);
    }
    *swapping_of(why.victim) = why;
    if (!has_swapped) has_swapped = true;
    return 0;
}

static __always_inline __u64 swapping_cgroup(struct task_struct* task) {
    __u64 victim = task->tgid;
    if (swapping_of(victim)->victim != victim) victim = (__u64)memory_state_of(task);
    const struct swapping* why = swapping_of(victim);
    if (why->victim != victim || !why->controller) return 0;
    return describe_cgroup((struct cgroup*)why->cgroup, why->controller, why->limits[0],
                           why->limits[1]);
}
