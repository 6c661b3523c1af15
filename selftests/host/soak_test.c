// SPDX-License-Identifier: GPL-2.0
// The service for an hour, while VMs come and go and disks hang and fill.
#include "../lib/service.h"
#include "../lib/test.h"

enum { KEEP = 8 << 20, VMS = 10, LEAST_ROUNDS = 8 };

static uint64_t larger(uint64_t one, uint64_t other) { return one > other ? one : other; }

static void hang_vms(const char* prefix) {
    must("fsfreeze -f " IMAGES);
    wait_for_hung_vms(prefix, VMS);
    must("fsfreeze -u " IMAGES);
    wait_for_hung_vms(prefix, 0);
}

// Its VMs have names of their own, and so does the program that takes their CPU.
static void play_round(int round) {
    char prefix[32];
    pid_t vms[VMS];
    snprintf(prefix, sizeof(prefix), "round%dvm", round);
    start_idle_vms(vms, VMS, prefix, IMAGES);
    must(
        "cp /bin/sh job%1$d && chrt -f 1 ./job%1$d -c 'for i in $(seq 20000); do :; done' && rm "
        "job%1$d",
        round);
    if (round % 3 == 1) must("fsfreeze -f " OWN_DISK);
    if (round % 3 == 2) fill_own_disk();
    hang_vms(prefix);
    if (round % 3 == 1) must("fsfreeze -u " OWN_DISK);
    if (round % 3 == 2) free_own_disk();
    end_vms(vms, VMS);
    must("rm " IMAGES "/%s*", prefix);
}

TEST_F_TIMEOUT(once, an_hour_within_keep_and_flat_memory, 7200) {
    if (!is_emulated()) SKIP(return, "would take the place of this host's own service");
    const time_t began = time(NULL), length = strtol(getenv("SOAK_SECONDS") ?: "3600", NULL, 10);
    mount_disks();
    EXPECT_EQ(0, finish(start_service("--keep 8M"), SIGTERM));
    const pid_t service = start_service("--keep 8M");
    uint64_t early_memory = 0, late_memory = 0, early_files = 0, late_files = 0;
    for (int round = 0; round < LEAST_ROUNDS || time(NULL) < began + length; round++) {
        play_round(round);
        must("echo disk $(du -sB1 " OWN_DISK
             " 2>/dev/null) files $(ls /proc/%1$d/fd | wc -l) $(grep RssAnon /proc/%1$d/status)",
             service);
        fprintf(stderr, "# round %d: %s", round, output);
        EXPECT_LE(number_after("disk"), KEEP);
        const bool is_early = round < LEAST_ROUNDS / 2 || time(NULL) < began + length / 3;
        uint64_t *memory = is_early ? &early_memory : &late_memory,
                 *files = is_early ? &early_files : &late_files;
        *memory = larger(*memory, number_after("RssAnon:"));
        *files = larger(*files, number_after("files"));
    }
    EXPECT_LE(late_memory, early_memory * 5 / 4);
    EXPECT_LE(late_files, early_files + 16);
    EXPECT_EQ(0, finish(service, SIGINT));
    must("kvmpt stalls --json >stalls && grep -o '\"damage\":[^]]*]' stalls");
    EXPECT_TRUE(said("\"damage\":[]"));
    unmount_disks();
}

TEST_HARNESS_MAIN
