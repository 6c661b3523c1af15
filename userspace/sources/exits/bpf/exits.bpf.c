// SPDX-License-Identifier: GPL-2.0
// Makes the module's records on a host without it, from the same tracepoints.
#include "kernel_types.h"
#include "ring.h"

char licence[] SEC("license") = "GPL";

// What tells KVM's preempt notifiers from others'. Any exit may write it, with the same value.
static __u64 kvm_preempt_ops;

static __always_inline bool counts(void) { return settings.threads; }

static __always_inline __u32 current_tid(void) { return (__u32)bpf_get_current_pid_tgid(); }

// The inode number of a VM's debugfs directory is new for every VM. Without debugfs, its address
// must do.
static __always_inline __u32 token_of(struct kvm_vcpu* vcpu) {
    const struct kvm* kvm = BPF_CORE_READ(vcpu, kvm);
    const __u32 inode = BPF_CORE_READ(kvm, debugfs_dentry, d_inode, i_ino);
    return inode ?: (__u32)((__u64)kvm >> 12) | 1;
}

static __always_inline __u8 nested_flag(struct kvm_vcpu* vcpu) {
    return vcpu->stat.guest_mode ? KVMPT_F_NESTED : 0;
}

// Where KVM has the reason when kvm_exit fires; 0 if that is not known. A nested guest has its own.
static __always_inline __u64 reason_address(struct kvm_vcpu* vcpu) {
    const struct vcpu_svm* svm = (const void*)vcpu;
    const struct vcpu_vmx* vmx = 0;
    const struct vcpu_vmx___with_tdx* vt = 0;
    const struct vmcb* vmcb = 0;
    if (!is_vmx && bpf_core_field_exists(svm->vmcb))
        return (__u64)BPF_CORE_READ(svm, vmcb) + bpf_core_field_offset(vmcb->control.exit_code);
    if (is_vmx && bpf_core_field_exists(vt->vt.exit_reason))
        return (__u64)vcpu + bpf_core_field_offset(vt->vt.exit_reason);
    if (is_vmx && bpf_core_field_exists(vmx->exit_reason))
        return (__u64)vcpu + bpf_core_field_offset(vmx->exit_reason);
    return 0;
}

// A cast makes it one load, where the helper takes 170 instructions. Any type will do that begins
// with 32 bits.
static __always_inline __u32 reason_at(__u64 location) {
    const void* address = (const void*)location;
    __u32 reason = KVMPT_REASON_UNKNOWN;
    if (!location) return reason;
    if (can_cast) return *(__u32*)bpf_rdonly_cast(address, bpf_core_type_id_kernel(struct kref));
    bpf_probe_read_kernel(&reason, sizeof(reason), address);
    return reason;
}

static __noinline void deliver(struct kvmpt_reader* reader, struct kvmpt_record* record) {
    if (counts()) {
        const __u64 value = record->value < KVMPT_LONGEST_HALT ? record->value : KVMPT_LONGEST_HALT;
        const __u64 cpu = bpf_get_smp_processor_id();
        record->value = cpu << 32 | value;
        if (record->type != KVMPT_WAKE) kvmpt_cpu_of(reader, cpu)->thread_offset = 0;
        kvmpt_take(reader, record);
        return;
    }
    __u16* mark = kvmpt_mark_of(reader, record->tid);
    if (record->type == KVMPT_EXIT && !*mark) *mark = KVMPT_HEARD;
    send_record(reader, record);
}

static __always_inline struct kvmpt_record record_of(struct task_struct* task, __u8 type,
                                                     __u64 value) {
    return (struct kvmpt_record){.time = bpf_ktime_get_ns(),
                                 .value = value,
                                 .pid = task->tgid,
                                 .tid = task->pid,
                                 .type = type};
}

static __always_inline __u32 reason_of(struct kvmpt_reader* reader, struct kvm_vcpu* vcpu) {
    // Through memory, the verifier forgets that it was a pointer into the vCPU.
    volatile __u64* address = &kvmpt_cpu_of(reader, bpf_get_smp_processor_id())->reason_address;
    *address = reason_address(vcpu);
    return reason_at(*address);
}

