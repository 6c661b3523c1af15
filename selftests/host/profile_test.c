// SPDX-License-Identifier: GPL-2.0
// What a real host's CPU and programs do to a trace. scripts/test runs it with each --profile, and
// selftests/judge compares the trees with the model's record of calls.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "../lib/qemu.h"
#include "../lib/test.h"

#define DISK_IO                                                                              \
    "while read blocks; do for way in \"if=/dev/vda of=/dev/null iflag\" "                   \
    "\"if=/dev/zero of=/dev/vda oflag\"; do /busybox dd $way=direct bs=4096 count=$blocks; " \
    "done; /busybox echo did $blocks; done"

static void do_disk_io(int keys, int blocks) {
    char done[32];

    snprintf(done, sizeof(done), "did %d", blocks);
    dprintf(keys, "%d\n", blocks);
    wait_for_console(done);
    must("grep '^%d+0 records out' console && ! grep 'dd:' console", blocks);
}

static pid_t vcpu_of(pid_t qemu) {
    must("echo tid $(grep -l '^CPU 0/KVM' /proc/%d/task/*/comm | cut -d/ -f5)", qemu);
    return (pid_t)number_after("tid ");
}

static void set_tracepoint(const char* name, bool is_on) {
    char path[128];

    snprintf(path, sizeof(path), "/sys/kernel/tracing/events/kvm/%s/enable", name);
    const int file = open(path, O_WRONLY | O_CLOEXEC);
    if (dprintf(file, "%d", is_on) != 1) err(1, "%s", path);
    close(file);
}

// QEMU handles this signal on the vCPU's thread. The tracepoints are static keys and static calls.
static pid_t start_disturbing(pid_t qemu) {
    const pid_t vcpu = vcpu_of(qemu), child = fork();

    if (child) return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int round = 0;; round++) {
        set_tracepoint(round & 2 ? "kvm_mmio" : "kvm_inj_virq", !(round & 1));
        for (int i = 0; i < 10; i++, usleep(5000)) syscall(SYS_tgkill, qemu, vcpu, SIGUSR1);
    }
}

SCENE(linux_does_disk_io) {
    NEEDS_RIG();
    must(
        "mkfifo keys && truncate -s 16M disk && grep . /sys/devices/system/cpu/vulnerabilities/* "
        ">mitigations");
    const int keys = open("keys", O_RDWR | O_CLOEXEC);
    const pid_t qemu =
        spawn("env GUEST_INPUT=keys GUEST_DISK=disk linux-guest '%s' >console", DISK_IO);
    wait_for_console("the guest is up");
    do_disk_io(keys, 1);

    rig(RIG_SET_CALL_LOG, 1);
    start_recorder(here, "--vm linux --aux-size 128M -o calm");
    // Each request is an exit. The judge wants 2,000, and a fast machine has few of the timer's.
    do_disk_io(keys, 1000);
    stop_recorder(here, SIGINT);
    EXPECT_TRUE(said("nothing lost"));

    start_recorder(here, "--vm linux --aux-size 128M -o disturbed");
    const pid_t disturber = start_disturbing(qemu);
    rig(RIG_SET_PMI_PERIOD, 9973);
    do_disk_io(keys, 60);
    rig(RIG_SET_PMI_PERIOD, 0);
    EXPECT_EQ(128 + SIGKILL, finish(disturber, SIGKILL));
    stop_recorder(here, SIGINT);
    EXPECT_TRUE(said("nothing lost"));

    finish(qemu, SIGKILL);
    set_tracepoint("kvm_mmio", false);
    set_tracepoint("kvm_inj_virq", false);
    EXPECT_EQ(0, leaks(here));
    EXPECT_EQ(0, rig_total(RIG_BAD_CONFIGS));
    must("rm keys disk");
}

// It looks at an argument, as Firecracker's does, so the kernel runs it at each system call.
static void add_seccomp_filter(void) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0xdeadbeef, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_LOG),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}))
        err(1, "seccomp");
}

SCENE(seccomp_filters_are_saved) {
    NEEDS_RIG();
    add_seccomp_filter();
    start_recorder(here, OWN_TASKS "--aux-size 64M");
    add_seccomp_filter();
    // Nothing tells of a new filter, so several checkpoints pass without its code.
    wait_for_checkpoints("perf.data/data", 4);
    see_off(spawn("test-vmm -name confined -stay -rounds 50 >/dev/null"), "confined");
    scene_conclude(here);
}

SCENE(doctor_traces_a_vm_of_its_own) {
    NEEDS_PT();
    must("strip -o stripped $(command -v kvmpt)");
    EXPECT_EQ(0, run("./stripped doctor --trace >doctor; status=$?; cat doctor; exit $status"))
    TH_LOG("%s", output);
    EXPECT_TRUE(said("40 of its 40 calls") && said("500 of the guest's 500") && said("is right"));
    EXPECT_EQ(0, leaks(here));
    must("rm stripped");
}

// The kernel's driver uses a single range only for a snapshot buffer of one page.
SCENE(single_range_is_paused_too) {
    NEEDS_RIG();
    if (strcmp(getenv("RIG_PROFILE"), "plain") == 0) SKIP(return, "needs scripts/vm --profile");
    rig(RIG_SET_INTEL_VENDOR, 1);
    must("kvmpt perf record -Se -m,1 -e intel_pt// -- test-vmm -rounds 200");
    EXPECT_GT(rig_total(RIG_SINGLE_RANGE_BYTES), 100000);
    EXPECT_EQ(0, leaks(here));
}

TEST_HARNESS_MAIN
