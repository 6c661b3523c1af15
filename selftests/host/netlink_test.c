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

static const struct request read_records = {KVMPT_CMD_READ};

static struct nl_sock* new_subscriber(uint32_t slots) {
    struct nl_sock* socket = connect_to_module();

    if (ask(socket,
            (struct request){KVMPT_CMD_SUBSCRIBE, .attribute = KVMPT_A_RING_SLOTS, .value = slots}))
        errx(1, "cannot subscribe: %s", refusal);
    return socket;
}

// Of the dump that was asked for last.
static uint64_t exits_in_dump(struct nl_sock* socket) {
    char* bytes = NULL;
    size_t size = 0;
    uint64_t exits = 0;

    replies = open_memstream(&bytes, &size);
    if (await_answer(socket) || fclose(replies)) errx(1, "the dump failed: %s", refusal);
    replies = NULL;
    int left = (int)size;
    for (struct nlmsghdr* batch = (void*)bytes; nlmsg_ok(batch, left);
         batch = nlmsg_next(batch, &left)) {
        const struct nlattr* attribute = nlmsg_find_attr(batch, GENL_HDRLEN, KVMPT_A_RECORDS);
        const struct kvmpt_record* records = nla_data(attribute);
        for (size_t i = 0; i < nla_len(attribute) / sizeof(*records); i++)
            exits += records[i].type == KVMPT_EXIT;
    }
    free(bytes);
    return exits;
}

static uint64_t read_exits(struct nl_sock* socket) {
    send_request(socket, read_records);
    return exits_in_dump(socket);
}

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
    const struct kvmpt_settings good = small_area;
    struct kvmpt_settings bad[] = {good, good, good, good, good, good, good, good};

    bad[0].threads = 6, bad[1].rows = 0, bad[2].row_size = 64, bad[3].longest_quick = 1 << 20;
    bad[4].mult = 0, bad[5].longest_quick = 1ULL << (64 - KVMPT_CLOCK_SHIFT),
    bad[6].ring_slots = 96;
    // A reader that counts nothing subscribes.
    bad[7] = (struct kvmpt_settings){.version = KVMPT_AREA_VERSION, .ring_slots = 64};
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
    ASSERT_EQ(0, ask(socket, read_records));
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
    struct nl_sock *first = new_subscriber(64), *second = connect_to_module();

    EXPECT_EQ(EBUSY, ask(first, subscribe));
    EXPECT_EQ(ENOTCONN, ask(second, read_records));
    EXPECT_EQ(0, ask(second, subscribe));
    EXPECT_EQ(0, run("grep -x 2 /sys/module/kvmpt/refcnt"));
    nl_socket_free(first);
    EXPECT_EQ(0, ask(second, read_records));
    EXPECT_EQ(0, run("grep -x 1 /sys/module/kvmpt/refcnt"));
    nl_socket_free(second);
    EXPECT_EQ(0, run("grep -x 0 /sys/module/kvmpt/refcnt"));
}

// Each dump takes several messages, and the kernel makes the next only when one is received.
SCENE(unfinished_dumps_leave_other_subscribers_whole) {
    struct nl_sock *prompt = new_subscriber(8192), *slow = new_subscriber(8192),
                   *quitter = new_subscriber(8192);
    uint64_t prompt_exits = 0, slow_exits = 0;

    move_to_cpu(0, 0);
    // The later rounds wrap the rings.
    for (int round = 0; round < 4; round++) {
        must("test-vmm -rounds 800");
        send_request(slow, read_records);
        if (round == 0) send_request(quitter, read_records);
        prompt_exits += read_exits(prompt);
        EXPECT_EQ(count_of(here->kernel_exits), prompt_exits);
        if (round == 1) nl_socket_free(quitter);
        slow_exits += exits_in_dump(slow);
        EXPECT_EQ(count_of(here->kernel_exits), slow_exits);
    }
    nl_socket_free(prompt);
    nl_socket_free(slow);
    WAIT_FOR(run("grep -x 0 /sys/module/kvmpt/refcnt") == 0);
}

// The kernel frees a socket's port before it tells the module, which then takes a grace period to
// end the subscription. A dump by the port's next owner would read rings that are being freed.
SCENE(next_owner_of_a_port_inherits_no_subscription) {
    move_to_cpu(0, 0);
    for (int round = 0; round < repeats(30); round++) {
        struct nl_sock *old = new_subscriber(64), *heir = nl_socket_alloc();
        const uint32_t port = nl_socket_get_local_port(old);
        const pid_t closer = fork();

        if (!closer) {
            move_to_cpu(0, 1);
            _exit(raise(SIGSTOP) || close(nl_socket_get_fd(old)));
        }
        wait_until_frozen(closer);
        nl_socket_free(old);
        nl_socket_set_local_port(heir, port);
        kill(closer, SIGCONT);
        while (genl_connect(heir)) sched_yield();
        ASSERT_EQ(ENOTCONN, ask(heir, read_records));
        ASSERT_EQ(0, ask(heir, subscribe));
        ASSERT_EQ(0, finish(closer, 0));
        ASSERT_EQ(0, ask(heir, read_records));
        nl_socket_free(heir);
    }
}

TEST_HARNESS_MAIN
