// SPDX-License-Identifier: GPL-2.0
// kvmpt record. selftests/judge looks at these recordings again, with stock perf.
#include <linux/bpf.h>
#include <sched.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "../lib/faults.h"
#include "../lib/test.h"

SCENE(no_entry_is_traced_under_pmis) {
    NEEDS_RIG();
    start_recorder(here, is_debug_kernel() ? OWN_TASKS "--aux-size 64K -o /dev/null"
                                           : "--aux-size 64K -o /dev/null");
    const uint64_t pmis = rig_total(RIG_PMIS);
    start_guests(here, "-vcpus 2");
    const uint64_t exits = repeats(40000), more_pmis = repeats(2000);
    while (count_of(here->kernel_exits) < exits || rig_total(RIG_PMIS) < pmis + more_pmis)
        advance_guests(here, 500);
    stop_guests(here);
    stop_recorder(here, SIGINT);
    EXPECT_EQ(0, leaks(here));
    TH_LOG("%lu exits, %lu PMIs", count_of(here->kernel_exits), rig_total(RIG_PMIS) - pmis);
}

SCENE(two_vms) {
    start_recorder(here, is_debug_kernel() ? OWN_TASKS "--aux-size 64M" : "-a --aux-size 64M");
    start_ftrace("kvm:kvm_exit");
    const pid_t one = spawn("test-vmm -name one -stay -guest mixed -vcpus 2 -rounds 25 >/dev/null");
    const pid_t two = spawn("test-vmm -name two -stay -guest mixed -vcpus 2 -rounds 25 >/dev/null");
    see_off(one, "one"), see_off(two, "two");
    stop_recorder(here, SIGTERM);
    EXPECT_TRUE(said("of 2 VMs") && said("nothing lost"));
    save_ftrace();
    scene_conclude(here);
    EXPECT_EQ(0, run("kvmpt verify"));
    EXPECT_EQ(0, run("find perf.data -maxdepth 1 -name '*data' -perm /077"));
    EXPECT_STREQ("", output);
}

SCENE(model) {
    NEEDS_RIG();
    rig(RIG_SET_BRANCH_LOG, 1);
    must("kvmpt record --aux-size 64M -- test-vmm -guest mixed -rounds 10 -vcpus 2");
    rig(RIG_SET_BRANCH_LOG, 0);
    must("cp /rig/branches .");
    scene_conclude(here);
}

ONCE(command_gives_its_status) {
    EXPECT_EQ(7, run("kvmpt record --no-pt -- sh -c 'exit 7'"));
    EXPECT_EQ(2, run("kvmpt record --no-pt -- no-such-program"));
    EXPECT_TRUE(said("cannot run no-such-program"));
    EXPECT_EQ(0, access("perf.data.old/data", R_OK));
}

static void record_while_both_run(struct scene* in, const volatile uint64_t* other,
                                  const char* options) {
    start_recorder(in, options);
    advance_guests(in, 10), advance(other, 10);
    stop_recorder(in, SIGINT);
}

ONCE(running_vm_is_found) {
    // On one CPU and at low priority, the guests leave the emulator to the recorder.
    move_to_cpu(0, 0);
    const volatile uint64_t* others_rounds = open_progress("other");
    const pid_t other = spawn("nice -n 10 test-vmm -name other -progress other");
    advance(others_rounds, 1);
    start_guests(here, "-name guest=web1,debug-threads=on");
    must("renice -n 10 -p $(ls /proc/%d/task)", here->guests);
    EXPECT_EQ(2, run("kvmpt record --vm web2"));
    EXPECT_TRUE(said("web1"));
    record_while_both_run(here, others_rounds, "--vm web1");
    must("kvmpt report");
    EXPECT_TRUE(said("web1:") && !strstr(output, "other:"));
    char by_pid[64];
    snprintf(by_pid, sizeof(by_pid), "--no-pt -o by-pid -p %d", other);
    record_while_both_run(here, others_rounds, by_pid);
    must("kvmpt report -i by-pid");
    EXPECT_TRUE(said("other:") && !strstr(output, "web1:"));
}

ONCE(cpus_are_selected) {
    start_recorder(here, "-C 1 --snapshot");
    must("taskset -c 0 test-vmm -rounds 100");
    const uint64_t elsewhere = count_of(here->kernel_exits);
    must("taskset -c 1 test-vmm -rounds 100");
    stop_recorder(here, SIGINT);
    EXPECT_EQ(count_of(here->kernel_exits) - elsewhere, accounted_exits());
}

SCENE(snapshot) {
    NEEDS_PT();
    const uint64_t buffer = 256 << 10;
    char options[64];
    snprintf(options, sizeof(options), "--snapshot --aux-size %lu", buffer);
    start_recorder(here, options);
    start_guests(here, "");
    advance_guests(here, 3000);
    wait_until_traced(0), wait_until_traced(1);
    // The guest has a CPU of its own, on which it would lap the buffer during the copy.
    move_guests(here, 1);
    move_to_cpu(here->recorder, 0);
    kill(here->recorder, SIGUSR2);
    advance_guests(here, 3000);
    scene_conclude(here);
    EXPECT_EQ(0, number_after("\"trace_full\":"));
    must("stat -c %%s perf.data/data");
    EXPECT_LT(number_after(""), 200 * count_of(here->kernel_exits) + 8 * buffer);
}

