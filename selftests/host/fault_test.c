// SPDX-License-Identifier: GPL-2.0
// Faults under a recording. scene_conclude() holds what each must leave true.
#include <poll.h>

#include "../lib/faults.h"
#include "../lib/requests.h"
#include "../lib/test.h"

static void begin(struct scene* in, const char* recorder, const char* guests) {
    start_recorder(in, recorder);
    start_guests(in, guests);
}

SCENE(pmi_at_every_instruction) {
    NEEDS_RIG();
    begin(here, OWN_TASKS "--aux-size 256K", "");
    move_guests(here, 0);
    sweep(here, "kvmpt", "kvmpt_on_kvm_entry");
    sweep(here, "kvmpt", "kvmpt_on_kvm_exit");
    scene_conclude(here);
}

SCENE(pmi_with_skid) {
    NEEDS_RIG();
    begin(here, "--aux-size 64K", "");
    for (int skid = 1; skid < 20000; skid = skid * 3 / 2 + 1) {
        rig(RIG_SET_SKID, skid);
        advance_guests(here, 100);
    }
    scene_conclude(here);
}

SCENE(full_buffer_on_each_cpu) {
    NEEDS_RIG();
    begin(here, "--aux-size 256K", "");
    for (int cpu = 0; cpu < 2; cpu++) {
        const uint64_t stops = rig(RIG_BUFFER_STOPS, cpu);
        move_guests(here, cpu);
        wait_until_traced(cpu);
        freeze(here->recorder);
        advance_guests(here, 2000);
        TH_LOG("CPU %d stopped %lu times by itself", cpu, rig(RIG_BUFFER_STOPS, cpu) - stops);
        kill(here->recorder, SIGCONT);
        wait_until_traced(cpu);
    }
    scene_conclude(here);
    EXPECT_GE(number_after("\"trace_full\":"), 2);
}

SCENE(overflow) {
    NEEDS_RIG();
    begin(here, OWN_TASKS "--aux-size 64M", "");
    const uint64_t overflows = rig_total(RIG_OVERFLOWS);
    rig(RIG_SET_OVERFLOW_PERIOD, 20011);
    advance_guests(here, 1000);
    rig(RIG_SET_OVERFLOW_PERIOD, 0);
    scene_conclude(here);
    EXPECT_GT(rig_total(RIG_OVERFLOWS), overflows + 10);
}

SCENE(tiny_watermark_does_not_starve_the_guest) {
    NEEDS_RIG();
    begin(here, "--no-pt", "");
    move_guests(here, 1);
    const struct pt pt = pt_open((struct pt_options){.cpu = 1, .watermark = 1});
    const uint64_t rounds = *here->rounds, exits = count_of(here->kernel_exits);
    while (*here->rounds < rounds + 1000 && count_of(here->kernel_exits) < exits + 10000) {
        poll(&(struct pollfd){pt.fd, POLLIN}, 1, 10);
        pt_discard(&pt);
    }
    EXPECT_GE(*here->rounds, rounds + 1000);
    wait_until_traced(1);
    scene_conclude(here);
}

SCENE(other_programs_use_pt) {
    NEEDS_RIG();
    begin(here, "--no-pt", "-vcpus 2");
    for (int i = 0; i < 4 * FOREIGN_USES; i++) {
        use_pt_like_another_program(here, i % FOREIGN_USES, i % 2);
        ASSERT_EQ(0, leaks(here)) TH_LOG("use %d", i % FOREIGN_USES);
    }
    scene_conclude(here);
}

SCENE(vcpus_migrate) {
    begin(here, OWN_TASKS, "-vcpus 2 -guest mixed");
    for (int i = 0; i < 40; i++) move_guests(here, i % 2), advance_guests(here, 2);
    scene_conclude(here);
}

SCENE(cpus_go_and_come) {
    NEEDS_RIG();
    set_cpu_online(1, false);
    begin(here, "--aux-size 1M", "-vcpus 2");
    for (int i = 0; i < 5; i++) {
        set_cpu_online(1, i % 2 == 0);
        move_guests(here, i % 2 == 0);
        advance_guests(here, 100);
        wait_until_traced(i % 2 == 0);
    }
    scene_conclude(here);
    EXPECT_GE(number_after("\"hotplug\":"), 3);
}

