// SPDX-License-Identifier: GPL-2.0
// A TCG plugin that makes up for three faults of QEMU 7.2's VMRUN. Every QEMU host has it.
#include <set>
#include <string_view>

#include "qemu.h"

namespace {

constexpr std::string_view vmrun = "\x0f\x01\xd8";

// Where hosts go on after a VM exit. QEMU runs every CPU on one thread, so it needs no lock.
std::set<u64> exit_addresses;

// VMRUN delivers an injected interrupt and also leaves it pending, so a guest can take it twice,
// and deadlock. The delivery is the only access to virtual memory that VMRUN makes.
void on_injection(unsigned cpu, u32, u64, void*) { Core(int(cpu)).clear_pending_exception(); }

// VMRUN notes a guest's pending interrupt without QEMU's lock, and can overwrite the note that the
// timers' thread makes of the host's. The host's tick would then wait in the APIC for the next IPI.
void on_vm_exit(unsigned, void*) {
    qemu_mutex_lock_iothread_impl(__FILE__, __LINE__);
    apic_poll_irq(cpu_get_current_apic());
    qemu_mutex_unlock_iothread();
}

// An exit reports the type of the last event that the guest took, and only marks it as not valid.
// Newer KVM goes by the type, and would end the VM at its next access to a device.
void clear_stale_event(unsigned cpu, void*) {
    constexpr u64 exit_int_info = 0x88, is_valid = 1U << 31;
    const u64 field = Core(int(cpu)).get(RAX) + exit_int_info;
    u64 none = 0;
    if (const u64 event = load_physical(field); event && !(event & is_valid))
        cpu_physical_memory_rw(field, &none, sizeof(none), true);
}

void on_translate(u64, qemu_plugin_tb* tb) {
    if (exit_addresses.contains(qemu_plugin_tb_vaddr(tb))) {
        qemu_plugin_register_vcpu_tb_exec_cb(tb, clear_stale_event, 0, nullptr);
        // Under icount the timers have no thread, and QEMU aborts at an interrupt raised from here.
        if (!use_icount) qemu_plugin_register_vcpu_tb_exec_cb(tb, on_vm_exit, 0, nullptr);
    }

    qemu_plugin_insn* last = qemu_plugin_tb_get_insn(tb, qemu_plugin_tb_n_insns(tb) - 1);
    const std::string_view code(static_cast<const char*>(qemu_plugin_insn_data(last)),
                                qemu_plugin_insn_size(last));
    if (code != vmrun) return;
    constexpr int reads_and_writes = 3;
    qemu_plugin_register_vcpu_mem_cb(last, on_injection, 0, reads_and_writes, nullptr);
    exit_addresses.insert(qemu_plugin_insn_vaddr(last) + vmrun.size());
}

}  // namespace

extern "C" {

[[gnu::visibility("default")]] int qemu_plugin_version = 1;

[[gnu::visibility("default")]] int qemu_plugin_install(u64 id, const void*, int, char**) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
    return 0;
}
}
