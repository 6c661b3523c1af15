// SPDX-License-Identifier: GPL-2.0
// Stalls of real QEMU, by the kernel's real mechanisms, with a busy bystander on the vCPU's CPU.
// The file "stalls" says when each was. selftests/judge/test_catalogue.py has their causes.
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "../lib/errand_vm.h"
#include "../lib/qemu.h"
#include "../lib/test.h"

#define THRESHOLD "--slower-than 400ms "
#define STALL_MS 1300
#define VM "/sys/fs/cgroup/machines/web1"

enum { MAIN_CPU, VCPU_CPU };

static struct qemu qemu;

static void let_it_last(void) { usleep(STALL_MS * 1000); }

static void spin_for(uint64_t milliseconds) {
    for (const uint64_t end = perf_now() + milliseconds * 1000000; perf_now() < end;) continue;
}

static pid_t start_real_time_hog(int cpu) {
    const pid_t hog = start_task("hog", cpu);
    if (hog) return hog;
    if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){7})) _exit(1);
    // The kernel gives others a turn once a second, which may cut this in two.
    spin_for(STALL_MS + 300);
    _exit(0);
}

static void idle_guest(void) {
    guest_do(&qemu, GUEST_IDLE);
    let_it_last();
}

static void busy_guest(void) { let_it_last(); }

static void threaded_read_of_slow_disk(void) { qemu_do(&qemu, "qemu-io slow \"read -q 0 4k\""); }

static void native_read_of_slow_disk(void) { qemu_do(&qemu, "qemu-io null \"read -q 0 4k\""); }

static uint64_t time_to_sum(uint64_t bytes) {
    const uint64_t began = perf_now();
    qemu_do(&qemu, "sum 0 %lu", bytes);
    return perf_now() - began;
}

static void long_computation(void) {
    const uint64_t enough = time_to_sum(1) + STALL_MS * 1000000UL;
    for (uint64_t bytes = 20000; time_to_sum(bytes) < enough;) bytes *= 2;
}

static pid_t start_late_reader(const char* pipe, int milliseconds) {
    const pid_t reader = start_task("reader", MAIN_CPU);
    if (reader) return reader;
    const int input = open(pipe, O_RDONLY);
    usleep(milliseconds * 1000);
    for (char page[4096]; read(input, page, sizeof(page)) > 0;) continue;
    _exit(0);
}

static void write_to_full_pipe(void) {
    const pid_t reader = start_late_reader("dump", STALL_MS);
    qemu_do(&qemu, "pmemsave %d 0x12000 dump", GUEST_SECRET_PAGE);
    finish(reader, 0);
}

static void lock_holder_is_preempted(void) {
    const pid_t reader = start_late_reader("dump", 0);
    usleep(100000);
    freeze(reader);
    qemu_send(&qemu, "pmemsave 0 0x12000 dump");
    usleep(100000);
    move_to_cpu(0, VCPU_CPU);
    move_to_cpu(reader, VCPU_CPU);
    const pid_t hog = start_real_time_hog(MAIN_CPU);
    usleep(20000);
    kill(reader, SIGCONT);
    qemu_wait(&qemu);
    finish(hog, 0);
    finish(reader, 0);
    move_to_cpu(0, MAIN_CPU);
}

static uint64_t sleeps_of_vcpu(void) {
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/status", qemu.vcpu);
    FILE* status = fopen(path, "re");
    if (!status) err(1, "%s", path);
    output[fread(output, 1, sizeof(output) - 1, status)] = 0;
    fclose(status);
    return number_after("\nvoluntary_ctxt_switches:");
}

static void retries_on_full_pipe(void) {
    fill_pipe(qemu.debug_log);
    guest_do(&qemu, GUEST_DEBUG_LOG);
    const uint64_t more_than_are_listed = sleeps_of_vcpu() + 400;
    let_it_last();
    WAIT_FOR(sleeps_of_vcpu() > more_than_are_listed);
    empty_pipe(qemu.debug_log);
}

static void polling_of_full_uart(void) {
    fill_pipe(qemu.log);
    guest_do(&qemu, GUEST_LOG);
    let_it_last();
    let_it_last();
    empty_pipe(qemu.log);
}