// A record of the running thread, the long way. `vcpu` may be null. An exit is timed before the
// vCPU is read and an entry after, or the reading would pass for the guest's work and hide a storm.
static __noinline int report(struct kvm_vcpu* vcpu, __u8 type, __u8 flags, __u64 value) {
    struct kvmpt_reader* reader = the_reader();
    if (!reader) return 0;
    struct kvmpt_record record = record_of(bpf_get_current_task_btf(), type, value);
    if (vcpu) {
        record.vm = token_of(vcpu);
        record.vcpu = vcpu->vcpu_id;
        record.flags = flags | nested_flag(vcpu);
        if (!kvm_preempt_ops) kvm_preempt_ops = (__u64)BPF_CORE_READ(vcpu, preempt_notifier.ops);
        if (type == KVMPT_EXIT) record.value = reason_of(reader, vcpu);
        if (type == KVMPT_ENTRY) record.time = bpf_ktime_get_ns();
    }
    if (is_preemptible) bpf_preempt_disable();
    deliver(reader, &record);
    if (is_preemptible) bpf_preempt_enable();
    if (type != KVMPT_ENTRY || !counts() || !vcpu) return 0;
    if (!kvmpt_thread_of(reader, record.tid)->limit) return 0;

    struct kvmpt_cpu* cpu = kvmpt_cpu_of(reader, bpf_get_smp_processor_id());
    cpu->vcpu = (__u64)vcpu;
    cpu->reason_address = reason_address(vcpu);
    cpu->is_nested = nested_flag(vcpu);
    cpu->halts_in_vmm = !BPF_CORE_READ(vcpu, arch.apic);
    cpu->thread_offset = *kvmpt_mark_of(reader, record.tid) * sizeof(struct kvmpt_thread);
    return 0;
}

// What an entry that took the long way has left for the running thread's next records. Any other
// such record, and a context switch, end it. It is open if it has a thread.
struct short_cut {
    struct kvmpt_reader* reader;
    struct kvmpt_cpu* cpu;
    struct kvmpt_thread* thread;
    __u16 number;
};

static __always_inline struct short_cut short_cut(void) {
    struct short_cut cut = {.reader = the_reader()};
    if (!cut.reader || !counts()) return cut;
    cut.number = bpf_get_smp_processor_id();
    cut.cpu = kvmpt_cpu_of(cut.reader, cut.number);
    barrier_var(cut.cpu);
    const __u64 offset = cut.cpu->thread_offset;
    if (!offset || offset > last_thread_offset) return cut;
    cut.thread = (void*)(cut.reader + 1) + offset;
    // Or each use would add up its address again.
    barrier_var(cut.thread);
    return cut;
}

static __always_inline struct kvmpt_step step_now(struct short_cut cut, __u8 type, __u8 flags,
                                                  __u32 value) {
    return (struct kvmpt_step){bpf_ktime_get_ns(), value, cut.number, type, flags};
}

SEC("tp_btf/kvm_entry")
int BPF_PROG(on_entry, struct kvm_vcpu* vcpu) {
    const struct short_cut cut = short_cut();
    if (!vcpu) return 0;
    if (cut.thread && cut.cpu->vcpu == (__u64)vcpu &&
        cut.cpu->is_nested == vcpu->stat.guest_mode * KVMPT_F_NESTED) {
        const struct kvmpt_step entry = step_now(cut, KVMPT_ENTRY, cut.cpu->is_nested, 0);
        const struct kvmpt_step* exit = kvmpt_step_at(cut.thread, cut.thread->exit);
        const __u64 steps = cut.thread->head - cut.thread->exit;
        const bool is_usual =
            steps == 1 || (steps == KVMPT_USUAL_STEPS && exit[1].type == KVMPT_TO_VMM);
        if (is_usual && exit->type == KVMPT_EXIT &&
            kvmpt_enter_quickly(cut.reader, cut.thread, exit, steps == 1, entry))
            return 0;
    }
    return report(vcpu, KVMPT_ENTRY, 0, 0);
}

SEC("tp_btf/kvm_exit")
int BPF_PROG(on_exit, struct kvm_vcpu* vcpu) {
    const struct short_cut cut = short_cut();
    const __u8 vendor = is_vmx ? KVMPT_F_VMX : KVMPT_F_SVM;
    if (!vcpu) return 0;
    if (cut.thread && kvmpt_has_room(cut.thread)) {
        const __u32 reason = reason_at(cut.cpu->reason_address);
        kvmpt_log(cut.thread, step_now(cut, KVMPT_EXIT, vendor | cut.cpu->is_nested, reason));
        return 0;
    }
    return report(vcpu, KVMPT_EXIT, vendor, 0);
}

