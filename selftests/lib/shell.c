// SPDX-License-Identifier: GPL-2.0
#include "shell.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

char output[1 << 20];
static char command[4096];
static bool has_run_since_rest;

#define FORMAT_COMMAND(prefix)                                                               \
    va_list arguments;                                                                       \
    va_start(arguments, format);                                                             \
    vsnprintf(stpcpy(command, prefix), sizeof(command) - sizeof(prefix), format, arguments); \
    va_end(arguments)

static pid_t start(int out) {
    const pid_t pid = fork();

    if (pid < 0) err(1, "fork");
    if (pid) return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (out >= 0) dup2(out, STDOUT_FILENO), dup2(out, STDERR_FILENO);
    execl("/bin/sh", "sh", "-c", command, NULL);
    _exit(127);
}

static int capture(void) {
    int ends[2];
    size_t size = 0;

    if (pipe2(ends, O_CLOEXEC) < 0) err(1, "pipe");
    const pid_t pid = start(ends[1]);
    has_run_since_rest = true;
    close(ends[1]);
    for (ssize_t got = 0; (got = read(ends[0], output + size, sizeof(output) - 1 - size)) > 0;)
        size += got;
    output[size] = 0;
    for (char rest[4096]; read(ends[0], rest, sizeof(rest)) > 0;) continue;
    close(ends[0]);
    return finish(pid, 0);
}

int run(const char* format, ...) {
    FORMAT_COMMAND("");
    return capture();
}

void must(const char* format, ...) {
    FORMAT_COMMAND("");
    const int status = capture();
    if (status) errx(1, "status %d from: %s\n%.4000s", status, command, output);
}

pid_t spawn(const char* format, ...) {
    FORMAT_COMMAND("exec ");
    return start(-1);
}

int finish(pid_t pid, int signal) {
    int status = 0;

    if (signal) kill(pid, signal);
    if (waitpid(pid, &status, 0) < 0) err(1, "waitpid");
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

void wait_until_frozen(pid_t pid) {
    int status = 0;

    if (waitpid(pid, &status, WUNTRACED) < 0 || !WIFSTOPPED(status))
        errx(1, "process %d has ended", pid);
}

void freeze(pid_t pid) {
    kill(pid, SIGSTOP);
    wait_until_frozen(pid);
}

void rest_between_polls(void) {
    usleep(has_run_since_rest ? 700000 : 10000);
    has_run_since_rest = false;
}

bool said(const char* text) {
    if (!strstr(output, text)) fprintf(stderr, "# no '%s' in: %.2000s\n", text, output);
    return strstr(output, text);
}

uint64_t number_after(const char* key) {
    const char* found = strstr(output, key);

    if (!found) errx(1, "no '%s' in: %.2000s", key, output);
    return strtoull(found + strlen(key), NULL, 0);
}

void move_to_cpu(pid_t thread, int cpu) {
    cpu_set_t only;

    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    sched_setaffinity(thread, sizeof(only), &only);
}

void wait_for_lines(const char* file, const char* pattern, int count) {
    const time_t deadline = time(NULL) + PATIENCE_SECONDS;
    while (run("[ $(grep -c '%s' %s) -ge %d ]", pattern, file, count)) {
        if (time(NULL) > deadline) errx(1, "%s never had %d of: %s", file, count, pattern);
        rest_between_polls();
    }
}
