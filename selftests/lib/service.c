// SPDX-License-Identifier: GPL-2.0
#include "service.h"

#include <signal.h>
#include <stdio.h>

#include "scene.h"

void mount_disks(void) {
    must("modprobe brd rd_nr=2 rd_size=32768 && mkdir -p " OWN_DISK " " IMAGES);
    must(
        "for disk in /dev/ram[01]; do mkfs.ext4 -qF -m0 -b4096 -O ^has_journal $disk || exit; "
        "done");
    must("mount /dev/ram0 " OWN_DISK " && mount /dev/ram1 " IMAGES " && : >journal");
}

void unmount_disks(void) { must("umount " OWN_DISK " " IMAGES " && rmmod brd"); }

pid_t start_service(const char* options) {
    run("grep -c 'recording exits' journal");
    const int earlier = (int)number_after("");
    must("rm -f " METRICS "; echo 'KVMPT_OPTIONS=\"--no-pt --metrics " METRICS " %s\"' >options",
         options);
    const pid_t service = spawn("kvmpt service --file options 2>>journal");
    wait_for_lines("journal", "recording exits", earlier + 1);
    return service;
}

void start_idle_vms(pid_t* vms, int count, const char* prefix, const char* folder) {
    must("cd %1$s && rm -f %2$s* && truncate -s 8 $(seq -f %2$s%%g %3$d)", folder, prefix, count);
    for (int i = 0; i < count; i++)
        vms[i] =
            spawn("test-vmm -guest idle -pace 500000000 -name %1$s%2$d -progress %3$s/%1$s%2$d",
                  prefix, i + 1, folder);
    WAIT_FOR(run("cat %s/%s* | od -An -v -w8 -tu8 | grep -qw 0", folder, prefix));
}

void end_vms(const pid_t* vms, int count) {
    for (int i = 0; i < count; i++) finish(vms[i], SIGKILL);
}

void wait_for_hung_vms(const char* prefix, int count) {
    WAIT_FOR(run("[ $(grep -so 'unfinished_stall_seconds{vm=\"%s[0-9]*' " METRICS
                 " | uniq | wc -l) = %d ]",
                 prefix, count) == 0);
}

void fill_own_disk(void) { must("! cat /dev/zero >>" OWN_DISK "/filler"); }

void free_own_disk(void) { must("rm " OWN_DISK "/filler"); }