// Newer kernels leave preemption on here. A halt in the VMM needs the long way, and only a vCPU
// without an APIC in the kernel has one, so this goes without KVM's reason.
static __always_inline bool log_vmm_step(__u8 type, __u64 steps_before) {
    if (is_preemptible) bpf_preempt_disable();
    const struct short_cut cut = short_cut();
    const bool is_quick =
        cut.thread && cut.thread->head == cut.thread->exit + steps_before && !cut.cpu->halts_in_vmm;
    if (is_quick) kvmpt_log(cut.thread, step_now(cut, type, 0, 0));
    if (is_preemptible) bpf_preempt_enable();
    return is_quick;
}

// As loaded_vcpu() in kmod/record_probes.c. It may be null.
static __always_inline const struct kvm_vcpu* loaded_vcpu(struct task_struct* task) {
    const char* link = (const char*)BPF_CORE_READ(task, preempt_notifiers.first);
    const struct kvm_vcpu* vcpu = 0;
    return link ? (const void*)(link - bpf_core_field_offset(vcpu->preempt_notifier)) : 0;
}

// Only where exits are not counted.
SEC("tp_btf/kvm_userspace_exit")
int BPF_PROG(on_to_vmm, __u32 reason, int error) {
    return report(0, KVMPT_TO_VMM, 0, error == -EINTR ? KVM_EXIT_INTR : reason);
}

// KVM_RUN loads the guest's FPU state first of all, and unloads it last. This runs at both anyway,
// so where the cost matters, it stands for the program above too.
SEC("tp_btf/kvm_fpu")
int BPF_PROG(on_fpu, int loads) {
    if (!loads && (!counts() || log_vmm_step(KVMPT_TO_VMM, 1))) return 0;
    struct task_struct* task = bpf_get_current_task_btf();
    const struct pt_regs* registers = (void*)bpf_task_pt_regs(task);
    // A 32-bit VMM has the request in the second.
    if ((__u32)registers->si != KVM_RUN && (__u32)registers->cx != KVM_RUN) return 0;
    if (loads) return log_vmm_step(KVMPT_FROM_VMM, 2) ? 0 : report(0, KVMPT_FROM_VMM, 0, 0);
    const struct kvm_vcpu* vcpu = loaded_vcpu(task);
    return report(0, KVMPT_TO_VMM, 0, BPF_CORE_READ(vcpu, run, exit_reason));
}

SEC("tp_btf/kvm_vcpu_wakeup")
int BPF_PROG(on_halt_end, __u64 length) { return report(0, KVMPT_HALT_END, 0, length); }

SEC("tp_btf/kvm_try_async_get_page")
int on_page_missing(void* hook) { return report(0, KVMPT_PAGE_MISSING, 0, 0); }

SEC("tp_btf/kvm_async_pf_ready")
int on_page_ready(void* hook) { return report(0, KVMPT_PAGE_READY, 0, 0); }

SEC("tp_btf/sched_waking")
int BPF_PROG(on_waking, struct task_struct* task) {
    struct kvmpt_reader* reader = the_reader();
    if (!reader || !*kvmpt_mark_of(reader, task->pid)) return 0;
    struct kvmpt_record record = record_of(task, KVMPT_WAKE, in_interrupt() ? 0 : current_tid());
    deliver(reader, &record);
    return 0;
}

// As kind_of_sleep() in kmod/record_probes.c.
static __always_inline __u8 kind_of_sleep(struct task_struct* task) {
    const struct kvm_vcpu* vcpu = loaded_vcpu(task);
    if (!vcpu) return 0;
    if ((__u64)BPF_CORE_READ(vcpu, preempt_notifier.ops) != kvm_preempt_ops ||
        !BPF_CORE_READ(vcpu, stat.generic.blocking))
        return 0;
    const __u32 state = BPF_CORE_READ(vcpu, arch.mp_state);
    if (state != KVM_MP_STATE_RUNNABLE && state != KVM_MP_STATE_HALTED) return KVMPT_HALT_SLEEP;
    const bool is_page_to_come = BPF_CORE_READ(vcpu, async_pf.queued) &&
                                 BPF_CORE_READ(vcpu, async_pf.done.next) == &vcpu->async_pf.done;
    return is_page_to_come || BPF_CORE_READ(vcpu, arch.apf.halted) ? KVMPT_PAGE_WAIT
                                                                   : KVMPT_HALT_SLEEP;
}

