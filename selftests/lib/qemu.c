// SPDX-License-Identifier: GPL-2.0
#include "qemu.h"

#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static int make_pipe(const char* name) {
    unlink(name);
    const int pipe = mkfifo(name, 0600) ? -1 : open(name, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (pipe < 0) err(1, "%s", name);
    return pipe;
}

static size_t read_some(int pipe, char* into, size_t size) {
    if (poll(&(struct pollfd){pipe, POLLIN}, 1, 200000) != 1) errx(1, "QEMU does not answer");
    const ssize_t got = read(pipe, into, size);
    if (got <= 0) err(1, "read from QEMU");
    return got;
}

void qemu_wait(const struct qemu* qemu) {
    for (size_t size = 0; !size || !strstr(output, "(qemu) "); output[size] = 0)
        size += read_some(qemu->monitor_out, output + size, sizeof(output) - 1 - size);
    if (strstr(output, "Error")) errx(1, "QEMU says: %s", strstr(output, "Error"));
}

void qemu_send(const struct qemu* qemu, const char* command) {
    dprintf(qemu->monitor_in, "%s\n", command);
}

void qemu_do(const struct qemu* qemu, const char* format, ...) {
    char command[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command, sizeof(command), format, arguments);
    va_end(arguments);
    qemu_send(qemu, command);
    qemu_wait(qemu);
}

void guest_do(const struct qemu* qemu, enum guest_command command) {
    char echo = 0;
    dprintf(qemu->guest_in, "%c", command);
    read_some(qemu->guest_out, &echo, 1);
    if (echo != (char)command) errx(1, "the guest answers %c to %c", echo, command);
}

struct qemu qemu_open_pipes(void) {
    return (struct qemu){.monitor_in = make_pipe("monitor.in"),
                         .monitor_out = make_pipe("monitor.out"),
                         .guest_in = make_pipe("guest.in"),
                         .guest_out = make_pipe("guest.out"),
                         .log = make_pipe("log.out"),
                         .debug_log = make_pipe("debug.out")};
}

struct qemu qemu_start(const char* options) {
    struct qemu qemu = qemu_open_pipes();
    qemu.pid = spawn(
        "firmware-guest -monitor pipe:monitor -serial file:log.out -serial pipe:guest "
        "-debugcon file:debug.out %s",
        options);
    qemu_wait(&qemu);
    qemu_do(&qemu, "info cpus");
    qemu.vcpu = (pid_t)number_after("thread_id=");
    guest_do(&qemu, GUEST_WORK);
    return qemu;
}

void wait_for_console(const char* text) {
    for (int tries = 0; run("grep '%s' console", text); tries++) {
        if (tries == 600) errx(1, "the guest never said '%s'", text);
        sleep(1);
    }
}

void fill_pipe(int pipe) {
    static const char page[4096];
    while (write(pipe, page, sizeof(page)) > 0) continue;
    while (write(pipe, page, 1) > 0) continue;
}

void empty_pipe(int pipe) {
    for (char page[4096]; read(pipe, page, sizeof(page)) > 0;) continue;
}