static void swap_in(void) {
    qemu_do(&qemu, "gpa2hva %d", GUEST_SECRET_PAGE);
    const struct iovec page = {(void*)number_after(") is "), 4096};
    const int process = (int)syscall(SYS_pidfd_open, qemu.pid, 0);
    char byte = 0;
    // A page that was just written out may stay in the swap cache. A clean one goes at once.
    for (int pass = 0; pass < 2; pass++) {
        if (process_vm_readv(qemu.pid, &(struct iovec){&byte, 1}, 1, &page, 1, 0) != 1 ||
            syscall(SYS_process_madvise, process, &page, 1, MADV_PAGEOUT, 0) < 0)
            err(1, "page out");
        usleep(50000);
    }
    close(process);
    guest_do(&qemu, GUEST_READ_SECRET);
}

static void real_time_neighbour(void) { finish(start_real_time_hog(VCPU_CPU), 0); }

static void long_interrupt(void) {
    char milliseconds[16];
    snprintf(milliseconds, sizeof(milliseconds), "%d", STALL_MS);
    move_to_cpu(0, VCPU_CPU);
    put("/sys/module/long_interrupt/parameters/milliseconds", milliseconds);
    move_to_cpu(0, MAIN_CPU);
}

static void cpu_quota(void) {
    put("/sys/fs/cgroup/machines/cpu.max", "2000 1000000");
    let_it_last();
    let_it_last();
    put("/sys/fs/cgroup/machines/cpu.max", "max");
}

static void memory_high(void) {
    put(VM "/memory.swap.max", "0");
    put(VM "/memory.high", "1M");
    guest_do(&qemu, GUEST_USE_FRESH_MEMORY);
    // Past the first two-second sleep: a recorder that is busy sees the limit only at its end.
    let_it_last();
    let_it_last();
    put(VM "/memory.high", "max");
}

static void frozen_cgroup(void) {
    put("/sys/fs/cgroup/machines/cgroup.freeze", "1");
    let_it_last();
    put("/sys/fs/cgroup/machines/cgroup.freeze", "0");
}

static void stop_signal(void) {
    const pid_t sender = start_task("stopper", MAIN_CPU);
    if (!sender) _exit(kill(qemu.pid, SIGSTOP));
    finish(sender, 0);
    let_it_last();
    kill(qemu.pid, SIGCONT);
}

static void debugger(void) {
    const pid_t tracer = start_task("tracer", MAIN_CPU);
    if (!tracer) {
        if (ptrace(PTRACE_SEIZE, qemu.vcpu, 0, 0) || ptrace(PTRACE_INTERRUPT, qemu.vcpu, 0, 0))
            _exit(1);
        let_it_last();
        _exit(0);
    }
    finish(tracer, 0);
}

static void stop_command(void) {
    qemu_do(&qemu, "stop");
    let_it_last();
    qemu_do(&qemu, "cont");
}

static void stop_of_idle_guest(void) {
    guest_do(&qemu, GUEST_IDLE);
    stop_command();
}

static void snapshot(void) { qemu_do(&qemu, "savevm one"); }

static bool migration_says(const char* text) {
    usleep(500000);
    qemu_do(&qemu, "info migrate");
    return strcasestr(output, text);
}

static void auto_converge(void) {
    guest_do(&qemu, GUEST_DIRTY);
    qemu_do(&qemu, "migrate_set_capability auto-converge on");
    qemu_do(&qemu, "migrate_set_parameter cpu-throttle-initial 99");
    qemu_do(&qemu, "migrate_set_parameter downtime-limit 1");
    // It is called off within one pass of its first throttling, or it would converge.
    qemu_do(&qemu, "migrate_set_parameter max-bandwidth 90K");
    qemu_do(&qemu, "migrate -d \"exec:cat >/dev/null\"");
    WAIT_FOR(migration_says("throttle"));
    qemu_do(&qemu, "migrate_cancel");
    WAIT_FOR(migration_says("cancelled"));
    let_it_last();
    qemu_do(&qemu, "migrate_set_capability auto-converge off");
}

static void last_pass_of_migration(void) {
    qemu_do(&qemu, "migrate_set_parameter downtime-limit 2000000");
    qemu_do(&qemu, "migrate -d \"exec:cat >/dev/null\"");
    WAIT_FOR(migration_says("completed"));
    let_it_last();
    qemu_do(&qemu, "cont");
}

// The monitor opens a pipe that nobody reads.
static void hang(void) {
    // A capture has no recording.
    const bool is_recorded = run("stat -c %%s perf.data/data") == 0;
    const uint64_t size = is_recorded ? number_after("") : 0;
    qemu_send(&qemu, "pmemsave 0 1 dump");
    let_it_last();
    let_it_last();
    // Only a VM that lives can show its threads, and the emulator may still be saving a catch.
    // Its stack tells the excerpt from others. Its time would not: the exit may predate the
    // command.
    WAIT_FOR(!is_recorded || run("tail -c +%lu perf.data/data | grep -aq fifo_open", size) == 0);
}

