// SPDX-License-Identifier: GPL-2.0
// What a recording says about guests. selftests/judge asks stock perf about each of these.
#include <sched.h>

#include "../lib/test.h"

// The guest runs at this kernel address, and its RAM is at 0x2bd00000.
#define PLACE "0xffffc0de6bd00000"
#define IN_A_CONTAINER "unshare -p --kill-child test-vmm -guest halt -progress progress -name "

static void run_vm(const char* name, const char* options) {
    see_off(spawn("test-vmm -rounds 10 -stay -name %s %s >/dev/null", name, options), name);
}

ONCE(labels) {
    start_recorder(here, "--no-pt");
    run_vm("sparse", "-vcpus 3 -id-step 100 -in-turn");
    run_vm("moving", "-threads 3");
    run_vm("twins", "-vms 2");
    const pid_t left = spawn(IN_A_CONTAINER "left"), right = spawn(IN_A_CONTAINER "right");
    WAIT_FOR(*here->rounds >= 2);
    wait_until_named("left"), wait_until_named("right");
    finish(left, SIGKILL), finish(right, SIGKILL);
    for (int i = 0; i < 2; i++) {
        must("echo 20000 >/proc/sys/kernel/ns_last_pid");
        run_vm(i ? "reused1" : "reused0", "");
    }
    scene_conclude(here);
}

SCENE(secrets) {
    must("kvmpt record -- test-vmm -guest mixed -rounds 50 -place " PLACE);
    scene_conclude(here);
    EXPECT_EQ(0, run("kvmpt verify"));
}

SCENE(guest_state) {
    must("kvmpt record --guest-state -- test-vmm -guest mixed -rounds 50 -place " PLACE);
    scene_conclude(here);
    EXPECT_EQ(1, run("kvmpt verify"));
    EXPECT_TRUE(said("Guest addresses:") && said("recorded with --guest-state"));
}

SCENE(protected_guest_yields_no_state) {
    NEEDS_RIG();
    must(
        "insmod $RIG_MODULES/rig/protected_guest.ko && kvmpt record --no-pt --guest-state -- "
        "test-vmm -guest mixed -rounds 5 && rmmod protected_guest");
    scene_conclude(here);
    EXPECT_EQ(0, run("kvmpt verify"));
}

SCENE(guest_code) {
    NEEDS_PT();
    must(
        "kvmpt record --trace-guest --aux-size 64M -- test-vmm -rounds 3000 -tsc 0x123456789abcde");
    EXPECT_EQ(1, run("kvmpt verify"));
    EXPECT_TRUE(said("Guest trace:") && said("recorded with --trace-guest"));
    EXPECT_EQ(count_of(here->kernel_exits), accounted_exits());
}

static void run_until_recorded(struct scene* scene, const char* name, const char* place) {
    char text[128];

    snprintf(text, sizeof(text), "-guest mixed -name %s -place %s", name, place);
    start_guests(scene, text);
    advance_guests(scene, 20);
    freeze(scene->guests);
    wait_until_named(name);
    stop_guests(scene);
}

// The first has a kallsyms file, the second an ELF file that KASLR has moved, and the third
// nothing.
ONCE(guest_kernels) {
    must(
        "vmm=$(command -v test-vmm) && nm -n $vmm | sed -n 's/^00000000\\(.* [tT] "
        "\\)/ffffffff\\1/p' |"
        "sed 's/^ffffffff0/ffffffff8/; s/ . /&alpha_/' >alpha.kallsyms &&"
        "objcopy --prefix-symbols=beta_ --change-addresses 0xffffffff7e000000 $vmm beta.vmlinux "
        "2>/dev/null");
    start_recorder(here,
                   "--snapshot --aux-size 1M --guest-kernel alpha=alpha.kallsyms "
                   "--guest-kernel beta=beta.vmlinux --guest-kernel wrong=/proc/kallsyms");
    run_until_recorded(here, "alpha", "0xffffffff90000000");
    run_until_recorded(here, "beta", "0xffffffff90000000");
    run_until_recorded(here, "windows", "0xffffffff90000000");
    run_until_recorded(here, "wrong", PLACE);
    stop_recorder(here, SIGINT);
    EXPECT_TRUE(said("/proc/kallsyms does not match"));
    scene_conclude(here);
}

ONCE(compressed) {
    must("kvmpt record -z --aux-size 64M -- test-vmm -guest mixed -rounds 200");
    scene_conclude(here);
}

ONCE(stream) {
    must(
        "kvmpt record --aux-size 64M -o - -- test-vmm -guest mixed -rounds 50 | tee stream | kvmpt "
        "report --json -i -");
    EXPECT_EQ(count_of(here->kernel_exits), number_after("{\"exits\":"));
    must(
        "kvmpt record --no-pt -z --guest-state -o /dev/stdout -- test-vmm -guest mixed -rounds 50 "
        ">exits-only");
}

TEST_HARNESS_MAIN
