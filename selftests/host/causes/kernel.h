// SPDX-License-Identifier: GPL-2.0
// Waits for the kernel's locks, its works, its memory and its CPUs.
#pragma once

#include <linux/if_packet.h>
#include <net/if.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "disks.h"

enum { SWAPPED_PAGES = 2 << 20, FRESH_PAGES = 16 << 20 };

// The guest never touches it.
static void map_image(void) {
    char* place = (char*)vm->ram + GUEST_RAM_SIZE - 4096;
    OK(mmap(place, 4096, PROT_READ, MAP_SHARED | MAP_FIXED, open_image(O_RDONLY), 0));
    OK(madvise(place, 4096, MADV_RANDOM));
}

static void allocate(void) {
    munmap(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
}

// /proc/PID/mem keeps the lock while it fetches a page.
static pid_t hold_mmap_lock(void) {
    run_on_vcpu(map_image);
    const pid_t monitor = start_task("monitor", MAIN_CPU);
    if (!monitor) {
        char path[64];
        snprintf(path, sizeof(path), "/proc/%d/mem", vm->pid);
        _exit(pread(open(path, O_RDONLY), buffer, 1, (off_t)(vm->ram + GUEST_RAM_SIZE - 4096)) < 0);
    }
    wait_until_stuck(monitor);
    return monitor;
}

static void mmap_lock(void) {
    use_image("/dev/slowhdd");
    const pid_t monitor = hold_mmap_lock();
    run_on_vcpu(allocate);
    finish(monitor, 0);
}

// Threads take turns at a file's position by a mutex.
static int shared_file;
static void write_at_length(void) {
    shared_file = open_image(O_WRONLY | O_DIRECT);
    OK(write(shared_file, buffer, 7 << 20));
}
static void seek(void) { OK(lseek(shared_file, 0, SEEK_SET)); }

static void kernel_mutex(void) {
    use_image("hdd/web1.img");
    begin_errand(ON_IO_THREAD, write_at_length);
    wait_until_stuck(vm->threads[ON_IO_THREAD]);
    run_on_vcpu(seek);
}

#define LONG_WORK "/sys/module/long_work/parameters/milliseconds"

static void reset_device(void) { OK(read((int)OK(open(LONG_WORK, O_RDONLY)), buffer, 16)); }

static void workqueue(void) {
    const pid_t queuer = start_task("fwupdate", MAIN_CPU);
    if (!queuer) put(LONG_WORK, "2000"), _exit(0);
    finish(queuer, 0);
    run_on_vcpu(reset_device);
}

static void touch_some_pages(void) { let_guest_touch(SWAPPED_PAGES, 4 << 20, 4096); }

static void set_swap_delay(int milliseconds) {
    must(
        "dmsetup reload slowswap --table '0 32768 delay /dev/ram3 0 %d /dev/ram3 0 0' && "
        "dmsetup resume --noudevsync slowswap",
        milliseconds);
}

static void touch_one_page(void) { let_guest_touch(SWAPPED_PAGES, 4096, 4096); }

// Only the guest's memory may go.
static void lock_vmm_in_memory(void) {
    OK(mlockall(MCL_CURRENT | MCL_ONFAULT));
    OK(munlock(vm->ram + SWAPPED_PAGES, GUEST_RAM_SIZE - SWAPPED_PAGES));
}

static void swapped_by_limit(void) {
    map_disk("slowswap", "0 32768 linear /dev/ram3 0");
    run_on_vcpu(touch_some_pages);
    run_on_vcpu(lock_vmm_in_memory);
    must(
        "echo 0 >/proc/sys/vm/page-cluster && /busybox/mkswap /dev/mapper/slowswap && "
        "/busybox/swapon /dev/mapper/slowswap");
    // A page that was just written out may stay in the swap cache.
    for (int pass = 0; pass < 3; pass++) must("echo 1M >" WEB1 "/memory.high");
    put(WEB1 "/memory.high", "max");
    set_swap_delay(STALL_MS);
    begin_scene();
    run_on_vcpu(touch_one_page);
    set_swap_delay(0);
    must("/busybox/swapoff /dev/mapper/slowswap");
}

static void touch_fresh_pages(void) {
    OK(madvise(vm->ram + FRESH_PAGES, 224 << 20, MADV_HUGEPAGE));
    OK(madvise(vm->ram + FRESH_PAGES, 224 << 20, MADV_DONTNEED));
    let_guest_touch(FRESH_PAGES, 224 << 20, 2 << 20);
}

// The emulator's slow entries count as the guest's time, and would outweigh the clearing of a small
// page.
static void first_touches(void) {
    for (const uint64_t end = perf_now() + STALL_MS * 1000000UL; perf_now() < end;)
        run_on_vcpu(touch_fresh_pages);
}

static void spin_until(uint64_t end) {
    while (perf_now() < end) continue;
}

__attribute__((noinline)) static void copy_row(void) { spin_until(perf_now() + 400000); }

__attribute__((noinline)) static void wait_for_display(void) { usleep(400); }

__attribute__((noinline)) static void wait_for_encoder(void) { poll(NULL, 0, 1); }

__attribute__((noinline)) static void redraw_screen(void) {
    for (const uint64_t end = perf_now() + STALL_MS * 1000000UL; perf_now() < end;) {
        copy_row();
        wait_for_display();
        wait_for_encoder();
    }
}

static void shared_caller(void) { run_on_vcpu(redraw_screen); }

static void run_four_encoders(const char* members) {
    pid_t encoders[4];
    for (int i = 0; i < 4; i++) {
        encoders[i] = start_task("encoder", MAIN_CPU);
        if (encoders[i]) continue;
        put(members, "0");
        move_to_cpu(0, VCPU_CPU);
        _exit((spin_until(perf_now() + STALL_MS * 2000000UL), 0));
    }
    for (int i = 0; i < 4; i++) finish(encoders[i], 0);
}

static void low_cpu_weight(void) {
    must("mkdir " CGROUPS "/batch && echo 400 >" CGROUPS "/batch/cpu.weight && echo 1 >" WEB1
         "/cpu.weight");
    begin_scene();
    run_four_encoders(CGROUPS "/batch/cgroup.procs");
    put(WEB1 "/cpu.weight", "100");
}

static void high_nice(void) {
    OK(setpriority(PRIO_PROCESS, vm->threads[ON_VCPU], 19));
    run_four_encoders(WEB1 "/cgroup.procs");
    OK(setpriority(PRIO_PROCESS, vm->threads[ON_VCPU], 0));
}

// Returns how many nanoseconds that took.
static uint64_t send_packets_to_self(uint64_t count) {
    const struct sockaddr_ll link = {.sll_family = AF_PACKET,
                                     .sll_ifindex = (int)if_nametoindex("lo")};
    const uint8_t frame[64] = {[12] = 8, 0, 0x45, 0, 0, 50, [22] = 64, 17};
    const int sender = (int)OK(socket(AF_PACKET, SOCK_RAW, 0));
    const uint64_t began = perf_now();
    for (uint64_t i = 0; i < count; i++)
        OK(sendto(sender, frame, sizeof(frame), 0, (const void*)&link, sizeof(link)));
    const uint64_t took = perf_now() - began;
    close(sender);
    return took;
}

// Each packet goes through half a million filters, on the vCPU's CPU.
static void receive_softirq(void) {
    must(
        "modprobe -a sch_ingress cls_u32 && { echo qdisc add dev lo ingress; f='filter add dev lo "
        "parent ffff: prio 1 protocol ip'; "
        "for t in 1 2 3 4 5 6; do echo $f handle $t: u32 divisor 1; done; "
        "for t in 5 4 3 2 1; do for i in $(seq 14); do echo $f u32 ht $t: match u32 0 0 link $((t "
        "+ 1)):; done; done; "
        "echo $f u32 ht 800: match u32 0 0 link 1:; } | tc -batch -");
    // Without RPS, the sender runs the filters itself. A fixed count of packets would keep a slow
    // machine's CPU for so long that RCU reports a stall.
    const uint64_t time_of_packet = send_packets_to_self(4) / 4;
    must("echo 2 >/sys/class/net/lo/queues/rx-0/rps_cpus");
    begin_scene();
    send_packets_to_self(1 + 2UL * STALL_MS * 1000000 / time_of_packet);
    // The filters can go only once no packet is in them.
    let_it_last();
    must("tc qdisc del dev lo ingress && echo 0 >/sys/class/net/lo/queues/rx-0/rps_cpus");
}

// It lasts until the recorder has stopped.
static void hang_on_mmap_lock(void) {
    map_disk("stuck", "0 16384 linear /dev/ram3 0");
    use_image("/dev/mapper/stuck");
    must("dmsetup suspend --nolockfs stuck");
    hold_mmap_lock();
    begin_errand(ON_VCPU, allocate);
    wait_until_stuck(vm->threads[ON_VCPU]);
    let_it_last();
}
