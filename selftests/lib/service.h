/* SPDX-License-Identifier: GPL-2.0 */
// The service, idle VMs for it to watch, and disks to hang or fill.
#ifndef KVMPT_SERVICE_H
#define KVMPT_SERVICE_H

#include "shell.h"

#define OWN_DISK "/var/lib/kvmpt"
#define IMAGES "/tmp/images"
#define METRICS "/tmp/kvmpt.prom"

// Mounts an empty ext4 at each of the first two.
void mount_disks(void);
void unmount_disks(void);
// Returns once it is recording. Its messages are added to the file "journal".
pid_t start_service(const char* options);
// VMs named PREFIX1 and on, which wake twice a second and then write to a file in `folder`. So they
// stall while that is frozen. Returns once each has run.
void start_idle_vms(pid_t* vms, int count, const char* prefix, const char* folder);
void end_vms(const pid_t* vms, int count);
// Until the metrics show that many VMs with a stall that has gone on for seconds.
void wait_for_hung_vms(const char* prefix, int count);
void fill_own_disk(void);
void free_own_disk(void);

#endif