ONCE(vmm_is_deleted_or_in_a_chroot) {
    NEEDS_PT();
    // Only the VMMs run on the traced CPU.
    move_to_cpu(0, 1);
    must(
        "mkdir -p jail/dev && vmm=$(command -v test-vmm) && cp $vmm gone && cp $vmm jail/jailed && "
        "cp -a /dev/kvm jail/dev &&"
        "cp -L --parents $(ldd $vmm | grep -o '/[^ ]*') jail");
    here->guests = spawn("taskset -c 0 ./gone -progress progress");
    advance_guests(here, 1);
    freeze(here->guests);
    must("rm gone");
    start_recorder(here, "-C 0 --aux-size 64M");
    kill(here->guests, SIGCONT);
    advance_guests(here, 100);
    freeze(here->guests);
    wait_until_recorded("\"command\":\"gone\"");
    stop_guests(here);
    const uint64_t rounds = *here->rounds;
    must("touch jail/progress && mount --bind progress jail/progress");
    here->guests = spawn("taskset -c 0 chroot jail /jailed -progress progress");
    WAIT_FOR(*here->rounds > rounds + 100);
    freeze(here->guests);
    wait_until_recorded("\"command\":\"jailed\"");
    stop_recorder(here, SIGINT);
    EXPECT_TRUE(said("nothing lost"));
    stop_guests(here);
    must("umount jail/progress && rm -r jail");
}

// Sends one packet through a new BPF program.
static void run_bpf(void) {
    const struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 1},
                                    {.code = BPF_JMP | BPF_EXIT}};
    union bpf_attr load = {.prog_type = BPF_PROG_TYPE_SOCKET_FILTER,
                           .insn_cnt = 2,
                           .insns = (uintptr_t)code,
                           .license = (uintptr_t)"GPL",
                           .prog_name = "passing"};
    const int program =
        (int)syscall(SYS_bpf, BPF_PROG_LOAD, &load, offsetof(union bpf_attr, prog_ifindex));
    int ends[2];

    if (program < 0 || socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) ||
        setsockopt(ends[1], SOL_SOCKET, SO_ATTACH_BPF, &program, sizeof(program)) ||
        write(ends[0], "", 1) < 0)
        err(1, "BPF");
    wait_until_recorded("_passing");
    close(program), close(ends[0]), close(ends[1]);
}

SCENE(kernel_code_changes) {
    NEEDS_RIG();
    start_recorder(here, OWN_TASKS "--aux-size 64M");
    must(
        "echo 1 >/sys/kernel/tracing/events/kvm/kvm_pio/enable && test-vmm -rounds 50 &&"
        "echo 0 >/sys/kernel/tracing/events/kvm/kvm_pio/enable && test-vmm -rounds 50");
    run_bpf();
    must("/busybox/insmod $RIG_MODULES/rig/long_interrupt.ko");
    wait_until_recorded("slow_nic_interrupt");
    must(
        "echo 1 >/sys/module/long_interrupt/parameters/milliseconds && /busybox/rmmod "
        "long_interrupt");
    scene_conclude(here);
}

// An interrupt can come between the resume and the exit's record. Stack dumps there make as many
// calls, and do so in every exit. Guest state keeps the exits from the module's short cut.
ONCE(exit_is_recorded_late) {
    NEEDS_RIG();
    if (access("/sys/kernel/tracing/set_ftrace_filter", F_OK))
        SKIP(return, "this kernel has no function tracer");
    must(
        "cd /sys/kernel/tracing/instances && for name in $(seq -f late%%g 8); do mkdir $name &&"
        "echo kvmpt_record_exit:stacktrace >$name/set_ftrace_filter || exit; done");
    EXPECT_EQ(0, run("kvmpt record --guest-state --aux-size 64M -- test-vmm -rounds 20"));
    must("rmdir /sys/kernel/tracing/instances/late*");
    scene_conclude(here);
}

ONCE(terminal_gets_a_status_line) {
    must(DEFINE_SEE
         "(see 'exits of'; printf '\\3') |"
         "script -qfec 'stty cols 80; exec kvmpt record --no-pt' screen");
    EXPECT_TRUE(said("\r0 exits of 0 VMs"));
}

ONCE(host_without_pt_records_exits) {
    if (has_pt()) SKIP(return, "this host has Intel PT");
    EXPECT_EQ(2, run("kvmpt record --require-pt"));
    EXPECT_TRUE(said("no Intel PT"));
    must("kvmpt record -- test-vmm -rounds 100");
    EXPECT_TRUE(said("no Intel PT; recording exits alone"));
    scene_conclude(here);
}

TEST_HARNESS_MAIN
