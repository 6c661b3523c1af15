/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * The generic netlink protocol of the kvmpt module.
 *
 * Every request needs CAP_PERFMON or CAP_SYS_ADMIN in the initial user namespace, and carries
 * KVMPT_GENL_VERSION in its header. A refusal gives its reason in the extended ack.
 *
 * The protocol only grows. Clients skip attributes, record types and flags they do not know.
 */
#ifndef _UAPI_KVMPT_H
#define _UAPI_KVMPT_H

#include <linux/types.h>

#define KVMPT_RELEASE		"0.3.0"
#define KVMPT_GENL_NAME		"kvmpt"
#define KVMPT_GENL_VERSION	1

enum kvmpt_command {
	KVMPT_CMD_UNSPEC,
	/* Replies with RELEASE, FEATURES, ISA and UNPAUSED. */
	KVMPT_CMD_GET_INFO,
	/* Keeps the module loaded until this socket closes. */
	KVMPT_CMD_PIN,
	/*
	 * Pins the module and starts making records, until this socket closes. Takes RING_SLOTS,
	 * and may take OPTIONS. Each subscriber has rings of its own. A socket that is subscribed
	 * gets EBUSY, and a reader past KVMPT_MAX_READERS gets EUSERS.
	 */
	KVMPT_CMD_SUBSCRIBE,
	/*
	 * A dump, for a subscriber. It holds every record that was complete when the request
	 * was sent, in batches of CPU, SEQUENCE, DROPPED, DROPPED_EXITS and RECORDS.
	 */
	KVMPT_CMD_READ,
	/*
	 * Takes CPU. If the exclude_guest PT event running there was opened by the calling thread,
	 * moves its aux_head up to the present. Disabling and enabling it would lose trace.
	 */
	KVMPT_CMD_FLUSH,
	/*
	 * For kvmpt's own program; see kvmpt_area.h. Takes SETTINGS, and replies with an FD whose
	 * mapping has counts of quick exits and records of the rest, until closed and unmapped.
	 */
	KVMPT_CMD_OPEN,
};

enum kvmpt_attribute {
	KVMPT_A_UNSPEC,
	KVMPT_A_PAD,
	KVMPT_A_RELEASE,	/* string */
	KVMPT_A_FEATURES,	/* u32: KVMPT_FEATURE_* */
	KVMPT_A_ISA,		/* u32: KVMPT_ISA_* */
	KVMPT_A_UNPAUSED,	/* u64: VM entries under an event that could not be paused */
	KVMPT_A_RING_SLOTS,	/* u32: records per CPU, a power of two */
	KVMPT_A_CPU,		/* u32 */
	KVMPT_A_SEQUENCE,	/* u64: slots that this CPU's earlier batches held */
	KVMPT_A_DROPPED,	/* u64: records that did not fit this CPU's ring, in total */
	KVMPT_A_DROPPED_EXITS,	/* u64: the KVMPT_EXIT records among them */
	KVMPT_A_RECORDS,	/* struct kvmpt_record[], oldest first, 4-byte aligned */
	KVMPT_A_OPTIONS,	/* u32: KVMPT_WANT_* */
	KVMPT_A_SETTINGS,	/* struct kvmpt_settings */
	KVMPT_A_FD,		/* u32 */
	__KVMPT_A_COUNT,
};

#define KVMPT_A_MAX		(__KVMPT_A_COUNT - 1)

#define KVMPT_MIN_RING_SLOTS	(1U << 6)
#define KVMPT_MAX_RING_SLOTS	(1U << 20)
#define KVMPT_MAX_READERS	16	/* by SUBSCRIBE and OPEN together */

#define KVMPT_WANT_TSC		(1U << 0)	/* times are TSC values, which cost less */
#define KVMPT_WANT_GUEST_STATE	(1U << 1)	/* GUEST_REGISTERS, GUEST_FAULT and MMIO records */
#define KVMPT_WANT_GUEST_CLOCK	(1U << 2)	/* GUEST_CLOCK records */
#define KVMPT_WANT_ALL		((1U << 3) - 1)

