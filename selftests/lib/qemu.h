// SPDX-License-Identifier: GPL-2.0
// Real QEMU with the firmware guest, driven through its monitor and the guest's COM2.
#ifndef KVMPT_QEMU_H
#define KVMPT_QEMU_H

#include "../firmware/commands.h"
#include "shell.h"

struct qemu {
    pid_t pid, vcpu;
    int monitor_in, monitor_out, guest_in, guest_out;
    int log, debug_log;  // the pipes of COM1 and of port 0xe9
};

// For a QEMU that is started in another way.
struct qemu qemu_open_pipes(void);
// Returns once the guest runs.
struct qemu qemu_start(const char* options);
// Waits for the next prompt, and leaves the answer in `output`.
__attribute__((format(printf, 2, 3))) void qemu_do(const struct qemu* qemu, const char* format,
                                                   ...);
// The two halves of that.
void qemu_send(const struct qemu* qemu, const char* command);
void qemu_wait(const struct qemu* qemu);
// Returns once the guest has begun, and so has finished the command before.
void guest_do(const struct qemu* qemu, enum guest_command command);

// For linux-guest, whose console is in the file of that name.
void wait_for_console(const char* text);

void fill_pipe(int pipe);
void empty_pipe(int pipe);

#endif