static __always_inline void report_departure(struct kvmpt_reader* reader, struct task_struct* task,
                                             bool sleeps, unsigned int state) {
    const __u8 sleep = sleeps ? kind_of_sleep(task) : 0;
    struct kvmpt_record record = record_of(task, sleep, 0);
    if (counts()) {
        record.type = task->flags & PF_EXITING ? KVMPT_THREAD_END : KVMPT_SWITCH_OUT;
        record.value = sleep;
        record.flags = sleeps ? 0 : KVMPT_F_PREEMPTED;
    } else if (state & TASK_DEAD) {
        *kvmpt_mark_of(reader, task->pid) = KVMPT_UNKNOWN;
    }
    if (record.type) deliver(reader, &record);
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_departure, bool is_preempted, struct task_struct* previous,
             struct task_struct* next, unsigned int state) {
    struct kvmpt_reader* reader = the_reader();
    const bool sleeps = !is_preempted && state;
    if (!reader) return 0;
    if (*kvmpt_mark_of(reader, previous->pid)) report_departure(reader, previous, sleeps, state);
    __u64 cpu = bpf_get_smp_processor_id();
    barrier_var(cpu);
    if (!counts() || cpu >= cpu_count) return 0;
    kvmpt_cpu_of(reader, cpu)->thread_offset = 0;
    struct kvmpt_record record = record_of(next, KVMPT_SWITCH_IN, 0);
    kvmpt_note_switch(reader, cpu,
                      (struct kvmpt_switch){record.time, record.tid, record.pid, previous->pid,
                                            previous->tgid, !sleeps});
    if (*kvmpt_mark_of(reader, record.tid)) deliver(reader, &record);
    return 0;
}

// As kvmpt_on_softirq_entry() in kmod/record_probes.c.
SEC("?tp_btf/softirq_entry")
int on_softirq(void* hook) {
    struct task_struct* task = bpf_get_current_task_btf();
    struct kvmpt_reader* reader = the_reader();
    if (!(task->flags & PF_VCPU) || !reader || !*kvmpt_mark_of(reader, task->pid)) return 0;
    struct kvmpt_record record = record_of(task, KVMPT_SWITCH_OUT, 0);
    record.flags = KVMPT_F_PREEMPTED;
    deliver(reader, &record);
    record = record_of(task, KVMPT_SWITCH_IN, 0);
    deliver(reader, &record);
    return 0;
}

// For --guest-state. Only the kernel's own record of the event has what the VMCS holds. This runs
// before on_exit(), and must return 1, or perf's users would lose the event.
SEC("?tracepoint/kvm/kvm_exit")
int on_guest_state(struct trace_event_raw_kvm_exit* exit) {
    struct kvmpt_reader* reader = the_reader();
    if (!reader || !kvmpt_is_wanted(reader, current_tid(), bpf_get_smp_processor_id())) return 1;
    const __u64 rip = exit->guest_rip;
    const __u32 reason = exit->exit_reason, isa = exit->isa;
    struct kvmpt_detail detail = {.registers = {rip, 0, exit->info1},
                                  .cpl = rip >> 63 ? 0 : 3,
                                  .type = KVMPT_GUEST_REGISTERS};
    send_record(reader, (const void*)&detail);
    if (isa != KVMPT_ISA_SVM || reason != SVM_EXIT_NPF) return 1;
    detail = (struct kvmpt_detail){.fault = {exit->info2}, .type = KVMPT_GUEST_FAULT};
    send_record(reader, (const void*)&detail);
    return 1;
}

SEC("tp_btf/kvm_mmio")
int BPF_PROG(on_mmio, int type) { return report(0, KVMPT_MMIO, 0, type == KVM_TRACE_MMIO_WRITE); }

SEC("tp_btf/kvm_fast_mmio")
int on_fast_mmio(void* hook) { return report(0, KVMPT_MMIO, 0, true); }