/* The PT driver has AUX pause. Without it, groups that sample AUX data are not paused. */
#define KVMPT_FEATURE_AUX_PAUSE		(1U << 0)
/* The CPU can trace while VMX is on. Always set on SVM. */
#define KVMPT_FEATURE_PT_WITH_KVM	(1U << 1)
/* There are KVMPT_PAGE_* records. Always set. */
#define KVMPT_FEATURE_PAGE_WAITS	(1U << 2)
/* There is OPEN. Always set. */
#define KVMPT_FEATURE_OPEN		(1U << 3)

/* The values of KVM's own kvm_exit tracepoint. */
#define KVMPT_ISA_VMX		1
#define KVMPT_ISA_SVM		2

/* An entry may have no exit: VMLAUNCH can fail, and 6.1 does not trace SVM's fast path. */
enum kvmpt_record_type {
	KVMPT_ENTRY = 1,
	KVMPT_EXIT,		/* value: the VMX exit reason with its flags, or the SVM exit code */
	KVMPT_TO_VMM,		/* KVM_RUN returns; value: KVM_EXIT_*; vm and vcpu are 0 */
	KVMPT_FROM_VMM,		/* KVM_RUN was called, or an INIT came; vm and vcpu are 0 */
	KVMPT_HALT_SLEEP,	/* a halted vCPU stops polling and leaves its CPU */
	KVMPT_WAKE,		/* a vCPU thread is woken; value: by which tid; vm and vcpu are 0 */
	KVMPT_HALT_END,		/* value: nanoseconds since the halt began, polling included */
	KVMPT_MMIO,		/* KVM handles an MMIO access; value: 1 for a write, 0 for a read */
	KVMPT_PAGE_WAIT,	/* as HALT_SLEEP, but while KVM is fetching a page for the vCPU */
	KVMPT_PAGE_READY,	/* such a page has come */
	KVMPT_PAGE_MISSING,	/* the guest touched a page that KVM fetches in the background */
	/* These are struct kvmpt_detail. They come just before their entry or exit, or not at all. */
	KVMPT_GUEST_REGISTERS = 0x80,
	KVMPT_GUEST_FAULT,
	KVMPT_GUEST_CLOCK,
};

#define KVMPT_F_AFTER_GAP	(1U << 0)	/* this CPU dropped records just before this one */
#define KVMPT_F_NESTED		(1U << 1)	/* entry or exit of a nested guest */
#define KVMPT_F_VMX		(1U << 2)	/* on exits: the vendor */
#define KVMPT_F_SVM		(1U << 3)

/* An exit's value where the reason cannot be read. */
#define KVMPT_REASON_UNKNOWN	0xffffU

struct kvmpt_record {
	__u64 time;	/* nanoseconds on perf's default clock, or see KVMPT_WANT_TSC */
	__u64 value;
	__u32 pid;	/* in the initial pid namespace */
	__u32 tid;
	__u32 vm;	/* opaque; differs between the VMs of one process */
	__u16 vcpu;	/* the id given to KVM_CREATE_VCPU */
	__u8 type;
	__u8 flags;
};

/* Fills a record's slot, and has its size and the offsets of its type and flags. */
struct kvmpt_detail {
	union {
		/* Of an exit, unless the guest's state is protected. On SVM, EXITINFO1 qualifies. */
		struct { __u64 rip, cr3, qualification; } registers;
		/* Of a nested page fault or an EPT misconfiguration. */
		struct { __u64 gpa, gva, has_gva; } fault;
		/* Of an entry: guest TSC = (host TSC * ratio >> 48 on VMX, 32 on SVM) + offset. */
		struct { __u64 offset, ratio; } clock;
	};
	__u32 cpl;	/* with registers */
	__u16 reserved;
	__u8 type;
	__u8 flags;
};

#endif
