// SPDX-License-Identifier: GPL-2.0
// kvmpt doctor, kvmpt perf, and what record says about a host that is not ready.
#include "../lib/faults.h"
#include "../lib/test.h"

// Both commands fail, with the same words.
#define EXPECT_DIAGNOSIS(prefix, cause, remedy)                            \
    EXPECT_EQ(1, run(prefix " kvmpt doctor"));                             \
    EXPECT_TRUE(said(cause) && said(remedy));                              \
    EXPECT_EQ(2, run(prefix " kvmpt record --require-pt --duration 1ms")); \
    EXPECT_TRUE(said(cause) && said(remedy))

#define ONLY(capabilities) "setpriv --bounding-set -all,+dac_override" capabilities

SCENE(ready_host_passes) {
    NEEDS_RIG();
    EXPECT_EQ(0, run("kvmpt doctor"));
    EXPECT_TRUE(said("cycle-accurate"));
    must("kvmpt --version");
    EXPECT_TRUE(said("\nmodule 0."));
}

SCENE(doctor_finds_a_trace_with_holes) {
    NEEDS_RIG();
    rig(RIG_SET_OVERFLOW_PERIOD, 2000);
    EXPECT_EQ(1, run("kvmpt doctor --trace"));
    EXPECT_TRUE(said("the PT unit overflowed") && said("the result is WRONG"));
}

SCENE(missing_privileges) { EXPECT_DIAGNOSIS(ONLY(""), "CAP_PERFMON", "sudo"); }

SCENE(container_root) { EXPECT_DIAGNOSIS("unshare -Urn", "outside any container", "sudo"); }

// As in a pod without hostPID, with a /proc of its own or the host's.
SCENE(pid_namespace_is_refused) {
    EXPECT_DIAGNOSIS("unshare -pf --mount-proc", "pid namespace", "hostPID");
    const char* commands[] = {
        "--mount-proc kvmpt record --no-module --slower-than 1s --duration 1ms",
        "--mount-proc kvmpt record --vm web1", "kvmpt top --no-module -n 1"};
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
        EXPECT_EQ(2, run("unshare -pf %s", commands[i]));
        EXPECT_TRUE(said("pid namespace") && said("hostPID"));
    }
    EXPECT_NE(0, access("perf.data", F_OK));
}

SCENE(time_namespace_is_refused) {
    if (access("/proc/self/ns/time", F_OK)) SKIP(return, "this kernel has no time namespaces");
    EXPECT_DIAGNOSIS("unshare -Tf --monotonic 1000", "time namespace", "no clock offset");
    must("unshare -Tf kvmpt record --no-pt --duration 1ms");
}

SCENE(debians_paranoid_setting) {
    if (run("grep -x 3 /proc/sys/kernel/perf_event_paranoid"))
        SKIP(return, "perf_event_paranoid is not 3");
    EXPECT_DIAGNOSIS(ONLY(",+perfmon"), "CAP_PERFMON is not enough",
                     "sysctl kernel.perf_event_paranoid=2");
}

SCENE(low_memlock_limit) {
    NEEDS_PT();
    EXPECT_DIAGNOSIS("prlimit --memlock=0 " ONLY(",+sys_admin"), "memlock limit", "--aux-size");
}

SCENE(kcore_is_out_of_reach) {
    NEEDS_PT();
    must(ONLY(",+sys_admin,+ipc_lock") " kvmpt record -- test-vmm -rounds 10");
    EXPECT_TRUE(said("/proc/kcore cannot be read"));
    scene_conclude(here);
}

SCENE(pt_has_another_user) {
    NEEDS_PT();
    pt_open((struct pt_options){.cpu = 1});
    EXPECT_DIAGNOSIS("", "another program is using Intel PT", "setup_test");
}

SCENE(lbr_keeps_pt_away) {
    NEEDS_RIG();
    must(
        "insmod $RIG_MODULES/rig/lbr_user.ko "
        "$(awk '/ x86_(add|del)_exclusive$/ { print substr($3, 5, 3) \"=0x\" $1 }' "
        "/proc/kallsyms)");
    EXPECT_DIAGNOSIS("", "LBR or BTS is in use", "--no-pt");
    must("rmmod lbr_user");
}

SCENE(service_says_its_settings_and_doctor_checks_them) {
    NEEDS_RIG();
    must("mount -t tmpfs none /etc/default && mkdir -p /var/lib/kvmpt");
    must(
        "echo 'export KVMPT_OPTIONS=\"--duration 1 ms --no-pt\"' >/etc/default/kvmpt && kvmpt "
        "service");
    EXPECT_TRUE(strstr(output, "kvmpt: the service catches stalls over 10.0ms and keeps 1 GiB") ==
                output);
    EXPECT_TRUE(said(" 0 caught"));
    EXPECT_EQ(0, access("/var/lib/kvmpt/perf.data/rotating", F_OK));
    // What a crash left must not keep it from starting.
    must("head -c 8192 /dev/zero >/var/lib/kvmpt/perf.data/data && kvmpt service");
    EXPECT_EQ(0, run("kvmpt doctor"));

    must("echo 'KVMPT_OPTIONS=\"--keep 2 gigs\"' >/etc/default/kvmpt");
    EXPECT_EQ(1, run("kvmpt doctor"));
    EXPECT_TRUE(said("the service would not start: /etc/default/kvmpt: 'gigs' is no option"));
    must("umount /etc/default");
}

