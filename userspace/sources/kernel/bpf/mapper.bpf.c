// SPDX-License-Identifier: GPL-2.0
// Tells what device-mapper makes of a disk. Its types are in modules, so this is loaded apart.
// The ioctl that tells the same takes the device's locks, and reads a thin pool's metadata.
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
int describe_target(void* nothing) {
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
