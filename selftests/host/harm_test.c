// SPDX-License-Identifier: GPL-2.0
// What the recorder reads of other processes, and that they never notice. The witnesses are the
// kernel's count of their pages in swap, and its own tracing.
#include <fcntl.h>
#include <sched.h>

#include "../lib/qemu.h"
#include "../lib/test.h"

#define FLIGHT "--slower-than 400ms --no-pt"
#define VM "/sys/fs/cgroup/swapped"
#define TRACING "/sys/kernel/tracing"

#define NEEDS_CHAINS()                                           \
    if (!is_emulated()) SKIP(return, "needs the emulated host"); \
    if (is_debug_kernel()) SKIP(return, "the debug kernel has no BTF, and so no chains")

static void start_swap(int read_ms) {
    must(
        "mount -t cgroup2 none /sys/fs/cgroup && echo +memory "
        ">/sys/fs/cgroup/cgroup.subtree_control && mkdir " VM);
    must("modprobe brd rd_nr=1 rd_size=524288 && modprobe dm-delay && /busybox/mkswap /dev/ram0");
    must("dmsetup create --noudevsync swap --table '0 1048576 delay /dev/ram0 0 %d /dev/ram0 0 0'",
         read_ms);
    must("/busybox/swapon /dev/dm-0");
}

static void stop_swap(void) {
    must("/busybox/swapoff /dev/dm-0 && dmsetup remove --noudevsync swap && rmmod brd");
    must("rmdir " VM " && umount /sys/fs/cgroup");
}

static pid_t spawn_in_cgroup(const char* command) {
    return spawn("sh -c 'echo $$ >" VM "/cgroup.procs && exec \"$@\"' - %s", command);
}

// The write fails, since less than that is there.
static void swap_out(void) { run("echo 1G >" VM "/memory.reclaim"); }

static uint64_t kib_in_swap(pid_t process) {
    must("cat /proc/%d/status", process);
    return number_after("VmSwap:");
}

static void watch_mmap_locks(void) {
    must("echo 'comm == \"kvmpt\"' >" TRACING "/events/mmap_lock/filter");
    start_ftrace("mmap_lock_start_locking");
}

// How many address spaces the recorder has locked, its own included. Ask before it stops: newer
// kernels patch their code through one more.
static uint64_t locked_address_spaces(void) {
    save_ftrace();
    must("grep -o 'mm=[^ ]*' ftrace | sort -u | wc -l && rm ftrace");
    return number_after("");
}

// The recorder first hears of this VM when it is stalled, and all in swap.
static void swap_out_new_vm(struct scene* in) {
    freeze(in->recorder);
    const uint64_t goal = *in->rounds + 10;
    in->guests = spawn_in_cgroup("test-vmm -name web1 -guest working -progress progress");
    WAIT_FOR(*in->rounds >= goal);
    freeze(in->guests);
    WAIT_FOR((swap_out(), !run("grep -x 'anon 0' " VM "/memory.stat")));
}

SCENE(stalled_vmm_keeps_its_lock_and_its_pages_in_swap) {
    NEEDS_CHAINS();
    start_swap(0);
    start_recorder(here, FLIGHT);
    swap_out_new_vm(here);
    const uint64_t swapped = kib_in_swap(here->guests);
    watch_mmap_locks();
    kill(here->recorder, SIGCONT);
    wait_until_recorded("\"stacks\"");
    EXPECT_GE(1, locked_address_spaces());
    stop_recorder(here, SIGINT);
    EXPECT_EQ(swapped, kib_in_swap(here->guests));
    must("kvmpt explain");
    EXPECT_TRUE(said("VM web1:") && said("stopped by SIGSTOP"));
    stop_guests(here);
    stop_swap();
}

SCENE(command_line_stays_in_swap) {
    if (!is_emulated()) SKIP(return, "needs the emulated host");
    start_swap(0);
    start_recorder(here, "--no-pt");
    swap_out_new_vm(here);
    const uint64_t swapped = kib_in_swap(here->guests);
    kill(here->recorder, SIGCONT);
    stop_recorder(here, SIGINT);
    EXPECT_TRUE(said("is in swap") && said("of 1 VM"));
    EXPECT_EQ(2, run("kvmpt record --no-pt --vm web1 --duration 1ms"));
    EXPECT_TRUE(said("command line is in swap") && number_after("with -p: ") == here->guests);
    EXPECT_EQ(swapped, kib_in_swap(here->guests));

    // Other pages in swap do not hide the name.
    must("cat /proc/%d/cmdline", here->guests);
    EXPECT_GT(kib_in_swap(here->guests), 0);
    must("kvmpt record --no-pt --vm web1 --duration 1ms");
    stop_guests(here);
    stop_swap();
}