SCENE(vms_come_and_go) {
    begin(here, "--snapshot", "");
    for (int i = 0; i < 20; i++) kill_a_new_vm(30000 * i);
    scene_conclude(here);
}

SCENE(rmmod_is_refused) {
    begin(here, "--snapshot --aux-size 1M", "");
    EXPECT_NE(0, run("rmmod kvmpt"));
    EXPECT_TRUE(said("in use"));
    scene_conclude(here);
}

SCENE(module_is_reloaded_between_recordings) {
    NEEDS_RIG();
    begin(here, "--snapshot", "");
    stop_recorder(here, SIGINT);
    // The guests wait now and then, or the emulator would spend most of its time on them.
    for (int i = 0; i < 100; i++) {
        if (i % 10 == 1) freeze(here->guests);
        if (i % 10 == 0) kill(here->guests, SIGCONT), advance_guests(here, 1);
        reload_module();
    }
    const uint64_t between = count_of(here->kernel_exits);
    start_recorder(here, "--snapshot");
    kill(here->guests, SIGCONT);
    advance_guests(here, 100);
    wait_until_traced(0), wait_until_traced(1);
    stop_guests(here);
    stop_recorder(here, SIGINT);
    EXPECT_EQ(count_of(here->kernel_exits) - between, accounted_exits());
    EXPECT_EQ(0, leaks(here));
}

SCENE(kvm_amd_is_reloaded_between_vms) {
    NEEDS_RIG();
    begin(here, OWN_TASKS "--aux-size 64M", "");
    stop_guests(here);
    reload_kvm_amd();
    wait_until_recorded("svm_vcpu_run");
    start_guests(here, "");
    scene_conclude(here);
}

SCENE(recorder_is_stopped) {
    begin(here, "--aux-size 1M", "");
    move_guests(here, 1);
    freeze(here->recorder);
    advance_guests(here, 18000);
    kill(here->recorder, SIGCONT);
    scene_conclude(here);
    EXPECT_GT(number_after("\"losses\":{\"exits\":"), 0);
}

SCENE(recorder_is_killed) {
    begin(here, "--aux-size 1M", "");
    advance_guests(here, 1000);
    const uint64_t a_second_before = count_of(here->kernel_exits);
    sleep(1);
    finish(here->recorder, SIGKILL);
    advance_guests(here, 100);
    stop_guests(here);
    EXPECT_GE(accounted_exits(), a_second_before);
    EXPECT_EQ(0, leaks(here));
    must("kvmpt record -o again --duration 10ms && rm -r again");
}

// The guests run only while the recorder cannot, so that it has seen every exit when it ends.
static void run_guests_behind_recorder(struct scene* in, const char* meanwhile) {
    freeze(in->recorder);
    start_guests(in, "");
    advance_guests(in, 5000);
    stop_guests(in);
    must("%s", meanwhile);
    kill(in->recorder, SIGCONT);
}

SCENE(disk_is_full) {
    NEEDS_RIG();
    must("mkdir disk && mount -t tmpfs -o size=200M disk disk");
    begin(here, "-o disk/perf.data", "");
    stop_guests(here);
    sleep(1);
    run_guests_behind_recorder(here, "! cat /dev/zero >disk/filler");
    EXPECT_EQ(2, finish(here->recorder, 0));
    here->recorder = 0;
    must("cp -r disk/perf.data . && umount disk && cat log");
    EXPECT_TRUE(said("No space left") && said("could not be written"));
    scene_conclude(here);
}

SCENE(max_size_is_reached) {
    start_recorder(here, "--snapshot --max-size 500K");
    run_guests_behind_recorder(here, "true");
    stop_recorder(here, 0);
    EXPECT_TRUE(said("stopping at --max-size"));
    scene_conclude(here);
}

TEST_HARNESS_MAIN
