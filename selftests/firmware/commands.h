// SPDX-License-Identifier: GPL-2.0
// What the firmware guest does when one of these comes in on COM2. It echoes each when it begins.
#ifndef KVMPT_COMMANDS_H
#define KVMPT_COMMANDS_H

enum guest_command {
    GUEST_WORK = 'b',       // computes, and now and then looks for a command
    GUEST_IDLE = 'i',       // halts between its ticks
    GUEST_DIRTY = 'd',      // keeps rewriting some of its memory
    GUEST_LOG = 'l',        // writes to COM1 as a console does, polling until that is ready
    GUEST_DEBUG_LOG = 'g',  // writes to port 0xe9
    GUEST_READ_SECRET = 's',
    GUEST_USE_FRESH_MEMORY = 'f',
    GUEST_WRITE_DISK = 'w',  // one sector of its first IDE disk
};

enum { GUEST_SECRET_PAGE = 4 << 20 };

#endif