// Before Linux 6.1.36 these take a lock that an interrupt must not.
SCENE(stacks_are_taken_without_the_kernels_user_copies) {
    NEEDS_CHAINS();
    const struct qemu qemu = qemu_start("");
    start_recorder(here, FLIGHT);
    must("cd " TRACING
         " && echo copy_from_user_nofault strncpy_from_user_nofault >set_ftrace_filter"
         " && echo function >current_tracer");
    must("test-vmm -rounds 10");
    qemu_send(&qemu, "sum 0 0xffffffff");
    // Only a sample of the running main thread has that function.
    WAIT_FOR(
        !run("kvmpt explain --json --slowest 9 | grep kvm_cpu_exec | grep -q address_space_ldub"));
    stop_recorder(here, SIGINT);
    finish(qemu.pid, SIGKILL);
    must("rm *.in *.out && cd " TRACING
         " && grep _nofault trace | wc -l && echo nop >current_tracer");
    EXPECT_EQ(0, number_after(""));
}

SCENE(huge_and_hidden_pages_are_read) {
    NEEDS_CHAINS();
    must("echo 1 >/proc/sys/vm/nr_hugepages");
    start_recorder(here, FLIGHT);
    must(
        "for kind in huge hidden; do test-vmm -rounds 10 -move-arguments $kind -name is-$kind; "
        "done");
    stop_recorder(here, SIGINT);
    must("echo 0 >/proc/sys/vm/nr_hugepages && kvmpt report --json");
    EXPECT_TRUE(said("\"is-huge\"") && said("\"is-hidden\""));
}

// Its mutex has the holder's tid of that namespace.
ONCE(lock_holder_is_found_in_a_container) {
    NEEDS_CHAINS();
    start_recorder(here, FLIGHT);
    must("mkfifo dump");
    const int own = open("/proc/self/ns/pid", O_RDONLY | O_CLOEXEC);
    ASSERT_EQ(0, unshare(CLONE_NEWPID));
    const struct qemu qemu = qemu_start("");
    ASSERT_EQ(0, setns(own, CLONE_NEWPID));
    qemu_send(&qemu, "pmemsave 0 1 dump");
    wait_until_recorded("fifo_open");
    stop_recorder(here, SIGINT);
    finish(qemu.pid, SIGKILL);
    must("rm dump *.in *.out && kvmpt explain --slowest 9");
    EXPECT_TRUE(said("of the VMM's main thread") && said("big lock held"));
}

// Each file begins with a program and holds a secret. "long" goes on, as a guest's memory does.
// Half of the VMs are there before the recorder, and the others come later.
SCENE(guest_memory_is_never_saved) {
    NEEDS_PT();
    const char* kinds[] = {"rwxs:long",  "rwxp:long",  "r-xs:long", "r-xp:long",
                           "rwxs:exact", "rwxp:exact", "r-xs:exact"};
    pid_t vmms[2 * ARRAY_SIZE(kinds)];
    must("sed s/coreutils/ZQXJWVKYQ/ /usr/bin/true | tee exact >long && truncate -s 1M long");
    for (size_t i = 0; i < ARRAY_SIZE(vmms); i++) {
        if (i == ARRAY_SIZE(kinds)) start_recorder(here, "--slower-than 100s --keep 1G");
        vmms[i] = spawn("test-vmm -guest napping -pace 300000000 -name vm%zu -ram %s", i,
                        kinds[i % ARRAY_SIZE(kinds)]);
        WAIT_FOR(!run("ls -l /proc/%d/fd | grep -q kvm-vcpu", vmms[i]));
    }
    for (size_t i = 0; i < ARRAY_SIZE(vmms); i++) {
        char name[16];
        snprintf(name, sizeof(name), "vm%zu", i);
        wait_until_named(name);
    }
    stop_recorder(here, SIGINT);
    EXPECT_TRUE(said("of 14 VMs") && said("nothing lost"));
    for (size_t i = 0; i < ARRAY_SIZE(vmms); i++) finish(vmms[i], SIGKILL);
    must("grep -q ZQXJWVKYQ exact && ls perf.data/images/*/test-vmm perf.data/images/*/libc.so.6");
    EXPECT_EQ(1, run("grep -rl -e ZQXJWVKYQ -e $PWD/long -e $PWD/exact perf.data"))
    TH_LOG("%s", output);
    EXPECT_EQ(0, run("kvmpt verify")) TH_LOG("%s", output);
}

// selftests/judge looks at the chains of each run.
ONCE(linux_guest_in_slow_swap) {
    NEEDS_CHAINS();
    start_swap(30);
    const pid_t qemu = spawn_in_cgroup(
        "taskset -c 1 linux-guest 'while :; do /busybox cat /busybox >/copy; /busybox echo copied; "
        "done' >console");
    wait_for_console("copied");
    for (int i = 0; i < 10; i++) {
        start_recorder(here, "--slower-than 20ms --no-pt");
        watch_mmap_locks();
        WAIT_FOR((swap_out(), sleep(2), !run("grep -aq do_swap_page perf.data/data")));
        EXPECT_GE(1, locked_address_spaces());
        stop_recorder(here, SIGINT);
        must("mv perf.data run-%d", i);
    }
    finish(qemu, SIGKILL);
    stop_swap();
}

TEST_HARNESS_MAIN
