// SPDX-License-Identifier: GPL-2.0
// Real QEMU pauses its VM, each time for another reason.
#pragma once

#include "../../lib/qemu.h"
#include "peers.h"

static struct qemu qemu;

static void start_qemu(void) {
    must("mkdir small && mount -t tmpfs -o size=64k none small && truncate -s 8M small/db2.img");
    qemu = qemu_start("-name db2 -drive if=ide,format=raw,file=small/db2.img");
    guest_do(&qemu, GUEST_IDLE);
    move_to_cpu(qemu.vcpu, VCPU_CPU);
}

static bool qemu_says(const char* question, const char* text) {
    usleep(200000);
    qemu_do(&qemu, "info %s", question);
    return strstr(output, text);
}

static void full_datastore(void) {
    run("cat /dev/zero >small/junk");
    begin_scene();
    guest_do(&qemu, GUEST_WRITE_DISK);
    WAIT_FOR(qemu_says("status", "io-error"));
    let_it_last();
    OK(unlink("small/junk"));
    qemu_do(&qemu, "cont");
    guest_do(&qemu, GUEST_IDLE);
}

// As libvirt takes a live snapshot, through a helper that writes the file.
static void save_to_file(void) {
    // Or a fast QEMU could fill the pipe before it pauses the VM, which lifts this limit.
    qemu_do(&qemu, "migrate_set_parameter max-bandwidth 100K");
    qemu_do(&qemu, "migrate_set_parameter downtime-limit 2000000");
    qemu_do(&qemu, "migrate -d \"exec:exec >/tmp/db2.save; head -c 200000; sleep 2; exec cat\"");
    WAIT_FOR(qemu_says("migrate", "completed"));
    qemu_do(&qemu, "cont");
    guest_do(&qemu, GUEST_IDLE);
}

static void migrate_while_stopped(const char* command) {
    qemu_do(&qemu, "stop");
    qemu_do(&qemu, "migrate -d \"exec:%s\"", command);
    WAIT_FOR(qemu_says("migrate", "completed"));
    let_it_last();
    qemu_do(&qemu, "cont");
    guest_do(&qemu, GUEST_IDLE);
}

// As libvirt's managedsave does, with a compressor before the helper.
static void stop_and_save(void) {
    qemu_do(&qemu, "migrate_set_parameter max-bandwidth 1G");
    migrate_while_stopped("cat | { exec >/tmp/db2.snap; sleep 2; exec cat; }");
}

// Nothing shows where it goes.
static void stop_and_send(void) { migrate_while_stopped("exec cat >/dev/null"); }

// The destination takes all and asks for nothing. The source stays paused for good.
static void post_copy(void) {
    const struct sockaddr_un address = {AF_UNIX, "/tmp/migration.sock"};
    const int listener = (int)OK(socket(AF_UNIX, SOCK_STREAM, 0));
    OK(bind(listener, (const void*)&address, sizeof(address)));
    OK(listen(listener, 1));
    if (!start_task("destination", MAIN_CPU)) {
        const int source = (int)OK(accept(listener, NULL, NULL));
        while (read(source, buffer, sizeof(buffer)) > 0) continue;
        _exit(0);
    }
    qemu_do(&qemu, "migrate_set_capability postcopy-ram on");
    qemu_do(&qemu, "migrate_set_parameter downtime-limit 1");
    qemu_do(&qemu, "migrate_set_parameter max-bandwidth 10K");
    qemu_do(&qemu, "migrate_set_parameter max-postcopy-bandwidth 10K");
    qemu_do(&qemu, "migrate -d unix:%s", address.sun_path);
    qemu_do(&qemu, "migrate_start_postcopy");
    WAIT_FOR(qemu_says("migrate", "postcopy-active"));
    let_it_last();
    finish(qemu.pid, SIGKILL);
    qemu.pid = 0;
}
