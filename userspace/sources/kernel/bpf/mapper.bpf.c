// SPDX-License-Identifier: GPL-2.0
// Tells what device-mapper or the loop driver makes of a disk. Their types are in modules, so this
// is loaded apart. The ioctl that tells the same takes the device's locks, and reads a thin pool's
// metadata. The path of a loop device's file may lead through a server that hangs.
#include "base/bpf/disks.h"
#include "clues.h"

char licence[] SEC("license") = "GPL";

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct mapped_device {
    void* map;
};

struct dm_table {
    struct dm_target {
        struct target_type {
            const char* name;
        }* type;
        void* private;
    }* targets;
};

struct loop_device {
    struct file* lo_backing_file;
};

struct thin_c {
    struct pool {
        bool out_of_data_space : 1;
    }* pool;
};

#pragma clang attribute pop

// Only the inspector's thread touches these.
__u64 gendisk;
struct probe_target answer;

SEC("syscall")
int describe_loop(void* nothing) {
    const struct loop_device* loop = BPF_CORE_READ((struct gendisk*)gendisk, private_data);
    if (!bpf_core_type_exists(struct loop_device)) return false;
    answer.backing_disk = number_of(disk_of(BPF_CORE_READ(loop, lo_backing_file, f_mapping)));
    return true;
}

SEC("syscall")
int describe_target(void* nothing) {
    if (!bpf_core_type_exists(struct dm_table)) return false;
    const struct mapped_device* device = BPF_CORE_READ((struct gendisk*)gendisk, private_data);
    const struct dm_table* table = BPF_CORE_READ(device, map);
    const struct dm_target* target = BPF_CORE_READ(table, targets);
    bpf_probe_read_kernel_str(answer.type, sizeof(answer.type), BPF_CORE_READ(target, type, name));
    answer.is_out_of_space = false;
    if (!bpf_core_type_exists(struct thin_c) || bpf_strncmp(answer.type, sizeof("thin"), "thin"))
        return true;
    const struct thin_c* thin = BPF_CORE_READ(target, private);
    const struct pool* pool = BPF_CORE_READ(thin, pool);
    answer.is_out_of_space = BPF_CORE_READ_BITFIELD_PROBED(pool, out_of_data_space);
    return true;
}
