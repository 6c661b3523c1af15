/* SPDX-License-Identifier: GPL-2.0 */
#ifndef KVMPT_INTERNAL_H
#define KVMPT_INTERNAL_H

#include <kvmpt_area.h>

/* mapping.c: a file that is a reader for as long as it lasts, or an ERR_PTR(). */
struct file *kvmpt_open_mapping(const struct kvmpt_settings *settings);

/* pause_probes.c */
int kvmpt_start_pausing(void);
void kvmpt_stop_pausing(void);

/* netlink.c */
int kvmpt_netlink_init(void);
void kvmpt_netlink_exit(void);

#endif
