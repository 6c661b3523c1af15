// SPDX-License-Identifier: GPL-2.0
// What the BPF programs tell the inspector of waits. It stays in memory.
#pragma once

#include "base/bpf/end_records.h"
#include "records.h"

enum probe_table_size { PROBE_NOTES = 8192, PROBE_DISKS = 4096, PROBE_LOADS = 4096 };
enum { PROBE_CLUE_FRAMES = 32, PROBE_SOCKET_PATH = 108 };
// A load halves each 2^this nanoseconds. Dirty pages stay for far longer than requests do.
enum { PROBE_DISK_LOAD_SHIFT = 30, PROBE_DIRTY_LOAD_SHIFT = 33, PROBE_LOAD_OF_A_REQUEST = 256 };

// A load is of a disk's number, or of the id of a backing device with this bit.
#define PROBE_DIRTY_PAGES_OF (1ULL << 63)

// What a thread has set out to do.
struct probe_note {
    __u32 tid, pid;
    __u64 stuck_since;   // in a sleep that no signal ends
    __u64 lock;          // that it has begun to wait for, with its tag
    __u64 frozen_super;  // the file system whose freeze that lock is
    __u64 dirty_device;  // the backing device whose dirty limit it last met
    __u64 disk;          // of its last bio
    __u32 frozen_files;  // the number of `frozen_super`
    __u32 disk_switches;
    __u8 wrote;
};

struct probe_disk {
    __u64 gendisk;
    __u64 service_ticks;  // from the issue of each request to its end, added up
    __u32 number;
    char name[32];
};

// How much a process has lately asked of a disk, or dirtied for a backing device.
struct probe_load {
    __u64 of, amount, time;
    struct probe_actor who;
};

enum probe_direction { PROBE_ANY_DIRECTION, PROBE_READS, PROBE_WRITES };
enum probe_delivery { PROBE_ACKNOWLEDGED, PROBE_UNACKNOWLEDGED, PROBE_NO_ROOM, PROBE_CONNECTING };

// All that could tell what a thread waits for. Its stack says which part applies.
struct probe_clues {
    __u64 time, stuck_since;
    struct probe_standing standing;
    __u32 tid, pid, switches;
    __u8 state, direction;
    __u32 kernel_frames;
    __u64 kernel[PROBE_CLUE_FRAMES];

    __u32 holder, holder_pid;  // of its kernel lock, or of the work that it flushes
    __u8 is_lock_of_file, is_holder_a_reader;
    __u64 work;  // the function that it runs, if it is a worker
    struct probe_actor queuer;

    // The file that its system call is about.
    __s32 fd;
    struct probe_end end;  // `object` is that of the other end
    __u8 delivery;
    char path[PROBE_SOCKET_PATH];
    __u32 files;  // the device number of that file system, or of the frozen one
    __u8 is_frozen;
    struct probe_actor freezer, freezers_parent;

    __u64 dirty_device;  // its id
    char dirty_device_name[16];
    __u32 disk;  // of that file, or else of its last bio
    __u32 disk_of_bio;
    // The io.max that holds its cgroup's I/O back, in bytes and in requests a second.
    __u32 limited_disk;
    __u8 limits_writes;
    __u8 is_anothers_limit;  // which matters only if it waits for that one's pages
    struct probe_cgroup limit;
};

// What device-mapper, or the loop driver, makes of a disk.
struct probe_target {
    __u32 backing_disk;
    char type[24];
    __u8 is_out_of_space;
};
