// SPDX-License-Identifier: GPL-2.0
// Usage: with-events aux-action|unrelated COMMAND...
// Runs COMMAND on CPU 0, under PT that tracepoints pause or beside 100 events that do nothing.
// with-events switches N makes N round trips between two processes, which have no VM.
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include "../lib/events.h"
#include "../lib/shell.h"

static void add_steering(const struct pt* pt, const char* name, uint32_t action) {
    struct perf_event_attr attr = steering(name, action);

    attr.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU | PERF_SAMPLE_RAW;
    const int event = open_event(attr, -1, 0, pt->fd);
    if (event < 0 || ioctl(event, PERF_EVENT_IOC_SET_OUTPUT, pt->fd)) err(1, "%s", name);
}

static int bounce(long count) {
    int there[2], back[2];
    char byte = 0;

    if (pipe(there) || pipe(back)) err(1, "pipe");
    const pid_t child = fork();
    const int in = child ? back[0] : there[0], out = child ? there[1] : back[1];
    for (long i = 0; i < count; i++)
        if ((!child && read(in, &byte, 1) != 1) || write(out, &byte, 1) != 1 ||
            (child && read(in, &byte, 1) != 1))
            err(1, "bounce");
    return child ? finish(child, 0) : 0;
}

int main(int count, char** words) {
    if (count < 3) errx(2, "usage: with-events aux-action|unrelated COMMAND...");
    if (strcmp(words[1], "switches") == 0) return bounce(strtol(words[2], NULL, 10));
    const bool is_rival = strcmp(words[1], "aux-action") == 0;
    const struct perf_event_attr dummy = {.type = PERF_TYPE_SOFTWARE,
                                          .config = PERF_COUNT_SW_DUMMY};
    struct pt pt = {};

    move_to_cpu(0, 0);
    for (int i = 0; i < 100 && !is_rival; i++)
        if (open_event(dummy, -1, 0, -1) < 0) err(1, "open an event");
    if (is_rival) {
        pt = pt_open((struct pt_options){.cpu = 0, .trace_guest = true});
        add_steering(&pt, "kvm/kvm_entry", PAUSE_ON_SAMPLE);
        add_steering(&pt, "kvm/kvm_exit", RESUME_ON_SAMPLE);
        pt_restart(&pt);
    }
    const pid_t child = fork();
    if (!child) execvp(words[2], words + 2), err(127, "%s", words[2]);
    // The rival's samples are thrown away, which costs it less than saving them would.
    for (siginfo_t end = {}; is_rival && !end.si_pid; usleep(5000)) {
        pt_discard(&pt);
        waitid(P_PID, child, &end, WEXITED | WNOHANG | WNOWAIT);
    }
    return finish(child, 0);
}