static void play(const char* name, void (*stall)(void)) {
    const char* only = getenv("ONLY_STALLS");
    if (only && !strstr(only, name)) return;
    const uint64_t began = perf_now();
    stall();
    if (stall != hang) guest_do(&qemu, GUEST_WORK);
    note_scene(name, began);
    // A storm's end shows only after a while.
    usleep(100000);
}

#define PLAY(stall) play(#stall, stall)

static void make_delayed_disk(const char* name, int ram, int read_ms, int write_ms) {
    must(
        "dmsetup create --noudevsync %1$s --table '0 32768 delay /dev/ram%2$d 0 %3$d "
        "/dev/ram%2$d 0 %4$d'",
        name, ram, read_ms, write_ms);
}

static void prepare_host(void) {
    must("mount -t cgroup2 none /sys/fs/cgroup && cd /sys/fs/cgroup && mkdir -p " VM
         " spare && "
         "echo +cpu +memory | tee cgroup.subtree_control machines/cgroup.subtree_control && "
         "echo 1 >spare/cpu.idle && echo 0 >/proc/sys/vm/page-cluster");
    must(
        "modprobe brd rd_nr=3 rd_size=16384 && modprobe dm-delay && /busybox/mkswap /dev/ram0 && "
        "qemu-img create -f qcow2 /dev/ram2 1M && mkfifo dump && "
        "modprobe null_blk irqmode=2 completion_nsec=%d000000",
        STALL_MS);
    make_delayed_disk("slowswap", 0, STALL_MS, 0);
    make_delayed_disk("slowdisk", 1, STALL_MS, 0);
    make_delayed_disk("snapshots", 2, 0, STALL_MS / 20);
    must("/busybox/swapon /dev/dm-0 && /busybox/insmod $RIG_MODULES/rig/long_interrupt.ko");
}

static pid_t start_bystander(void) {
    const pid_t bystander = start_task("bystander", VCPU_CPU);
    if (bystander) return bystander;
    put("/sys/fs/cgroup/spare/cgroup.procs", "0");
    for (;;) spin_for(1000);
}

static void start_vm(void) {
    char pid[16];
    qemu = qemu_start(
        "-drive if=none,id=slow,file=/dev/dm-1,format=raw,cache=none,readonly=on "
        "-drive if=none,id=null,file=/dev/nullb0,format=raw,cache=none,aio=native,readonly=on "
        "-drive if=none,id=snapshots,file=/dev/dm-2,format=qcow2,cache=none");
    move_to_cpu(qemu.vcpu, VCPU_CPU);
    snprintf(pid, sizeof(pid), "%d", qemu.pid);
    put(VM "/cgroup.procs", pid);
}

static bool is_off_the_vms_cpus(pid_t recorder) {
    cpu_set_t cpus;
    if (sched_getaffinity(recorder, sizeof(cpus), &cpus)) err(1, "the recorder's CPUs");
    return !CPU_ISSET(MAIN_CPU, &cpus) && !CPU_ISSET(VCPU_CPU, &cpus);
}

// It may use any CPU, as it would for an operator.
static void start_free_recorder(struct scene* in, const char* options) {
    cpu_set_t any;
    memset(&any, 0xff, sizeof(any));
    sched_setaffinity(0, sizeof(any), &any);
    start_recorder(in, options);
    move_to_cpu(0, MAIN_CPU);
    // It moves after its first step, which takes seconds in the emulator.
    WAIT_FOR(is_off_the_vms_cpus(in->recorder));
}

static void play_catalogue(void) {
    PLAY(idle_guest);
    PLAY(busy_guest);
    PLAY(threaded_read_of_slow_disk);
    PLAY(native_read_of_slow_disk);
    PLAY(long_computation);
    PLAY(write_to_full_pipe);
    PLAY(lock_holder_is_preempted);
    PLAY(retries_on_full_pipe);
    PLAY(polling_of_full_uart);
    PLAY(swap_in);
    PLAY(real_time_neighbour);
    PLAY(long_interrupt);
    PLAY(cpu_quota);
    PLAY(frozen_cgroup);
    PLAY(stop_signal);
    PLAY(debugger);
    PLAY(stop_command);
    PLAY(stop_of_idle_guest);
    PLAY(snapshot);
    PLAY(last_pass_of_migration);
    PLAY(auto_converge);
    PLAY(memory_high);
    PLAY(hang);
}

