/* SPDX-License-Identifier: GPL-2.0 */
// Running commands. Whatever a test starts dies with it, and a helper that fails ends the test.
#ifndef KVMPT_SHELL_H
#define KVMPT_SHELL_H

#include <err.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>
#include <time.h>
#include <unistd.h>

#define PRINTF __attribute__((format(printf, 1, 2)))

// What the last run() printed, on either stream.
extern char output[1 << 20];

PRINTF int run(const char* format, ...);
PRINTF void must(const char* format, ...);
// Starts one program, whose pid this returns.
PRINTF pid_t spawn(const char* format, ...);
// Sends `signal` unless it is 0, and gives the status as a shell would.
int finish(pid_t pid, int signal);
// Returns once all its threads have stopped. SIGCONT undoes it.
void freeze(pid_t pid);
void wait_until_frozen(pid_t pid);
bool said(const char* text);
// The number that follows `key` in the output.
uint64_t number_after(const char* key);
void move_to_cpu(pid_t thread, int cpu);
// Returns once `count` lines of the file match grep's `pattern`.
void wait_for_lines(const char* file, const char* pattern, int count);

// For longer if a command has just run: all emulated CPUs share one thread, which polling would
// hog.
void rest_between_polls(void);

#define PATIENCE_SECONDS 120

// A shell function for whoever types into a terminal: it waits until the file "screen" has $1.
#define DEFINE_SEE \
    "see() { timeout 120 sh -c 'until grep -qs \"$0\" screen; do sleep 0.2; done' \"$1\"; }; "

#define WAIT_FOR(condition)                                                   \
    for (const time_t deadline = time(NULL) + PATIENCE_SECONDS; !(condition); \
         rest_between_polls())                                                \
        if (time(NULL) > deadline) errx(1, "%s:%d: timed out: %s", __FILE__, __LINE__, #condition)

#endif
