/* SPDX-License-Identifier: GPL-2.0 */
// Netlink requests that are built by hand, so that they can be wrong.
#ifndef KVMPT_REQUESTS_H
#define KVMPT_REQUESTS_H

#include <kvmpt_area.h>
#include <netlink/netlink.h>
#include <stdint.h>
#include <stdio.h>

struct request {
    uint8_t command, version;  // a version of 0 stands for the right one
    uint16_t attribute, size;  // no attribute if 0
    uint32_t value;
};

// Settings that OPEN takes.
extern const struct kvmpt_settings small_area;

// Why the last request was refused.
extern char refusal[256];

// If set, gets the replies that are no ack.
extern FILE* replies;

struct nl_sock* connect_to_module(void);
// Returns 0 or an errno.
int ask(struct nl_sock* socket, struct request request);
// The two halves of ask(). A dump stands still between them.
void send_request(struct nl_sock* socket, struct request request);
int await_answer(struct nl_sock* socket);
// Returns the descriptor, or an errno below 0.
int open_area(const struct kvmpt_settings* settings);
// Draws its bytes from random().
void send_noise(struct nl_sock* socket);

#endif
