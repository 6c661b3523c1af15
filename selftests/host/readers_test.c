// SPDX-License-Identifier: GPL-2.0
// Several readers at once, with the module and without, and the recorder's share of the CPUs.
#include <fcntl.h>
#include <kvmpt_area.h>
#include <sched.h>
#include <sys/mman.h>

#include "../lib/faults.h"
#include "../lib/requests.h"
#include "../lib/test.h"

// An earlier one's log must go first: the shell may empty it only after it has been searched.
static pid_t start_service(const char* options) {
    must("rm -rf /var/lib/kvmpt && mkdir -p /var/lib/kvmpt && echo 'KVMPT_OPTIONS=\"%s\"' >options",
         options);
    unlink("service-log");
    const pid_t service = spawn("kvmpt service --file options 2>service-log");
    wait_for_lines("service-log", "recording exits", 1);
    return service;
}

static pid_t start_top(const char* options) {
    unlink("updates");
    const pid_t top = spawn("kvmpt top --json --interval 300ms %s >updates", options);
    wait_for_lines("updates", "exits", 1);
    return top;
}

static uint64_t stop_top(pid_t top) {
    must("wc -l <updates");
    wait_for_lines("updates", "exits", (int)number_after("") + 2);
    if (finish(top, SIGINT)) errx(1, "top failed");
    must("grep -o '^{\"exits\":[0-9]*' updates | awk -F: '{ sum += $2 } END { print sum }'");
    return number_after("");
}

static uint64_t stop_service(pid_t service) {
    if (finish(service, SIGINT)) errx(1, "the service failed");
    must("kvmpt report -i /var/lib/kvmpt/perf.data --json --slowest 0");
    return number_after("{\"exits\":");
}

static void run_guests(void) { must("test-vmm -guest mixed -vcpus 2 -rounds %d", repeats(150)); }

// Leaves the address of the area in the output, in decimal.
static bool maps_modules_file(pid_t reader) {
    return run("at=$(grep -m1 ' 00000000 .*anon_inode:.kvmpt' /proc/%d/maps) && echo "
               "$((0x${at%%%%-*}))",
               reader) == 0;
}

// By the first counter slot of a reader's area.
static uint64_t counted_in_kernel(pid_t reader) {
    char path[32];
    struct kvmpt_thread thread;

    if (!maps_modules_file(reader)) errx(1, "the reader has no area");
    const off_t at = (off_t)(number_after("") + kvmpt_thread_offset(KVMPT_FIRST_THREAD));
    snprintf(path, sizeof(path), "/proc/%d/mem", reader);
    const int memory = open(path, O_RDONLY | O_CLOEXEC);
    if (pread(memory, &thread, sizeof(thread), at) != sizeof(thread)) err(1, "%s", path);
    close(memory);
    return thread.counted;
}

// By the saved ftrace.
static uint64_t bytes_from_sockets(pid_t reader) {
    must("awk -F 'len=' '/-%d .*skb_copy_datagram/ { sum += $2 } END { print sum + 0 }' ftrace",
         reader);
    return number_after("");
}

#define SERVICE "--slower-than 2s --aux-size 64K"
#define NEEDS_BPF() \
    NEEDS_RIG();    \
    if (access("/sys/kernel/btf/kvm", R_OK)) SKIP(return, "this kernel has no BTF")

SCENE(each_of_three_readers_counts_every_exit) {
    NEEDS_RIG();
    const pid_t service = start_service(SERVICE), top = start_top("");
    EXPECT_EQ(0,
              run("kvmpt doctor | grep '^ok.*service (pid %d) has Intel PT on CPUs 0-1'", service));
    start_recorder(here, "--snapshot --aux-size 64K");
    EXPECT_TRUE(here->traces && said("borrowing Intel PT"));
    EXPECT_EQ(0, run("kvmpt record -o third --duration 1ms"));
    EXPECT_TRUE(said("kvmpt record (pid") && said("recording exits alone"));
    run_guests();
    scene_conclude(here);
    wait_for_lines("service-log", "tracing CPUs 0-1 again", 1);
    wait_until_traced(1);
    EXPECT_EQ(count_of(here->kernel_exits), stop_top(top));
    EXPECT_EQ(count_of(here->kernel_exits), stop_service(service));
}

