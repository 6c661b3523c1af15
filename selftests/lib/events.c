// SPDX-License-Identifier: GPL-2.0
#include "events.h"

#include <bpf/bpf.h>
#include <err.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PAGE = 4096, RECORDS = 256 * PAGE, TRACE = 1024 * PAGE, TSC_PACKETS = 1 << 10 };

static const char pt_type[] = "/sys/bus/event_source/devices/intel_pt/type";

static uint32_t number_in(const char* path) {
    char text[32] = "";
    FILE* file = fopen(path, "re");

    if (!file || !fgets(text, sizeof(text), file)) err(1, "%s", path);
    fclose(file);
    return strtoul(text, NULL, 10);
}

bool has_pt(void) { return access(pt_type, R_OK) == 0; }

struct perf_event_attr pt_attr(bool trace_guest) {
    return (struct perf_event_attr){
        .type = number_in(pt_type), .config = TSC_PACKETS, .exclude_guest = !trace_guest};
}

int open_event(struct perf_event_attr attr, pid_t pid, int cpu, int leader) {
    attr.size = sizeof(attr);
    return (int)syscall(SYS_perf_event_open, &attr, pid, cpu, leader, PERF_FLAG_FD_CLOEXEC);
}

struct perf_event_attr tracepoint(const char* name) {
    char path[128];

    snprintf(path, sizeof(path), "/sys/kernel/tracing/events/%s/id", name);
    return (struct perf_event_attr){.type = PERF_TYPE_TRACEPOINT, .config = number_in(path)};
}

struct perf_event_attr steering(const char* name, uint32_t action) {
    struct perf_event_attr attr = tracepoint(name);

    attr.sample_period = 1;
    // aux_action, which Debian 12's headers call reserved.
    memcpy((char*)&attr + offsetof(struct perf_event_attr, aux_sample_size) + 4, &action,
           sizeof(action));
    return attr;
}

int silence_tracepoint(const char* name) {
    const struct bpf_insn return_0[] = {{BPF_ALU64 | BPF_MOV | BPF_K}, {BPF_JMP | BPF_EXIT}};
    const int program =
        bpf_prog_load(BPF_PROG_TYPE_TRACEPOINT, "silence", "GPL", return_0, 2, NULL);
    const int event = open_event(tracepoint(name), -1, 0, -1);

    if (program < 0 || ioctl(event, PERF_EVENT_IOC_SET_BPF, program)) err(1, "attach to %s", name);
    close(program);
    return event;
}

uint64_t perf_now(void) {
    static const struct perf_event_mmap_page* clock;
    if (!clock) {
        const struct perf_event_attr dummy = {.type = PERF_TYPE_SOFTWARE,
                                              .config = PERF_COUNT_SW_DUMMY};
        static struct perf_event_mmap_page copy;
        const int event = open_event(dummy, 0, -1, -1);
        const struct perf_event_mmap_page* page = mmap(NULL, 4096, PROT_READ, MAP_SHARED, event, 0);
        if (page == MAP_FAILED) err(1, "map a perf event");
        ioctl(event, PERF_EVENT_IOC_ENABLE, 0);
        if (!page->cap_user_time_zero) errx(1, "perf's clock is not the TSC");
        // A child does not inherit the mapping.
        copy = *page;
        clock = &copy;
    }
    const __uint128_t ticks = __builtin_ia32_rdtsc();
    return clock->time_zero + (uint64_t)(ticks * clock->time_mult >> clock->time_shift);
}

uint64_t count_of(int event) {
    uint64_t count = 0;

    if (read(event, &count, sizeof(count)) < 0) err(1, "read a counter");
    return count;
}

struct pt pt_open(struct pt_options options) {
    struct perf_event_attr attr = pt_attr(options.trace_guest);
    attr.disabled = 1, attr.inherit = options.per_task, attr.aux_watermark = options.watermark;

    struct pt pt = {.fd = open_event(attr, options.per_task ? options.pid : -1, options.cpu, -1)};
    if (pt.fd < 0) err(1, "open intel_pt");
    pt.page = mmap(NULL, PAGE + RECORDS, PROT_READ | PROT_WRITE, MAP_SHARED, pt.fd, 0);
    if (pt.page == MAP_FAILED) err(1, "map intel_pt's records");
    pt.page->aux_offset = PAGE + RECORDS, pt.page->aux_size = options.size ?: TRACE;
    pt.trace = mmap(NULL, pt.page->aux_size, PROT_READ | (options.watermark ? PROT_WRITE : 0),
                    MAP_SHARED, pt.fd, PAGE + RECORDS);
    if (pt.trace == MAP_FAILED) err(1, "map intel_pt's trace");
    pt_restart(&pt);
    return pt;
}

void pt_restart(const struct pt* pt) {
    ioctl(pt->fd, PERF_EVENT_IOC_DISABLE, 0);
    ioctl(pt->fd, PERF_EVENT_IOC_ENABLE, 0);
}

void pt_discard(const struct pt* pt) {
    volatile struct perf_event_mmap_page* page = pt->page;

    page->aux_tail = page->aux_head, page->data_tail = page->data_head;
}

void pt_close(const struct pt* pt) {
    munmap(pt->trace, pt->page->aux_size);
    munmap(pt->page, PAGE + RECORDS);
    close(pt->fd);
}
