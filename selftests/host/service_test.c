// SPDX-License-Identifier: GPL-2.0
// The service on a crowded host, and on a bad day.
#include "../lib/service.h"

#include "../lib/test.h"

#define NEEDS_EMULATOR() \
    if (!is_emulated()) SKIP(return, "would take the place of this host's own service")

// How many VMs the service's recording lists with a stall of a second or more that has ended.
static int frozen_vms(const char* prefix) {
    must(
        "echo vms: $(kvmpt stalls --json | sed 's/{\"id\"/\\n/g' | grep '\"finished\":true' |"
        "grep -E '\"latency_ns\":[0-9]{10}' | grep -oE '\"name\":\"%s[0-9]+' | sort -u | wc -l)",
        prefix);
    return (int)number_after("vms:");
}

ONCE(frozen_file_system_stalls_forty_vms) {
    NEEDS_EMULATOR();
    pid_t vms[40];
    mount_disks();
    start_idle_vms(vms, 40, "web", IMAGES);
    const pid_t service = start_service("");
    must("fsfreeze -f " IMAGES);
    wait_for_hung_vms("web", 40);
    must("fsfreeze -u " IMAGES);
    wait_for_hung_vms("web", 0);
    EXPECT_EQ(0, finish(service, SIGINT));
    end_vms(vms, 40);
    EXPECT_EQ(40, frozen_vms("web"));
    must("grep -c 'it has ended' journal");
    EXPECT_LT(number_after(""), 10);
    unmount_disks();
}

SCENE(hang_outlasts_a_restart) {
    NEEDS_EMULATOR();
    pid_t hung = 0, idle = 0;
    mount_disks();
    start_idle_vms(&hung, 1, "web", IMAGES);
    start_idle_vms(&idle, 1, "idle", ".");
    pid_t service = start_service("--slower-than 3s");
    must("fsfreeze -f " IMAGES);
    wait_for_hung_vms("web", 1);
    // The vCPU holds its VMM's mmap_lock. Behind one who wants to write, all readers wait too.
    const pid_t writer = spawn("echo 4 >/proc/%d/clear_refs", hung);
    WAIT_FOR(run("grep -q 'State:.D' /proc/%d/status", writer) == 0);
    for (int with_module = 0; with_module < 2; with_module++) {
        EXPECT_EQ(0, finish(service, SIGTERM));
        service = start_service(with_module ? "--slower-than 3s" : "--slower-than 3s --no-module");
        WAIT_FOR(access(METRICS, F_OK) == 0);
        must("grep unfinished_stall_seconds{ " METRICS);
        EXPECT_TRUE(said("web1") && !strstr(output, "idle1"));
    }
    must("kvmpt top -n 1 --vm idle1");
    must("fsfreeze -u " IMAGES);
    EXPECT_EQ(0, finish(writer, 0));
    wait_for_lines("journal", "web1 stalled.*it has ended", 1);
    EXPECT_EQ(0, finish(service, SIGINT));
    end_vms(&hung, 1);
    end_vms(&idle, 1);
    must("kvmpt stalls");
    EXPECT_TRUE(said("web1") && said("1 stall over"));
    // The vCPU was asleep when it was found, and that is where its time went.
    must("kvmpt explain --slowest 1 --json | grep -o '\"phase\":\"[a-z_]*'");
    EXPECT_TRUE(said("blocked"));
    unmount_disks();
}

ONCE(service_goes_on_while_its_disk_hangs) {
    NEEDS_EMULATOR();
    pid_t vm = 0;
    mount_disks();
    start_idle_vms(&vm, 1, "web", OWN_DISK);
    const pid_t service = start_service("--slower-than 1s");
    EXPECT_EQ(2, run("kvmpt service --file options"));
    EXPECT_TRUE(said("another kvmpt is recording"));
    must("fsfreeze -f " OWN_DISK);
    wait_for_lines("journal", "web1 stalled for at least", 1);
    wait_for_hung_vms("web", 1);
    must("fsfreeze -u " OWN_DISK);
    wait_for_lines("journal", "it has ended", 1);
    EXPECT_EQ(0, finish(service, SIGINT));
    end_vms(&vm, 1);
    EXPECT_EQ(1, frozen_vms("web"));
    unmount_disks();
}

ONCE(service_starts_on_a_full_disk_and_saves_later) {
    NEEDS_EMULATOR();
    pid_t vm = 0;
    mount_disks();
    start_idle_vms(&vm, 1, "web", IMAGES);
    fill_own_disk();
    const pid_t service = start_service("--slower-than 1s");
    wait_for_lines("journal", "No space left", 1);
    must("fsfreeze -f " IMAGES);
    wait_for_hung_vms("web", 1);
    must("fsfreeze -u " IMAGES);
    wait_for_lines("journal", "it has ended", 1);
    free_own_disk();
    wait_for_lines("journal", "writing .* again", 1);
    EXPECT_EQ(0, finish(service, SIGINT));
    end_vms(&vm, 1);
    EXPECT_EQ(1, frozen_vms("web"));
    must("kvmpt stalls --json");
    EXPECT_TRUE(said("\"damage\":[]"));
    unmount_disks();
}

ONCE(own_files_make_room_on_a_small_disk) {
    NEEDS_EMULATOR();
    must("mkdir -p small && mount -t tmpfs -o size=3M tmpfs small");
    start_recorder(here, "--no-pt --keep 1G -o small/perf.data");
    start_guests(here, "");
    advance_guests(here, 40000);
    stop_guests(here);
    EXPECT_EQ(0, finish(here->recorder, SIGINT));
    must("kvmpt verify -i small/perf.data");
    EXPECT_TRUE(said("rotated away"));
    must("umount small");
}

TEST_HARNESS_MAIN
