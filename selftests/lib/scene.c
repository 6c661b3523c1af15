// SPDX-License-Identifier: GPL-2.0
#include "scene.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

static char home[PATH_MAX];

// Real-time 6.1 wakes perf's readers from a thread, and perf misses the tracepoint's hits while
// that thread waits for a lock. There, ftrace counts them.
#define EXITS_INSTANCE "/sys/kernel/tracing/instances/kvmpt-test"
static bool is_real_time(void) { return access("/sys/kernel/realtime", F_OK) == 0; }

bool is_debug_kernel(void) { return access("/sys/kernel/debug/kmemleak", F_OK) == 0; }

bool is_emulated(void) { return access("/rig", F_OK) == 0; }

int repeats(int count) { return is_debug_kernel() ? (count + 9) / 10 : count; }

static uint64_t kernel_exits(const struct scene* scene) {
    if (!is_real_time()) return count_of(scene->kernel_exits);
    must("awk '/^(entries|overrun):/ { n += $2 } END { print n }' " EXITS_INSTANCE
         "/per_cpu/*/stats && rmdir " EXITS_INSTANCE);
    return number_after("");
}

volatile uint64_t* open_progress(const char* name) {
    const int file = open(name, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || ftruncate(file, 8)) err(1, "%s", name);
    uint64_t* rounds = mmap(NULL, 8, PROT_READ, MAP_SHARED, file, 0);
    close(file);
    return rounds;
}

void scene_open(struct scene* scene, const char* name) {
    if (!home[0] && !getcwd(home, sizeof(home))) err(1, "getcwd");
    must("rm -rf /tmp/kvmpt-test/%1$s && mkdir -p /tmp/kvmpt-test/%1$s", name);
    if (chdir("/tmp/kvmpt-test") || chdir(name)) err(1, "chdir");

    struct perf_event_attr exits = tracepoint("kvm/kvm_exit");
    exits.inherit = 1;
    *scene = (struct scene){.name = name,
                            .opened = time(NULL),
                            .rounds = open_progress("progress"),
                            .kernel_exits = open_event(exits, 0, -1, -1),
                            .leaks_before = rig_present() ? rig_total(RIG_TRACED_ENTRIES) : 0};
    if (is_real_time())
        must("mkdir -p %1$s && echo >%1$s/trace && echo kvm_exit >%1$s/set_event", EXITS_INSTANCE);
}

static bool is_recording(const struct scene* scene) {
    const int log = open("log", O_RDONLY | O_CLOEXEC);
    const ssize_t size = log < 0 ? 0 : read(log, output, 4096);

    if (log >= 0) close(log);
    output[size < 0 ? 0 : size] = 0;
    if (strstr(output, "kvmpt: recording exits")) return true;
    if (waitpid(scene->recorder, NULL, WNOHANG) && run("cat log") >= 0)
        errx(1, "the recorder ended: %s", output);
    return false;
}

void start_recorder(struct scene* scene, const char* options) {
    unlink("log");
    scene->recorder = spawn("kvmpt record %s 2>log", options);
    WAIT_FOR(is_recording(scene));
    scene->traces = strstr(output, "exits and Intel PT");
}

void stop_recorder(struct scene* scene, int signal) {
    const int status = finish(scene->recorder, signal);

    run("cat log");
    if (status) errx(1, "the recorder's status is %d: %s", status, output);
    scene->recorder = 0;
}

void start_guests(struct scene* scene, const char* options) {
    scene->guests = spawn("test-vmm -progress progress %s >/dev/null", options);
    advance_guests(scene, 1);
}

void advance(const volatile uint64_t* progress, uint64_t rounds) {
    const uint64_t goal = *progress + rounds;

    for (uint64_t seen = 0; (seen = *progress) < goal;) {
        WAIT_FOR(*progress > seen);
    }
}

void advance_guests(const struct scene* scene, uint64_t rounds) { advance(scene->rounds, rounds); }

void stop_guests(struct scene* scene) {
    if (scene->guests && finish(scene->guests, SIGKILL) != 128 + SIGKILL)
        errx(1, "the guests had died");
    scene->guests = 0;
}

uint64_t leaks(const struct scene* scene) {
    return rig_present() ? rig_total(RIG_TRACED_ENTRIES) - scene->leaks_before : 0;
}

static bool is_traced(int cpu) {
    const uint64_t before = rig(RIG_TRACED_INSTRUCTIONS, cpu);

    getppid();
    return rig(RIG_TRACED_INSTRUCTIONS, cpu) > before;
}