SCENE(missing_module) {
    NEEDS_RIG();
    must("rmmod kvmpt");
    EXPECT_EQ(1, run("kvmpt doctor"));
    EXPECT_TRUE(said("module is not loaded") && said("modprobe kvmpt") && said("The module would"));
    must(ONLY(",+sys_admin,+ipc_lock") " kvmpt record --no-pt --duration 1ms");
    EXPECT_TRUE(said("module is not loaded") && said("recording exits, without the module"));
    must(
        "cd /proc/sys/kernel && cat perf_event_paranoid >/tmp/paranoid && echo 2 "
        ">perf_event_paranoid");
    EXPECT_DIAGNOSIS(ONLY(",+perfmon,+ipc_lock"), "BPF cannot stand in", "modprobe kvmpt");
    must("cat /tmp/paranoid >/proc/sys/kernel/perf_event_paranoid");
    EXPECT_EQ(2, run("kvmpt perf record -e intel_pt// true"));
    EXPECT_TRUE(said("kvmpt-dkms"));
    must("insmod $RIG_MODULES/kvmpt.ko");
}

// The two names are as long as each other, so swapping them leaves the rest of the BTF whole.
SCENE(changed_tracepoint_is_never_attached) {
    NEEDS_RIG();
    if (access("/sys/kernel/btf/kvm", R_OK)) SKIP(return, "this kernel has no BTF");
    must(
        "rmmod kvmpt && sed 's/btf_trace_kvm_exit/btf_trace_kvm_1234/; "
        "s/btf_trace_kvm_apic\\x00/btf_trace_kvm_exit\\x00/' /sys/kernel/btf/kvm >btf && "
        "mount --bind btf /sys/kernel/btf/kvm");
    EXPECT_NE(0, run("insmod $RIG_MODULES/kvmpt.ko"));
    must("dmesg | tail -3");
    EXPECT_TRUE(said("the kvm_exit tracepoint takes (32, 32, "));
    EXPECT_DIAGNOSIS("", "kvm_exit takes (32, 32, ", "Upgrade kvmpt");
    must("umount /sys/kernel/btf/kvm && insmod $RIG_MODULES/kvmpt.ko");
}

SCENE(hybrid_cpus_get_common_settings) {
    NEEDS_RIG();
    rig(RIG_SET_PLAIN_CPUS, 2);
    must("taskset -c 0 kvmpt record --aux-size 64M -- taskset -c 1 test-vmm -rounds 100");
    EXPECT_EQ(0, rig_total(RIG_BAD_CONFIGS));
    scene_conclude(here);
}

// It wants an Intel CPU, and would list every module's file, which is slow on the emulated host.
static void prepare_for_perf(void) {
    if (!rig_present()) return;
    rig(RIG_SET_INTEL_VENDOR, 1);
    must("mount -t tmpfs none /lib/modules/");
}

static void record_with_perf(struct __test_metadata* _metadata, struct scene* in) {
    prepare_for_perf();
    must(
        "kvmpt perf record -o perf.data -B -N --no-bpf-event -e intel_pt// -m,16M -- sh -c "
        "'test-vmm -rounds 300 && ! rmmod kvmpt && grep TracerPid /proc/$$/status'");
    EXPECT_EQ(0, number_after("TracerPid:"));
    EXPECT_GE(count_of(in->kernel_exits), 300);
    EXPECT_EQ(0, leaks(in));
    EXPECT_EQ(0, run("kvmpt verify")) TH_LOG("%s", output);
}

SCENE(wrapped_perf) {
    NEEDS_PT();
    record_with_perf(_metadata, here);
}

SCENE(wrapped_newest_perf) {
    NEEDS_RIG();
    must("ln -s $RIG_DEPS/perf-newest/usr/bin/perf /tmp/ && echo -n /tmp:$PATH");
    setenv("PATH", output, 1);
    record_with_perf(_metadata, here);
    must("rm /tmp/perf");
}

SCENE(wrapped_perf_refuses_what_cannot_be_paused) {
    NEEDS_RIG();
    if (has_aux_pause()) SKIP(return, "this kernel can pause sampled groups");
    prepare_for_perf();
    EXPECT_EQ(2, run("kvmpt perf record -B -N --aux-sample -e '{intel_pt//,cpu-clock}' -- test-vmm "
                     "-rounds 1"));
    EXPECT_TRUE(said("Leave out --aux-sample"));
    EXPECT_EQ(0, count_of(here->kernel_exits));
}

SCENE(stock_perf_is_flagged) {
    NEEDS_PT();
    prepare_for_perf();
    must(
        "perf record -o perf.data -B -N --no-bpf-event -e intel_pt// -m,16M -- test-vmm -rounds "
        "100");
    EXPECT_EQ(1, run("kvmpt verify"));
    EXPECT_TRUE(said("non-root"));
    must("perf record -o user-only -B -N --no-bpf-event -e intel_pt//u -- test-vmm -rounds 100");
    EXPECT_EQ(1, run("kvmpt verify -i user-only"));
    EXPECT_TRUE(said("cannot tell"));
}

SCENE(perf_kvm_stat) {
    prepare_for_perf();
    if (rig_present()) rig(RIG_SET_INTEL_VENDOR, 0);
    must(
        "perf kvm -o perf.data stat record test-vmm -guest mixed -vcpus 2 "
        "-rounds 50");
    EXPECT_EQ(count_of(here->kernel_exits), accounted_exits());
    EXPECT_EQ(1, run("kvmpt verify"));
    EXPECT_TRUE(said("guest_rip"));
}

TEST_HARNESS_MAIN