SCENE(two_recordings_at_once_come_over_netlink) {
    const pid_t top = start_top("");
    const pid_t other = spawn("kvmpt record --no-pt -o other.data 2>other-log");
    wait_for_lines("other-log", "recording exits", 1);
    start_recorder(here, "--snapshot --aux-size 64K");
    const pid_t recorders[] = {other, here->recorder};
    start_ftrace("skb_copy_datagram_iovec");
    run_guests();
    EXPECT_TRUE(maps_modules_file(top));
    for (int i = 0; i < 2; i++) EXPECT_FALSE(maps_modules_file(recorders[i]));
    ASSERT_EQ(0, finish(other, SIGINT));
    stop_recorder(here, SIGINT);
    EXPECT_TRUE(said("nothing lost"));
    save_ftrace();

    const uint64_t exits = count_of(here->kernel_exits);
    for (int i = 0; i < 2; i++)
        EXPECT_GE(bytes_from_sockets(recorders[i]), exits * 2 * sizeof(struct kvmpt_record));
    must("kvmpt report -i other.data --json --slowest 0");
    EXPECT_EQ(exits, number_after("{\"exits\":"));
    EXPECT_EQ(exits, stop_top(top));
    scene_conclude(here);
}

ONCE(killing_any_reader_leaves_the_others_whole) {
    NEEDS_RIG();
    enum { TOP, RECORD, THE_SERVICE, READERS };
    for (int victim = 0; victim < READERS; victim++) {
        const uint64_t before = count_of(here->kernel_exits);
        const pid_t service = start_service(SERVICE), top = start_top("");
        start_recorder(here, "--snapshot --aux-size 64K");
        start_guests(here, "-guest mixed");
        finish((pid_t[]){top, here->recorder, service}[victim], SIGKILL);
        advance_guests(here, 50);
        stop_guests(here);
        const uint64_t exits = count_of(here->kernel_exits) - before;
        if (victim == RECORD) wait_for_lines("service-log", "tracing CPUs 0-1 again", 1);
        if (victim != TOP) EXPECT_EQ(exits, stop_top(top));
        if (victim != THE_SERVICE) EXPECT_EQ(exits, stop_service(service));
        if (victim == RECORD) continue;
        stop_recorder(here, SIGINT);
        EXPECT_EQ(exits, accounted_exits());
    }
    EXPECT_EQ(0, leaks(here));
}

ONCE(reader_that_is_held_up_has_the_only_losses) {
    const pid_t top = start_top("");
    start_recorder(here, "--no-pt");
    freeze(here->recorder);
    must("taskset -c 1 test-vmm -rounds 17000");
    kill(here->recorder, SIGCONT);
    scene_conclude(here);
    EXPECT_GT(number_after("\"losses\":{\"exits\":"), 0);
    EXPECT_EQ(count_of(here->kernel_exits), stop_top(top));
}

// A recorder that stands still cannot empty a ring, so with no loss there was nothing in it.
SCENE(quick_and_unwanted_exits_stay_in_the_kernel) {
    start_recorder(here, "--no-pt --slower-than 20s -C 1");
    const pid_t other = spawn("taskset -c 0 test-vmm");
    move_to_cpu(0, 1);
    start_guests(here, "");
    WAIT_FOR(counted_in_kernel(here->recorder) > 1000);
    freeze(here->recorder);
    advance_guests(here, repeats(17000));
    kill(here->recorder, SIGCONT);
    finish(other, SIGKILL);
    stop_guests(here);
    stop_recorder(here, SIGINT);
    EXPECT_TRUE(said("of 1 VM") && said("nothing lost"));
    EXPECT_GE(accounted_exits(), *here->rounds);
}

