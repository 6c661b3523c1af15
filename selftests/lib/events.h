/* SPDX-License-Identifier: GPL-2.0 */
// perf events, opened the way any other program would.
#ifndef KVMPT_EVENTS_H
#define KVMPT_EVENTS_H

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum { PAUSE_ON_SAMPLE = 2, RESUME_ON_SAMPLE = 4 };

struct pt_options {
    pid_t pid;  // with per_task; its later children are traced too
    int cpu;
    bool per_task, trace_guest;
    uint32_t watermark;  // 0 for a buffer that overwrites itself
    uint32_t size;       // of the trace; 0 for 4 MiB
};

struct pt {
    int fd;
    struct perf_event_mmap_page* page;
    void* trace;
};

bool has_pt(void);
struct perf_event_attr pt_attr(bool trace_guest);
// Returns -1 on failure.
int open_event(struct perf_event_attr attr, pid_t pid, int cpu, int leader);
struct perf_event_attr tracepoint(const char* name);
// A tracepoint that pauses or resumes its group's PT event.
struct perf_event_attr steering(const char* name, uint32_t action);
// The present, on the clock of recordings.
uint64_t perf_now(void);
// Attaches a BPF program that returns 0, until the result is closed.
int silence_tracepoint(const char* name);
uint64_t count_of(int event);

// The event is running when this returns.
struct pt pt_open(struct pt_options options);
void pt_restart(const struct pt* pt);
void pt_discard(const struct pt* pt);
void pt_close(const struct pt* pt);

#endif
