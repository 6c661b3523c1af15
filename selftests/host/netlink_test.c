// SPDX-License-Identifier: GPL-2.0
// Who may talk to the module, and what it makes of bad requests.
#include <linux/capability.h>
#include <netlink/genl/genl.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include "../lib/requests.h"
#include "../lib/test.h"

static const struct request subscribe = {KVMPT_CMD_SUBSCRIBE, .attribute = KVMPT_A_RING_SLOTS,
                                         .value = 64};

static void keep_only(uint64_t capabilities) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2] = {{capabilities, ~0U, 0}, {capabilities >> 32, 0xff, 0}};

    sets[0].permitted = sets[0].effective, sets[1].permitted = sets[1].effective;
    if (syscall(SYS_capset, &header, sets)) err(1, "capset");
}

// In a child, which the test can do without afterwards.
#define IN_CHILD(steps)                  \
    ({                                   \
        const pid_t child = fork();      \
        if (!child) _exit(({ steps; })); \
        finish(child, 0);                \
    })

// 6.1 gives the start of a dump no extended ack.
static bool has_no_words(int command) {
    struct utsname system;
    return command == KVMPT_CMD_READ && uname(&system) == 0 &&
           strncmp(system.release, "6.1.", 4) == 0;
}

static int refused_for_privilege(void) {
    struct nl_sock* socket = connect_to_module();
    int refused = 0;

    for (int command = KVMPT_CMD_GET_INFO; command <= KVMPT_CMD_OPEN; command++)
        refused += ask(socket, (struct request){command}) == EPERM &&
                   (strstr(refusal, "CAP_PERFMON") || has_no_words(command));
    return refused;
}

SCENE(unprivileged_callers_are_refused) {
    EXPECT_EQ(KVMPT_CMD_OPEN, IN_CHILD(keep_only(1 << CAP_NET_ADMIN); refused_for_privilege()));
}

SCENE(container_root_is_refused) {
    EXPECT_EQ(KVMPT_CMD_OPEN,
              IN_CHILD(unshare(CLONE_NEWUSER | CLONE_NEWNET) ?: refused_for_privilege()));
}

SCENE(either_capability_is_enough) {
    EXPECT_EQ(0, IN_CHILD(keep_only(1ULL << CAP_PERFMON); ask(connect_to_module(), subscribe)));
    EXPECT_EQ(0, IN_CHILD(keep_only(1ULL << CAP_SYS_ADMIN); ask(connect_to_module(), subscribe)));
}

SCENE(malformed_requests_get_a_reason) {
    const struct request requests[] = {
        {KVMPT_CMD_GET_INFO, .version = 99},
        {KVMPT_CMD_SUBSCRIBE},
        {KVMPT_CMD_SUBSCRIBE, .attribute = KVMPT_A_RING_SLOTS, .value = 100},
        {KVMPT_CMD_SUBSCRIBE, .attribute = KVMPT_A_RING_SLOTS, .value = 1U << 31},
        {KVMPT_CMD_SUBSCRIBE, .attribute = KVMPT_A_RING_SLOTS, .size = 2, .value = 64},
        {KVMPT_CMD_SUBSCRIBE, .attribute = KVMPT_A_OPTIONS, .value = 1U << 30},
        {KVMPT_CMD_SUBSCRIBE, .attribute = 999},
        {KVMPT_CMD_READ},
        {KVMPT_CMD_FLUSH},
        {KVMPT_CMD_OPEN},
        {KVMPT_CMD_OPEN, .attribute = KVMPT_A_SETTINGS, .value = KVMPT_AREA_VERSION},
        {KVMPT_CMD_FLUSH, .attribute = KVMPT_A_CPU, .value = ~0U},
    };
    struct nl_sock* socket = connect_to_module();

    for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
        EXPECT_NE(0, ask(socket, requests[i])) TH_LOG("request %zu", i);
        EXPECT_TRUE(refusal[0] || has_no_words(requests[i].command)) TH_LOG("request %zu", i);
    }
    EXPECT_EQ(EOPNOTSUPP, ask(socket, (struct request){200}));
    // The protocol promises these numbers, and the kernel's own policy checks have others.
    EXPECT_EQ(EINVAL, ask(socket, requests[3]));
    EXPECT_EQ(EOPNOTSUPP, ask(socket, requests[5]));
}

SCENE(settings_that_reach_outside_the_area_are_refused) {
    const struct kvmpt_settings good = {.version = KVMPT_AREA_VERSION,
                                        .ring_slots = 64,
                                        .threads = 4,
                                        .rows = 4,
                                        .row_size = 1024,
                                        .mult = 1 << KVMPT_CLOCK_SHIFT,
                                        .longest_quick = 1000};
    struct kvmpt_settings bad[] = {good, good, good, good, good, good, good};

    bad[0].threads = 6, bad[1].rows = 0, bad[2].row_size = 64, bad[3].longest_quick = 1 << 20;
    bad[4].mult = 0, bad[5].longest_quick = 1ULL << (64 - KVMPT_CLOCK_SHIFT),
    bad[6].ring_slots = 96;
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
        EXPECT_EQ(-EINVAL, open_area(&bad[i])) TH_LOG("settings %zu", i);
    }
    EXPECT_GE(open_area(&good), 0);
}

SCENE(noise_leaves_a_recording_whole) {
    start_recorder(here, "--snapshot");
    start_guests(here, "");
    struct nl_sock* socket = connect_to_module();
    for (int i = 0; i < 2000; i++) send_noise(socket);
    scene_conclude(here);
}

SCENE(records_come_in_batches) {
    struct nl_sock* socket = connect_to_module();
    union {
        struct nlmsghdr header;
        char bytes[4096];
    } batch = {};

    move_to_cpu(0, 0);
    must("test-vmm -rounds 100");
    const uint64_t unheard = count_of(here->kernel_exits);
    ASSERT_EQ(0, ask(socket, subscribe));
    must("kvmpt record --no-pt --slower-than 20s -- test-vmm -rounds 100");
    replies = fopen("batch", "w+e");
    ASSERT_EQ(0, ask(socket, (struct request){KVMPT_CMD_READ}));
    if (fseek(replies, 0, SEEK_SET)) err(1, "fseek");
    ASSERT_GT(fread(&batch, 1, sizeof(batch), replies), 0);

    const struct nlattr* records = nlmsg_find_attr(&batch.header, GENL_HDRLEN, KVMPT_A_RECORDS);
    uint64_t exits =
        nla_get_u64(nlmsg_find_attr(&batch.header, GENL_HDRLEN, KVMPT_A_DROPPED_EXITS));
    ASSERT_EQ(64 * sizeof(struct kvmpt_record), nla_len(records));
    for (int i = 0; i < 64; i++)
        exits += ((const struct kvmpt_record*)nla_data(records))[i].type == KVMPT_EXIT;
    EXPECT_EQ(count_of(here->kernel_exits) - unheard, exits);
}

SCENE(pin_and_subscription_end_with_the_socket) {
    struct nl_sock *first = connect_to_module(), *second = connect_to_module();

    ASSERT_EQ(0, ask(first, subscribe));
    EXPECT_EQ(EBUSY, ask(second, subscribe));
    EXPECT_EQ(ENOTCONN, ask(second, (struct request){KVMPT_CMD_READ}));
    nl_socket_free(first);
    EXPECT_EQ(0, ask(second, subscribe));
    EXPECT_EQ(0, run("grep -x 1 /sys/module/kvmpt/refcnt"));
    nl_socket_free(second);
    EXPECT_EQ(0, run("grep -x 0 /sys/module/kvmpt/refcnt"));
}

TEST_HARNESS_MAIN