SCENE(exits_come_from_bpf_too) {
    NEEDS_BPF();
    const pid_t top = start_top("--no-module");
    start_recorder(here, "--no-module --aux-size 64M " OWN_TASKS);
    EXPECT_TRUE(said("without the module"));
    EXPECT_EQ(has_aux_pause(), here->traces);
    run_guests();
    scene_conclude(here);
    EXPECT_TRUE(said("\"reason\":\"hlt\"") && said("\"reason\":\"npf\""));
    EXPECT_EQ(count_of(here->kernel_exits), stop_top(top));
    EXPECT_EQ(0, run("kvmpt verify")) TH_LOG("%s", output);
    must("kvmpt explain --reason cpuid --slowest 1 --fold 0");
    EXPECT_EQ(here->traces, said("kvm_emulate_cpuid"));
}

ONCE(bpf_sees_the_vmms_part_of_an_exit) {
    NEEDS_BPF();
    start_recorder(here, "--no-module --no-pt --slower-than 1s");
    must("test-vmm -name busy -rounds 500");
    EXPECT_EQ(124, run("timeout 4 test-vmm -guest halt -no-irqchip"));
    stop_recorder(here, SIGINT);
    EXPECT_TRUE(said(" 0 caught"));
    must("kvmpt report --vm busy --reason io --json");
    EXPECT_GT(number_after("\"vmm\":"), number_after("\"kvm\":") / 20);
}

// One that returns 0, as most do, keeps the tracepoint from every perf event.
ONCE(program_on_kvm_entry_ends_the_trace_without_the_module) {
    NEEDS_BPF();
    if (!has_aux_pause()) SKIP(return, "this kernel cannot pause PT by itself");
    start_recorder(here, "--no-module --aux-size 64M");
    freeze(here->recorder);
    const int program = silence_tracepoint("kvm/kvm_entry");
    must("test-vmm -rounds 10");
    EXPECT_GT(leaks(here), 0);
    kill(here->recorder, SIGCONT);
    stop_recorder(here, SIGINT);
    EXPECT_TRUE(said("could let guests into the trace"));
    EXPECT_EQ(0, run("kvmpt verify")) TH_LOG("%s", output);
    EXPECT_EQ(2, run("kvmpt record --no-module --require-pt --duration 1ms"));
    EXPECT_TRUE(said("a BPF program on kvm_entry"));
    close(program);
}

// The reader can write all of its area, and the probes must not reach outside it.
SCENE(scribbled_area_harms_nobody) {
    const struct kvmpt_settings settings = {.version = KVMPT_AREA_VERSION,
                                            .options = KVMPT_WANT_TSC,
                                            .ring_slots = 64,
                                            .threads = 4,
                                            .rows = 4,
                                            .row_size = 4096,
                                            .mult = 1 << KVMPT_CLOCK_SHIFT,
                                            .longest_quick = 1 << 30,
                                            .shortest_storm = 1000};
    const uint64_t size = kvmpt_area_size(&settings, sysconf(_SC_NPROCESSORS_CONF));
    struct kvmpt_area* area =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, open_area(&settings), 0);
    ASSERT_NE(MAP_FAILED, area);
    start_recorder(here, "--no-pt --slower-than 20s");
    start_guests(here, "-guest mixed -vcpus 2");
    for (int round = 0; round < repeats(100); round++) {
        for (pid_t tid = here->guests; tid < here->guests + 8; tid++) area->marks[tid] = random();
        uint32_t* words = (uint32_t*)(area + 1);
        for (uint32_t* word = words; word < words + 6 * 1024; word++)
            if (random() % 4 == 0) *word = random() % 2 ? random() % 70 : mrand48();
        for (uint64_t* word = (uint64_t*)area->cpus; word < (uint64_t*)&area->cpus[2]; word++)
            *word = random() % 2 ? 0 : mrand48();
        advance_guests(here, 1);
    }
    scene_conclude(here);
}

ONCE(readers_have_a_limit) {
    const struct request subscribe = {KVMPT_CMD_SUBSCRIBE, .attribute = KVMPT_A_RING_SLOTS,
                                      .value = 64};
    struct nl_sock* last = NULL;

    for (int i = 0; i < KVMPT_MAX_READERS / 2; i++) {
        ASSERT_GE(open_area(&small_area), 0);
        last = connect_to_module();
        ASSERT_EQ(0, ask(last, subscribe));
    }
    EXPECT_EQ(EUSERS, ask(connect_to_module(), subscribe));
    EXPECT_EQ(2, run("kvmpt top -n 1"));
    EXPECT_TRUE(said("16 readers"));
    EXPECT_EQ(2, run("kvmpt record --no-pt --duration 1ms"));
    EXPECT_TRUE(said("16 readers"));
    nl_socket_free(last);
    EXPECT_EQ(0, run("kvmpt record --no-pt --duration 1ms"));
}