void wait_until_traced(int cpu) {
    cpu_set_t allowed;

    if (!rig_present()) return;
    sched_getaffinity(0, sizeof(allowed), &allowed);
    move_to_cpu(0, cpu);
    WAIT_FOR(is_traced(cpu));
    sched_setaffinity(0, sizeof(allowed), &allowed);
}

// This runs under trace, to which grep or the page faults of a fresh buffer would add much.
static bool is_recorded(const char* text) {
    static char part[256 << 10];
    const int file = open("perf.data/data", O_RDONLY | O_CLOEXEC);
    const size_t length = strlen(text);
    ssize_t got = sizeof(part);
    bool found = false;

    if (file < 0) err(1, "perf.data/data");
    for (off_t at = 0; !found && got == sizeof(part); at += sizeof(part) - length) {
        got = pread(file, part, sizeof(part), at);
        found = got > 0 && memmem(part, got, text, length);
    }
    close(file);
    return found;
}

void wait_until_recorded(const char* text) { WAIT_FOR((usleep(500000), is_recorded(text))); }

// Each checkpoint writes the size of the data into the file's header.
static uint64_t committed_size(int file) {
    enum { DATA_SIZE_AT = 48 };
    uint64_t size = 0;

    if (pread(file, &size, sizeof(size), DATA_SIZE_AT) < 0) err(1, "read a recording's header");
    return size;
}

void wait_for_checkpoints(const char* data, int count) {
    const int file = open(data, O_RDONLY | O_CLOEXEC);

    if (file < 0) err(1, "%s", data);
    for (int i = 0; i < count; i++) {
        const uint64_t size = committed_size(file);
        WAIT_FOR(committed_size(file) != size);
    }
    close(file);
}

void wait_until_named(const char* vm) {
    char text[128];

    snprintf(text, sizeof(text), "\"name\":\"%s\"", vm);
    wait_until_recorded(text);
}

void see_off(pid_t vmm, const char* vm) {
    wait_until_frozen(vmm);
    wait_until_named(vm);
    if (finish(vmm, SIGCONT)) errx(1, "the VMM of %s failed", vm);
}

uint64_t accounted_exits(void) {
    must("kvmpt report --json --slowest 0");
    return number_after("{\"exits\":") + number_after("\"losses\":{\"exits\":") +
           number_after("\"unwritten_exits\":");
}

void note_scene(const char* name, uint64_t began) {
    FILE* list = fopen("stalls", "ae");
    if (!list) err(1, "stalls");
    fprintf(list, "%s %lu %lu\n", name, began, perf_now());
    fclose(list);
}

void scene_keep(struct scene* scene) {
    if (chdir(home)) err(1, "chdir");
    close(scene->kernel_exits);
    if (!getenv("NO_JUDGES")) must("rm -rf %1$s && cp -r /tmp/kvmpt-test/%1$s .", scene->name);
    must("rm -r /tmp/kvmpt-test/%s", scene->name);
    fprintf(stderr, "# took %ld s: %s\n", time(NULL) - scene->opened, scene->name);
}

static void wait_until_all_are_traced(const struct scene* scene) {
    if (!scene->recorder || !scene->traces) return;
    for (int cpu = 0; cpu < sysconf(_SC_NPROCESSORS_ONLN); cpu++) wait_until_traced(cpu);
}

void scene_conclude(struct scene* scene) {
    // After a full buffer, a CPU can seem traced for a moment, and stop until the next checkpoint.
    wait_until_all_are_traced(scene);
    if (scene->guests) advance_guests(scene, 100);
    wait_until_all_are_traced(scene);
    stop_guests(scene);
    if (scene->recorder) stop_recorder(scene, SIGINT);

    const uint64_t accounted = accounted_exits(), counted = kernel_exits(scene);
    if (leaks(scene)) errx(1, "%lu VM entries were traced", leaks(scene));
    if (accounted != counted || !counted)
        errx(1, "the kernel counts %lu exits, the recording %lu", counted, accounted);
}

void start_ftrace(const char* events) {
    must(
        "cd /sys/kernel/tracing && echo 8192 >buffer_size_kb && echo >trace && echo '%s' "
        ">set_event",
        events);
}

void save_ftrace(void) {
    must("echo >/sys/kernel/tracing/set_event && cat /sys/kernel/tracing/trace >ftrace");
}
