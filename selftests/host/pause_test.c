// SPDX-License-Identifier: GPL-2.0
// The module alone, with no recorder.
#include <pthread.h>

#include "../lib/faults.h"
#include "../lib/test.h"

// Between the probes lies some of KVM's own code, but not the handling of an exit.
static uint64_t untraced_per_entry(const char* guests) {
    const uint64_t untraced = rig(RIG_UNTRACED_KERNEL_INSTRUCTIONS, 0),
                   traced = rig(RIG_TRACED_INSTRUCTIONS, 0);
    const uint64_t entries = rig_total(RIG_ENTRIES);

    must("test-vmm %s", guests);
    if (rig(RIG_TRACED_INSTRUCTIONS, 0) - traced <
        rig(RIG_UNTRACED_KERNEL_INSTRUCTIONS, 0) - untraced)
        errx(1, "most of the host's code ran untraced");
    return (rig(RIG_UNTRACED_KERNEL_INSTRUCTIONS, 0) - untraced) /
           (rig_total(RIG_ENTRIES) - entries);
}

SCENE(per_cpu_event_is_paused) {
    NEEDS_RIG();
    move_to_cpu(0, 0);
    pt_open((struct pt_options){.cpu = 0});
    TH_LOG("%lu instructions an exit are not traced", untraced_per_entry("-rounds 3000"));
    EXPECT_EQ(0, leaks(here));
}

SCENE(per_task_event_is_paused) {
    NEEDS_RIG();
    move_to_cpu(0, 0);
    pt_open((struct pt_options){.cpu = 0, .per_task = true});
    untraced_per_entry("-rounds 1000 -vcpus 3");
    EXPECT_EQ(0, leaks(here));
}

SCENE(event_without_exclude_guest_is_untouched) {
    NEEDS_RIG();
    move_to_cpu(0, 0);
    pt_open((struct pt_options){.cpu = 0, .trace_guest = true});
    const uint64_t entries = rig_total(RIG_ENTRIES), writes = rig_total(RIG_MSR_WRITES);
    must("test-vmm -rounds 2000");
    EXPECT_GE(leaks(here), 2000);
    EXPECT_EQ(rig_total(RIG_ENTRIES) - entries, leaks(here));
    EXPECT_EQ(writes, rig_total(RIG_MSR_WRITES));
}

// 6.1 has no kvm_exit on SVM's fast path.
SCENE(entry_without_exit_resumes) {
    NEEDS_RIG();
    move_to_cpu(0, 0);
    pt_open((struct pt_options){.cpu = 0});
    untraced_per_entry("-guest timer -rounds 100");
    wait_until_traced(0);
    EXPECT_EQ(0, leaks(here));
}

SCENE(unloads_while_guests_run) {
    NEEDS_RIG();
    pt_open((struct pt_options){.cpu = 0});
    pt_open((struct pt_options){.cpu = 1});
    start_guests(here, "-guest cpuid -vcpus 2");
    for (int i = 0; i < 5; i++) {
        reload_module();
        wait_until_traced(0), wait_until_traced(1);
    }
    // An entry that passed the probe's place before it was there may still be under way.
    advance_guests(here, 3);
    const uint64_t while_unloaded = leaks(here);
    advance_guests(here, 3);
    EXPECT_EQ(while_unloaded, leaks(here));
}

static void* keep_draining(void* pt) {
    for (;; usleep(1000)) pt_discard(pt);
    return NULL;
}

SCENE(sweep_catches_a_direct_clear_of_trace_enable) {
    NEEDS_RIG();
    move_to_cpu(0, 0);
    must("rmmod kvmpt && insmod $RIG_MODULES/rig/naive_pause.ko");
    static struct pt pt;
    pthread_t reader = 0;
    pt = pt_open((struct pt_options){.cpu = 0, .watermark = 1 << 18});
    ASSERT_EQ(0, pthread_create(&reader, NULL, keep_draining, &pt));
    start_guests(here, "");
    const uint64_t by_chance = leaks(here);
    sweep(here, "naive_pause", "naive_pause");
    TH_LOG("%lu entries were traced", leaks(here) - by_chance);
    EXPECT_GT(leaks(here), by_chance);
    stop_guests(here);
    must("rmmod naive_pause && insmod $RIG_MODULES/kvmpt.ko");
}

SCENE(sampled_group_is_paused_or_reported) {
    NEEDS_RIG();
    move_to_cpu(0, 0);
    const struct pt pt = pt_open((struct pt_options){.cpu = 0});
    const struct perf_event_attr sampler = {.type = PERF_TYPE_SOFTWARE,
                                            .sample_period = 5000000,
                                            .sample_type = PERF_SAMPLE_AUX,
                                            .aux_sample_size = 1024};
    const int sibling = open_event(sampler, -1, 0, pt.fd);
    ASSERT_GE(sibling, 0);
    must("test-vmm -rounds 200");
    close(sibling);
    pt_close(&pt);
    if (has_aux_pause()) {
        EXPECT_EQ(0, leaks(here));
        return;
    }
    EXPECT_EQ(1, run("kvmpt doctor"));
    EXPECT_EQ(leaks(here), number_after("cannot pause, traced "));
    reload_module();
}

TEST_HARNESS_MAIN