// Without the watchdog, an ordinary task would get nothing at all here.
ONCE(real_time_vcpus_do_not_starve_the_recorder) {
    NEEDS_RIG();
    must(
        "echo -1 >/proc/sys/kernel/sched_rt_runtime_us; "
        "for server in /sys/kernel/debug/sched/fair_server/*/runtime; do echo 0 >$server; done; "
        "true");
    start_recorder(here, "--no-pt");
    ASSERT_EQ(0, sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){60}));
    must("for cpu in 0 1; do taskset -c $cpu chrt -f 50 test-vmm -rounds 25000 & done; wait");
    must(
        "echo 950000 >/proc/sys/kernel/sched_rt_runtime_us; for server in "
        "/sys/kernel/debug/sched/fair_server/*/runtime; do echo 50000000 >$server; done; true");
    stop_recorder(here, SIGINT);
    EXPECT_TRUE(said("nothing lost"));
    scene_conclude(here);
}

// The kernel's own log shows how long the recorder ran while a vCPU was ready. Now and then the
// emulator delivers no timer for 100 ms, whoever runs. So 10 ms count at most from tick to tick.
ONCE(recorder_with_much_to_do_lets_a_vcpu_run) {
    NEEDS_RIG();
    move_to_cpu(0, 1);
    start_recorder(here, "--no-pt -z --guest-state --metrics kvmpt.prom");
    start_guests(here, "");
    freeze(here->recorder);
    advance_guests(here, 13000);
    start_ftrace("sched_switch local_timer_entry");
    kill(here->recorder, SIGCONT);
    advance_guests(here, 10000);
    save_ftrace();
    must(
        "awk '!/\\[001]/ { next } "
        "{ for (i = 1; $i !~ /^[0-9.]+:$/ && i < NF; i++); step = $i * 1000 - now; now += step } "
        "is_on { run += step < 10 ? step : 10 } "
        "/prev_pid=%1$d / { all += run; if (run > most) most = run; run = is_on = 0 } "
        "/next_pid=%1$d / { is_on = 1 } END { printf \"all %%d most %%d\", all, most }' ftrace",
        here->recorder);
    EXPECT_GT(number_after("all "), 4 * number_after("most ")) TH_LOG("%s", output);
    EXPECT_LT(number_after("most "), 100);
    TH_LOG("%s", output);
    scene_conclude(here);
}

// On a busy host, a step that waits for a thread with the idle policy would take minutes.
SCENE(recorders_threads_do_not_inherit_its_slice) {
    must("timeout 60 paced_threads");
    EXPECT_TRUE(said("20 of 20 are ordinary"));
}

static void follow_pinned_vcpus(struct scene* scene, const char* options) {
    start_recorder(scene, options);
    for (int cpu = 0; cpu < 2; cpu++) {
        scene->guests = spawn("taskset -c %d test-vmm", cpu);
        WAIT_FOR(run("grep -x 'Cpus_allowed_list:.%d' /proc/%d/status", 1 - cpu, scene->recorder) ==
                 0);
        stop_guests(scene);
    }
    WAIT_FOR(run("grep -x 'Cpus_allowed_list:.0-1' /proc/%d/status", scene->recorder) == 0);
}

ONCE(recorder_keeps_off_the_cpu_of_a_pinned_vcpu) {
    follow_pinned_vcpus(here, "--no-pt --slower-than 20s");
    scene_conclude(here);
}

ONCE(subscriber_keeps_off_the_cpu_of_a_vcpu_that_it_does_not_record) {
    follow_pinned_vcpus(here, "--no-pt -p 2");
    stop_recorder(here, SIGINT);
    EXPECT_EQ(0, accounted_exits());
}

TEST_HARNESS_MAIN
