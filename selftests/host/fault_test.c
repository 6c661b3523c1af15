// SPDX-License-Identifier: GPL-2.0
// Faults under a recording. scene_conclude() holds what each must leave true.
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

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
        advance_guests(here, repeats(100));
    }
    scene_conclude(here);
}

SCENE(full_buffer_on_each_cpu) {
    NEEDS_RIG();
    // A smaller one would also fill by itself, in one turn of an emulated CPU.
    begin(here, is_debug_kernel() ? "--aux-size 256K" : "--aux-size 2M", "");
    for (int cpu = 0; cpu < 2; cpu++) {
        const uint64_t stops = rig(RIG_BUFFER_STOPS, cpu);
        move_guests(here, cpu);
        wait_until_traced(cpu);
        freeze(here->recorder);
        advance_guests(here, repeats(4000));
        TH_LOG("CPU %d stopped %lu times by itself", cpu, rig(RIG_BUFFER_STOPS, cpu) - stops);
        kill(here->recorder, SIGCONT);
        wait_until_traced(cpu);
    }
    scene_conclude(here);
    EXPECT_GE(number_after("\"trace_full\":"), 2);
}

struct borrowed_event {
    int fd, next_number;
    volatile struct perf_event_mmap_page* page;
};

// Takes a copy of the recorder's next PT event, and maps its control page. False if it has no more.
static bool borrow_pt_event(pid_t recorder, struct borrowed_event* event) {
    const size_t size = 4096 + (512 << 10);
    const int process = (int)syscall(SYS_pidfd_open, recorder, 0);
    while (event->next_number < 64) {
        const int fd = (int)syscall(SYS_pidfd_getfd, process, event->next_number++, 0);
        char link[64] = "", path[32];
        snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
        const bool is_event =
            readlink(path, link, sizeof(link) - 1) > 0 && strstr(link, "perf_event");
        event->fd = fd;
        event->page =
            is_event ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) : MAP_FAILED;
        if (event->page != MAP_FAILED && event->page->aux_size) return true;
        close(fd);
    }
    return false;
}

// A driver that fails to stop overwrites trace that was not read. A tail that is ahead of the
// reader makes the real one do that.
SCENE(trace_is_overrun) {
    NEEDS_RIG();
    move_to_cpu(0, 0);
    start_recorder(here, "-C 1 --aux-size 8M");
    here->guests = spawn("taskset -c 1 test-vmm -progress progress");
    advance_guests(here, 100);
    freeze(here->recorder);
    struct borrowed_event event = {0};
    ASSERT_TRUE(borrow_pt_event(here->recorder, &event));
    volatile struct perf_event_mmap_page* page = event.page;
    const uint64_t stops = rig(RIG_BUFFER_STOPS, 1),
                   lapped = page->aux_head + page->aux_size * 9 / 8;
    WAIT_FOR((page->aux_tail = page->aux_head & -4096ULL) > lapped);
    freeze(here->guests);
    // So the recorder is told of no cut, and must notice by itself.
    EXPECT_EQ(stops, rig(RIG_BUFFER_STOPS, 1));
    kill(here->recorder, SIGCONT);
    wait_until_recorded("trace_full");
    kill(here->guests, SIGCONT);
    advance_guests(here, 100);
    stop_guests(here);
    stop_recorder(here, SIGINT);
    scene_conclude(here);
    EXPECT_EQ(1, number_after("\"trace_full\":"));
}

// The kernel does that to a task that is forked just as its parent's event is enabled.
ONCE(task_whose_event_is_left_off_is_traced_again) {
    NEEDS_RIG();
    start_recorder(here, OWN_TASKS "--aux-size 64M");
    int disabled = 0;
    for (struct borrowed_event event = {0}; borrow_pt_event(here->recorder, &event);)
        disabled += ioctl(event.fd, PERF_EVENT_IOC_DISABLE, 0) == 0;
    ASSERT_GE(disabled, 2);
    wait_until_traced(0), wait_until_traced(1);
    start_guests(here, "");
    scene_conclude(here);
}

ONCE(overflow) {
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
    for (int i = 0; i < repeats(4) * FOREIGN_USES; i++) {
        use_pt_like_another_program(here, i % FOREIGN_USES, i % 2);
        ASSERT_EQ(0, leaks(here)) TH_LOG("use %d", i % FOREIGN_USES);
    }
    scene_conclude(here);
}

SCENE(vcpus_migrate) {
    begin(here, OWN_TASKS, "-vcpus 2 -guest mixed");
    for (int i = 0; i < repeats(40); i++) move_guests(here, i % 2), advance_guests(here, 2);
    scene_conclude(here);
}

SCENE(cpus_go_and_come) {
    NEEDS_RIG();
    set_cpu_online(1, false);
    begin(here, is_debug_kernel() ? OWN_TASKS "--aux-size 1M" : "--aux-size 1M", "-vcpus 2");
    for (int i = 0; i < 5; i++) {
        set_cpu_online(1, i % 2 == 0);
        move_guests(here, i % 2 == 0);
        advance_guests(here, 100);
        wait_until_traced(i % 2 == 0);
    }
    scene_conclude(here);
    EXPECT_GE(number_after("\"hotplug\":"), 3);
}

ONCE(vms_come_and_go) {
    begin(here, "--snapshot", "");
    for (int i = 0; i < 20; i++) kill_a_new_vm(30000 * i);
    scene_conclude(here);
}

ONCE(rmmod_is_refused) {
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
    for (int i = 0; i < repeats(100); i++) {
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

ONCE(recorder_is_killed) {
    begin(here, "--aux-size 1M", "");
    advance_guests(here, 1000);
    const uint64_t before = count_of(here->kernel_exits);
    // The first may be under way, and the second may come before those exits have left their ring.
    wait_for_checkpoints("perf.data/data", 3);
    finish(here->recorder, SIGKILL);
    advance_guests(here, 100);
    stop_guests(here);
    EXPECT_GE(accounted_exits(), before);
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

ONCE(disk_is_full) {
    NEEDS_RIG();
    must("mkdir disk && mount -t tmpfs -o size=200M disk disk");
    begin(here, "-o disk/perf.data", "");
    stop_guests(here);
    wait_for_checkpoints("disk/perf.data/data", 3);
    run_guests_behind_recorder(here, "! cat /dev/zero >disk/filler");
    EXPECT_EQ(2, finish(here->recorder, 0));
    here->recorder = 0;
    must("cp -r disk/perf.data . && umount disk && cat log");
    EXPECT_TRUE(said("No space left") && said("could not be written"));
    scene_conclude(here);
}

ONCE(max_size_is_reached) {
    start_recorder(here, "--snapshot --max-size 500K");
    run_guests_behind_recorder(here, "true");
    stop_recorder(here, 0);
    EXPECT_TRUE(said("stopping at --max-size"));
    scene_conclude(here);
}

TEST_HARNESS_MAIN
