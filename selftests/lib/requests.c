// SPDX-License-Identifier: GPL-2.0
#include "requests.h"

#include <err.h>
#include <netlink/genl/ctrl.h>
#include <netlink/genl/genl.h>
#include <stdlib.h>
#include <unistd.h>

const struct kvmpt_settings small_area = {.version = KVMPT_AREA_VERSION,
                                          .ring_slots = 64,
                                          .threads = 4,
                                          .rows = 4,
                                          .row_size = 1024,
                                          .mult = 1 << KVMPT_CLOCK_SHIFT,
                                          .longest_quick = 1000};
char refusal[256];
FILE* replies;
static int family;

struct nl_sock* connect_to_module(void) {
    struct nl_sock* socket = nl_socket_alloc();
    const int on = 1;

    if (!socket || genl_connect(socket) ||
        (family = genl_ctrl_resolve(socket, KVMPT_GENL_NAME)) < 0)
        errx(1, "cannot find the module's netlink family");
    setsockopt(nl_socket_get_fd(socket), SOL_NETLINK, NETLINK_EXT_ACK, &on, sizeof(on));
    setsockopt(nl_socket_get_fd(socket), SOL_NETLINK, NETLINK_CAP_ACK, &on, sizeof(on));
    return socket;
}

static struct nl_msg* begin(uint8_t command, uint8_t version) {
    struct nl_msg* message = nlmsg_alloc();

    genlmsg_put(message, NL_AUTO_PORT, NL_AUTO_SEQ, family, 0,
                command == KVMPT_CMD_READ ? NLM_F_DUMP : 0, command, version);
    return message;
}

static void send_message(struct nl_sock* socket, struct nl_msg* message) {
    if (nl_send_auto(socket, message) < 0) errx(1, "cannot send a request");
    nlmsg_free(message);
}

int await_answer(struct nl_sock* socket) {
    static uint64_t reply[8192];

    for (int size = 0; (size = (int)recv(nl_socket_get_fd(socket), reply, sizeof(reply), 0)) > 0;)
        for (struct nlmsghdr* part = (void*)reply; nlmsg_ok(part, size);
             part = nlmsg_next(part, &size)) {
            if (part->nlmsg_type == NLMSG_DONE) return 0;
            if (part->nlmsg_type == family && replies) fwrite(part, part->nlmsg_len, 1, replies);
            if (part->nlmsg_type != NLMSG_ERROR) continue;
            struct nlattr* reason =
                nlmsg_find_attr(part, sizeof(struct nlmsgerr), NLMSGERR_ATTR_MSG);
            snprintf(refusal, sizeof(refusal), "%s", reason ? nla_get_string(reason) : "");
            return -((struct nlmsgerr*)nlmsg_data(part))->error;
        }
    err(1, "recv");
}

void send_request(struct nl_sock* socket, struct request request) {
    struct nl_msg* message = begin(request.command, request.version ?: KVMPT_GENL_VERSION);

    if (request.attribute) nla_put(message, request.attribute, request.size ?: 4, &request.value);
    send_message(socket, message);
}

int ask(struct nl_sock* socket, struct request request) {
    send_request(socket, request);
    return await_answer(socket);
}

int open_area(const struct kvmpt_settings* settings) {
    struct nl_sock* socket = connect_to_module();
    struct nl_msg* message = begin(KVMPT_CMD_OPEN, KVMPT_GENL_VERSION);
    // The module takes the lowest that is free.
    const int descriptor = dup(0);

    close(descriptor);
    nla_put(message, KVMPT_A_SETTINGS, sizeof(*settings), settings);
    send_message(socket, message);
    const int error = await_answer(socket);
    nl_socket_free(socket);
    return error ? -error : descriptor;
}

void send_noise(struct nl_sock* socket) {
    struct nl_msg* message = begin(random() % 8, random() % 8 ? KVMPT_GENL_VERSION : random());

    for (long attributes = random() % 4; attributes > 0; attributes--) {
        const uint32_t value[] = {random() % 2 ? random() : 1U << random() % 12, random(),
                                  random()};
        nla_put(message, (int)(random() % (KVMPT_A_MAX + 3)),
                (int)(random() % 2 ? 4 : random() % 12), value);
    }
    if (random() % 4 == 0) nlmsg_hdr(message)->nlmsg_len -= random() % 5;
    send_message(socket, message);
    await_answer(socket);
}
