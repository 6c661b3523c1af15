// SPDX-License-Identifier: GPL-2.0
// Lists the vCPUs that are outside their guests. The recorder runs it when it starts.
#include "vcpus.h"

#include "kernel_types.h"

char licence[] SEC("license") = "GPL";

// The last one that ran it, if that still lives.
static __always_inline struct task_struct* thread_of(struct kvm_vcpu* vcpu) {
    const char* link = (const char*)BPF_CORE_READ(vcpu, pid, tasks[0].first);
    return link ? (struct task_struct*)(link - bpf_core_field_offset(struct task_struct, pid_links))
                : 0;
}

SEC("iter/task_file")
int list_vcpus(struct bpf_iter__task_file* step) {
    struct file* file = step->file;
    if (!file || !is_anonymous_file(file, "kvm-vcpu:", sizeof("kvm-vcpu:") - 1)) return 0;
    struct kvm_vcpu* vcpu = BPF_CORE_READ(file, private_data);
    struct task_struct* thread = thread_of(vcpu);
    if (!thread) return 0;
    const struct found_vcpu found = {
        .left_kvm = BPF_CORE_READ(vcpu, arch.last_host_tsc),
        .pid = BPF_CORE_READ(thread, tgid),
        .tid = BPF_CORE_READ(thread, pid),
        .cpu = BPF_CORE_READ(thread, thread_info.cpu),
        .vcpu = BPF_CORE_READ(vcpu, vcpu_id),
        .reason_for_vmm = BPF_CORE_READ(vcpu, run, exit_reason),
        .is_in_guest = BPF_CORE_READ(vcpu, mode) != OUTSIDE_GUEST_MODE,
        .is_in_kvm = BPF_CORE_READ(thread, preempt_notifiers.first) != 0,
        .is_blocking = BPF_CORE_READ(vcpu, stat.generic.blocking) != 0,
        .awaits_page = BPF_CORE_READ(vcpu, arch.apf.halted),
        // Newer kernels have one byte for it, and only this macro reads a field at its own size.
        .is_on_cpu = BPF_CORE_READ_BITFIELD_PROBED(thread, on_cpu) != 0,
        .is_asleep = BPF_CORE_READ(thread, __state) != 0};
    bpf_seq_write(step->meta->seq, &found, sizeof(found));
    return 0;
}
