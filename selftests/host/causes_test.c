// SPDX-License-Identifier: GPL-2.0
// Stalls whose cause is not what ends them, with a busy bystander on the vCPU's CPU. The file
// "stalls" says when each was. selftests/judge/test_causes.py has their causes.
#include "../lib/test.h"
#include "causes/kernel.h"
#include "causes/pauses.h"

#define OPTIONS "--slower-than 400ms --slow-io 1s "

static void play(const char* name, void (*stall)(void)) {
    const char* only = getenv("ONLY_STALLS");
    if (only && !strstr(only, name)) return;
    begin_scene();
    stall();
    note_scene(name, scene_began);
    // A storm's end shows only after a while.
    usleep(300000);
}

#define PLAY(stall) play(#stall, stall)

static pid_t prepare_host(void) {
    move_to_cpu(0, MAIN_CPU);
    must("mount -t cgroup2 none " CGROUPS " && cd " CGROUPS
         " && mkdir web1 spare && "
         "echo +cpu +memory +io >cgroup.subtree_control && echo 1 >spare/cpu.idle");
    must(
        "modprobe dummy && ip link set lo up && ip link add wan type dummy && ip addr add "
        "192.0.2.1/24 dev wan && "
        "ip link set wan up && /busybox/insmod $RIG_MODULES/rig/long_work.ko");
    prepare_disks();
    start_qemu();
    start_errand_vm(WEB1, VCPU_CPU);
    const pid_t bystander = start_task("bystander", VCPU_CPU);
    if (bystander) return bystander;
    put(CGROUPS "/spare/cgroup.procs", "0");
    spin_until(UINT64_MAX);
    return 0;
}

static void play_catalogue(void) {
    PLAY(full_datastore);
    PLAY(save_to_file);
    PLAY(stop_and_save);
    PLAY(stop_and_send);
    PLAY(post_copy);
    if (qemu.pid) finish(qemu.pid, SIGKILL);
    PLAY(swapped_by_limit);
    PLAY(silent_unix_peer);
    PLAY(stopped_unix_peer);
    PLAY(silent_pipe);
    PLAY(slow_local_tcp_peer);
    PLAY(stopped_local_tcp_peer);
    PLAY(silent_host);
    PLAY(lost_packets);
    PLAY(stopped_fuse_daemon);
    PLAY(slow_pager);
    PLAY(mmap_lock);
    PLAY(kernel_mutex);
    PLAY(workqueue);
    PLAY(really_slow_disk);
    PLAY(io_max);
    PLAY(writeback_under_io_max);
    PLAY(writeback_under_anothers_io_max);
    PLAY(frozen_files);
    PLAY(journal_commit);
    PLAY(writeback);
    PLAY(dirty_limit);
    PLAY(queue_filled_by_others);
    PLAY(slow_member_of_dm);
    PLAY(slow_member_of_md);
    PLAY(slow_disk_behind_loop);
    PLAY(copy_for_snapshot);
    PLAY(full_thin_pool);
    PLAY(multipath_nvme);
    PLAY(first_touches);
    PLAY(shared_caller);
    PLAY(low_cpu_weight);
    PLAY(high_nice);
    PLAY(receive_softirq);
    PLAY(hang_on_mmap_lock);
}

static void clear_host(pid_t bystander) {
    finish(bystander, SIGKILL);
    run("dmsetup resume --noudevsync stuck");
    finish(vm->pid, SIGKILL);
    must("umount -l ssd hdd small && rm -f *.in *.out " IMAGE);
}

static void record_catalogue(struct scene* in, const char* options) {
    const pid_t bystander = prepare_host();
    move_to_cpu(0, RECORDERS_CPU);
    start_recorder(in, options);
    move_to_cpu(0, MAIN_CPU);
    wait_until_named("db2");
    play_catalogue();
    stop_recorder(in, SIGINT);
    clear_host(bystander);
}

// Each needs a host of its own.
SCENE(causes_with_pt) {
    NEEDS_RIG();
    record_catalogue(here, OPTIONS "--require-pt --aux-size 8M");
    EXPECT_EQ(0, leaks(here));
}

SCENE(causes_without_pt) {
    if (!is_emulated()) SKIP(return, "needs the emulated host");
    record_catalogue(here, OPTIONS "--no-pt");
}

// scripts/capture keeps this for the replays.
ONCE(causes_for_replay) {
    if (!is_emulated()) SKIP(return, "needs the emulated host");
    const pid_t bystander = prepare_host();
    here->recorder =
        spawn("taskset -c %d capture %d stalls capture all 2>log", RECORDERS_CPU, vm->pid);
    wait_for_lines("log", "^watching", 2);
    play_catalogue();
    kill(here->recorder, SIGINT);
    WAIT_FOR(run("grep -q unwinding log") == 0);
    clear_host(bystander);
    stop_recorder(here, 0);
}

TEST_HARNESS_MAIN
