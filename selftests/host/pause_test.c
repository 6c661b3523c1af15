// SPDX-License-Identifier: GPL-2.0
// The module alone, with no recorder.
#include <fcntl.h>
#include <linux/kvm.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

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

// Each KVM_RUN of it makes one exit to this thread, which can so act between any two.
static int create_own_vcpu(void) {
    const uint8_t out_for_ever[] = {0xe6, 0x80, 0xeb, 0xfc};
    const uint64_t last_page = 0xfffff000, reset_vector = 0xff0;
    uint8_t* code = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code + reset_vector, out_for_ever, sizeof(out_for_ever));
    const struct kvm_userspace_memory_region slot = {0, 0, last_page, 4096, (uint64_t)code};
    const int vm = ioctl(open("/dev/kvm", O_RDWR | O_CLOEXEC), KVM_CREATE_VM, 0);
    if (ioctl(vm, KVM_SET_USER_MEMORY_REGION, &slot)) err(1, "create a VM");
    return ioctl(vm, KVM_CREATE_VCPU, 0);
}

// With a sibling that steers it, an event is stopped and started on any kernel. This one is silent.
static void rule_out_aux_pause(const struct pt* pt) {
    if (!has_aux_pause()) return;
    if (open_event(steering("kvm/kvm_hypercall", RESUME_ON_SAMPLE), -1, 0, pt->fd) < 0)
        err(1, "open a sibling");
    pt_restart(pt);
}

static bool stays_traced_during_a_sweep(int vcpu, const struct pt* pt) {
    start_sweep("kvmpt", "kvmpt_resume_paused");
    pt_discard(pt);
    pt_restart(pt);
    const uint64_t sweeps = rig_total(RIG_SWEEPS);
    const uint64_t untraced = rig(RIG_UNTRACED_USER_INSTRUCTIONS, 0);
    while (rig_total(RIG_SWEEPS) == sweeps) {
        if (ioctl(vcpu, KVM_RUN, 0)) err(1, "run a vCPU");
        pt_discard(pt);
    }
    return rig(RIG_UNTRACED_USER_INSTRUCTIONS, 0) == untraced;
}

SCENE(trace_is_on_after_a_pmi_anywhere_in_the_resume) {
    NEEDS_RIG();
    move_to_cpu(0, 0);
    const int vcpu = create_own_vcpu();
    const struct pt pt =
        pt_open((struct pt_options){.cpu = 0, .watermark = 1 << 18, .size = 64 << 20});
    EXPECT_TRUE(stays_traced_during_a_sweep(vcpu, &pt));
    rule_out_aux_pause(&pt);
    EXPECT_TRUE(stays_traced_during_a_sweep(vcpu, &pt));
    EXPECT_EQ(0, leaks(here));
}

// The hardware then points at the buffer's end, and the driver at its start. A driver that takes
// a PMI before it has set the hardware's pointer counts a whole buffer, and crashes.
SCENE(late_pmi_after_a_stop_at_the_end_of_the_buffer) {
    enum { SIZE = 4 * 4096 };
    NEEDS_RIG();
    move_to_cpu(0, 0);
    const int vcpu = create_own_vcpu();
    start_sweep("kvmpt", "kvmpt_resume_paused");
    rig(RIG_SET_SKID, 20000000);
    const uint64_t sweeps = rig_total(RIG_SWEEPS), bytes = rig(RIG_BYTES, 0);
    const struct pt pt = pt_open((struct pt_options){.cpu = 0, .watermark = 4096, .size = SIZE});
    volatile struct perf_event_mmap_page* page = pt.page;
    rule_out_aux_pause(&pt);
    ioctl(pt.fd, PERF_EVENT_IOC_DISABLE, 0);
    while (rig_total(RIG_SWEEPS) == sweeps) {
        const uint64_t stops = rig(RIG_BUFFER_STOPS, 0), lap = page->aux_head & -SIZE;
        page->data_tail = page->data_head;
        page->aux_tail = lap;
        // The kernel may still disable the event for the last stop.
        while (rig(RIG_BUFFER_STOPS, 0) == stops) ioctl(pt.fd, PERF_EVENT_IOC_ENABLE, 0);
        page->aux_tail = lap + SIZE;
        ASSERT_EQ(0, ioctl(vcpu, KVM_RUN, 0));
        ioctl(pt.fd, PERF_EVENT_IOC_DISABLE, 0);
        ASSERT_LE(page->aux_head, rig(RIG_BYTES, 0) - bytes);
    }
    EXPECT_EQ(0, leaks(here));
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
