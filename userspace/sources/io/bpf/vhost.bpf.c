// SPDX-License-Identifier: GPL-2.0
// Says which vhost worker serves a kick. It is loaded by itself, once there is a worker: only then
// is it certain that the kernel has these types, which are those of modules.
#include "kernel_types.h"
#include "records.h"

char licence[] SEC("license") = "GPL";

enum { TUN_DEVICE = 10 << 20 | 200 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct vhost_virtqueue {
    struct vhost_dev {
        struct task_struct* worker;  // in Linux 6.1
    }* dev;
    struct vhost_worker {
        struct task_struct* kthread_task;
        struct vhost_task {
            struct task_struct* task;
        }* vtsk;
    }* worker;
    struct file* kick;
    struct vhost_poll {
        struct wait_queue_entry {
            struct list_head entry;
        } wait;
    } poll;
    struct socket* private_data;  // under vhost-net
};

struct net_device {
    char name[16];
};

struct tun_file {
    struct tun_struct {
        struct net_device* dev;
    }* tun;
};

// Of macvtap.
struct tap_queue {
    struct tap_dev {
        struct net_device* dev;
    }* tap;
};

#pragma clang attribute pop

// Only the recorder's thread touches these.
__u64 eventfd;
struct io_vhost_queue answer;

static __always_inline struct task_struct* worker_of(const struct vhost_virtqueue* queue) {
    if (!bpf_core_field_exists(queue->worker)) return BPF_CORE_READ(queue, dev, worker);
    const struct vhost_worker* worker = BPF_CORE_READ(queue, worker);
    struct task_struct* task = BPF_CORE_READ(worker, vtsk, task);
    if (task || !bpf_core_field_exists(worker->kthread_task)) return task;
    return BPF_CORE_READ(worker, kthread_task);
}

static __always_inline struct net_device* interface_of(const struct vhost_virtqueue* queue) {
    const struct file* file = BPF_CORE_READ(queue, private_data, file);
    const struct tun_file* tun = BPF_CORE_READ(file, private_data);
    const struct tap_queue* tap = (const struct tap_queue*)tun;
    if (BPF_CORE_READ(file, f_inode, i_rdev) == TUN_DEVICE)
        return bpf_core_field_exists(tun->tun) ? BPF_CORE_READ(tun, tun, dev) : 0;
    const bool is_tap = bpf_core_field_exists(tap->tap) && BPF_CORE_READ(file, f_inode, i_rdev);
    return is_tap ? BPF_CORE_READ(tap, tap, dev) : 0;
}

// Returns whether the first who waits on `eventfd` is a queue of vhost.
SEC("syscall")
int describe_kick(void* nothing) {
    const struct eventfd_ctx* kick = (const struct eventfd_ctx*)eventfd;
    const __u64 waiter = (__u64)BPF_CORE_READ(kick, wqh.head.next);
    const struct vhost_virtqueue* queue =
        (void*)(waiter - bpf_core_field_offset(struct vhost_virtqueue, poll.wait.entry));
    if (BPF_CORE_READ(queue, kick, private_data) != kick) return false;
    const struct task_struct* worker = worker_of(queue);
    const struct net_device* interface = interface_of(queue);
    answer = (struct io_vhost_queue){.worker = BPF_CORE_READ(worker, pid)};
    if (interface) BPF_CORE_READ_STR_INTO(&answer.interface, interface, name);
    return true;
}
