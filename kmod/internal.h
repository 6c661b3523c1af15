/* SPDX-License-Identifier: GPL-2.0 */
#ifndef KVMPT_INTERNAL_H
#define KVMPT_INTERNAL_H

#include <kvmpt.h>

struct kvm;
struct kvm_vcpu;
struct perf_event;

/* pt_lookup.c. Call with IRQs off; the event is valid until they are on again. */
int kvmpt_pt_lookup_init(void);
struct perf_event *kvmpt_active_pt(void);
struct perf_event *kvmpt_pt_by_id(u64 id);
void kvmpt_forget_task(void);

/* pause.c. These act on the calling CPU. */
void kvmpt_pause(void);
void kvmpt_resume(void);
void kvmpt_flush(void *owner);
u64 kvmpt_unpaused_entries(void);

/* guest.c */
void kvmpt_guest_init(void);
u32 kvmpt_vm_token(struct kvm *kvm);
u32 kvmpt_exit_reason(struct kvm_vcpu *vcpu, u32 isa);
int kvmpt_guest_state(struct kvm_vcpu *vcpu, u32 isa, struct kvmpt_detail details[2]);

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

/* probes.c */
int kvmpt_probes_init(void);
void kvmpt_probes_exit(void);
int kvmpt_records_start(u32 options);
void kvmpt_records_stop(void);

/* netlink.c */
int kvmpt_netlink_init(void);
void kvmpt_netlink_exit(void);

#endif