static void record_catalogue(struct scene* in, const char* options) {
    move_to_cpu(0, MAIN_CPU);
    start_vm();
    const pid_t bystander = start_bystander();

    // Where guest state is recorded, a storm gets its port too.
    start_free_recorder(in, THRESHOLD "-o with-state --guest-state --no-pt");
    play("polling_with_guest_state", polling_of_full_uart);
    stop_recorder(in, SIGINT);

    start_free_recorder(in, options);
    play_catalogue();
    if (!is_off_the_vms_cpus(in->recorder)) errx(1, "the recorder shares a CPU with the VM");
    finish(qemu.pid, SIGKILL);
    finish(bystander, SIGKILL);
    stop_recorder(in, SIGINT);
    if (!said("nothing lost")) errx(1, "the recording is not whole");
    must("rm dump *.in *.out");
}

// Each needs a host of its own.
SCENE(catalogue_with_pt) {
    NEEDS_RIG();
    prepare_host();
    record_catalogue(here, THRESHOLD "--require-pt --aux-size 8M");
    EXPECT_EQ(0, leaks(here));
}

ONCE(catalogue_without_pt) {
    if (!is_emulated()) SKIP(return, "needs the emulated host");
    prepare_host();
    record_catalogue(here, THRESHOLD "--no-pt");
}

SCENE(catalogue_without_module) {
    if (!is_emulated()) SKIP(return, "needs the emulated host");
    prepare_host();
    must(
        "rmmod kvmpt && echo 1 >/sys/module/module/parameters/sig_enforce && ! insmod "
        "$RIG_MODULES/kvmpt.ko");
    record_catalogue(here, THRESHOLD "--no-module");
}

// scripts/capture keeps this for the replays.
ONCE(catalogue_for_replay) {
    if (!is_emulated()) SKIP(return, "needs the emulated host");
    prepare_host();
    move_to_cpu(0, MAIN_CPU);
    start_vm();
    const pid_t bystander = start_bystander();
    here->recorder = spawn("taskset -c 2 capture %d stalls capture 2>log", qemu.pid);
    wait_for_lines("log", "recording exits", 1);
    // The guest's first exits show which thread is its vCPU.
    guest_do(&qemu, GUEST_IDLE);
    guest_do(&qemu, GUEST_WORK);
    play_catalogue();
    kill(here->recorder, SIGINT);
    finish(bystander, SIGKILL);
    WAIT_FOR(run("grep -q unwinding log") == 0);
    finish(qemu.pid, SIGKILL);
    stop_recorder(here, 0);
    must("rm dump *.in *.out");
}

#define MODELS "/sys/kernel/debug/sched/preempt"

static void play_waits_for_a_cpu(const char* model) {
    char name[128];
    guest_do(&qemu, GUEST_WORK);
    snprintf(name, sizeof(name), "%s/real_time_neighbour", model);
    play(name, real_time_neighbour);
    snprintf(name, sizeof(name), "%s/cpu_quota", model);
    play(name, cpu_quota);
    guest_do(&qemu, GUEST_IDLE);
}

// The kernel lists them as "none (voluntary) full". A real-time kernel may have no choice.
static void play_under_each_preemption_model(void) {
    if (access(MODELS, W_OK)) {
        play_waits_for_a_cpu("fixed");
        return;
    }
    char models[64];
    must("cat " MODELS);
    snprintf(models, sizeof(models), "%.63s", output);
    for (char *rest = NULL, *model = strtok_r(models, " ()\n", &rest); model;
         model = strtok_r(NULL, " ()\n", &rest)) {
        put(MODELS, model);
        play_waits_for_a_cpu(model);
    }
}

// Where a vCPU can lose its CPU, and which tracepoint then comes first, depends on the model.
SCENE(each_preemption_model) {
    if (!is_emulated()) SKIP(return, "needs the emulated host");
    prepare_host();
    move_to_cpu(0, MAIN_CPU);
    start_vm();
    // Each patch of the kernel's code waits for the emulator to leave a busy CPU.
    guest_do(&qemu, GUEST_IDLE);
    struct scene second = *here;
    start_free_recorder(&second, THRESHOLD "--no-pt --no-module -o bpf");
    must("mv log bpf-log");
    start_free_recorder(here, THRESHOLD "--no-pt -o module");
    play_under_each_preemption_model();
    stop_recorder(here, SIGINT);
    stop_recorder(&second, SIGINT);
    finish(qemu.pid, SIGKILL);
    must("rm dump *.in *.out");
}

TEST_HARNESS_MAIN
