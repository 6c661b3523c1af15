// SPDX-License-Identifier: GPL-2.0
// A seeded random mix of the faults. It lasts MIX_SECONDS, and until MIX_EXITS. MIX_SEED varies it,
// and the guests make up to MIX_ROUNDS between two faults.
#include "../lib/faults.h"
#include "../lib/requests.h"
#include "../lib/test.h"

#define ANY(...) \
    ((const char*[]){__VA_ARGS__})[random() % ARRAY_SIZE(((const char*[]){__VA_ARGS__}))]

// With a small buffer, a recorder that traced itself would do little else on the debug kernel.
static const char* const recorders[] = {"--no-pt",
                                        (OWN_TASKS "--aux-size 64K"),
                                        "--no-pt -z",
                                        "--slower-than 20ms",
                                        (OWN_TASKS "--aux-size 1M --guest-state"),
                                        "--snapshot"};

static uint64_t setting(const char* name, uint64_t fallback) {
    const char* text = getenv(name);

    return text ? strtoull(text, NULL, 0) : fallback;
}

static void disturb(struct scene* in) {
    const int cpu = (int)(random() % 2);

    switch (random() % 10) {
        case 0: move_guests(in, cpu); break;
        case 1: rig(RIG_SET_SKID, random() % 5000); break;
        case 2: rig(RIG_SET_OVERFLOW_PERIOD, cpu ? 0 : 1000 + random() % 100000); break;
        case 3: kill_a_new_vm(random() % 400000); break;
        case 4:
            set_cpu_online(1, false);
            advance_guests(in, 10);
            set_cpu_online(1, true);
            break;
        case 5:
            freeze(in->recorder);
            advance_guests(in, random() % 1000);
            kill(in->recorder, SIGCONT);
            break;
        case 6:
            if (run("/busybox/rmmod kvmpt") == 0)
                errx(1, "the module was unloaded under a recording");
            break;
        case 7: {
            struct nl_sock* socket = connect_to_module();
            for (int i = 0; i < 50; i++) send_noise(socket);
            nl_socket_free(socket);
            break;
        }
        default:
            if (!in->traces) use_pt_like_another_program(in, random() % FOREIGN_USES, cpu);
    }
    advance_guests(in, 1 + random() % setting("MIX_ROUNDS", 100));
}

TEST_F_TIMEOUT(kvmpt, mix, 7 * 24 * 3600) {
    NEEDS_RIG();
    const time_t end = time(NULL) + (time_t)setting("MIX_SECONDS", 60);
    uint64_t exits = 0;

    for (uint64_t seed = setting("MIX_SEED", 1);
         time(NULL) < end || exits < setting("MIX_EXITS", 0); seed++) {
        srandom(seed);
        close(here->kernel_exits);
        scene_open(here, "mix");
        const char* recorder = recorders[seed % ARRAY_SIZE(recorders)];
        const char* guests = ANY("", "-vcpus 3", "-guest mixed -vms 2", "-guest timer");
        TH_LOG("seed %lu after %lu exits: record %s; test-vmm %s", seed, exits, recorder, guests);
        if (random() % 2) reload_module();
        if (random() % 4 == 0) reload_kvm_amd();
        start_recorder(here, recorder);
        start_guests(here, guests);
        for (int i = 0; i < 12; i++) disturb(here);
        rig(RIG_SET_OVERFLOW_PERIOD, 0);
        scene_conclude(here);
        exits += count_of(here->kernel_exits);
    }
    TH_LOG("%lu exits", exits);
}

TEST_HARNESS_MAIN
