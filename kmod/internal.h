/* SPDX-License-Identifier: GPL-2.0 */
#ifndef KVMPT_INTERNAL_H
#define KVMPT_INTERNAL_H

#include <kvmpt.h>

/* ring.c: the reader's side, which netlink.c serializes. ring.h has the writer's. */
struct kvmpt_ring_view {
	u64 tail, head;
	u64 dropped, dropped_exits;
	bool new_drops;
};

int kvmpt_rings_alloc(u32 slots);
void kvmpt_rings_free(void);
void kvmpt_ring_peek(unsigned int cpu, struct kvmpt_ring_view *view);
void kvmpt_ring_take(unsigned int cpu, const struct kvmpt_ring_view *view, void *to, u32 count);

/* pause_probes.c */
int kvmpt_start_pausing(void);
void kvmpt_stop_pausing(void);

/* record_probes.c */
int kvmpt_records_start(u32 options);
void kvmpt_records_stop(void);

/* netlink.c */
int kvmpt_netlink_init(void);
void kvmpt_netlink_exit(void);

#endif
