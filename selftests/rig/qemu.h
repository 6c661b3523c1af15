// SPDX-License-Identifier: GPL-2.0
// What our plugins use of QEMU 7.2.
#pragma once

#include <glib.h>

#include <cstdint>
#include <cstring>

using u8 = uint8_t;
using u32 = uint32_t;
using u64 = uint64_t;

extern "C" {
// The plugin API. Debian ships no header for it.
struct qemu_plugin_tb;
struct qemu_plugin_insn;
using ExecCallback = void (*)(unsigned, void*);
void qemu_plugin_register_vcpu_tb_trans_cb(u64, void (*)(u64, qemu_plugin_tb*));
void qemu_plugin_register_vcpu_tb_exec_cb(qemu_plugin_tb*, ExecCallback, int, void*);
void qemu_plugin_register_vcpu_insn_exec_cb(qemu_plugin_insn*, ExecCallback, int, void*);
void qemu_plugin_register_vcpu_insn_exec_inline(qemu_plugin_insn*, int, u64*, u64);
void qemu_plugin_register_vcpu_mem_cb(qemu_plugin_insn*, void (*)(unsigned, u32, u64, void*), int,
                                      int, void*);
size_t qemu_plugin_tb_n_insns(const qemu_plugin_tb*);
u64 qemu_plugin_tb_vaddr(const qemu_plugin_tb*);
qemu_plugin_insn* qemu_plugin_tb_get_insn(const qemu_plugin_tb*, size_t);
const void* qemu_plugin_insn_data(const qemu_plugin_insn*);
size_t qemu_plugin_insn_size(const qemu_plugin_insn*);
u64 qemu_plugin_insn_vaddr(const qemu_plugin_insn*);

// Not plugin API, but exported by Debian's binary, which is built for loadable modules.
void* qemu_get_cpu(int);
int x86_cpu_gdb_read_register(void*, GByteArray*, int);
int x86_cpu_gdb_write_register(void*, u8*, int);
int cpu_memory_rw_debug(void*, u64, void*, size_t, bool);
void cpu_physical_memory_rw(u64, void*, u64, bool);
int64_t cpus_get_elapsed_ticks();
void cpu_loop_exit_noexc(void*);
void qemu_mutex_lock_iothread_impl(const char*, int);
void qemu_mutex_unlock_iothread();
void* cpu_get_current_apic();
void apic_poll_irq(void*);
extern int singlestep;
extern int use_icount;
}

enum Register { RAX = 0, RBX = 1, RCX = 2, RDX = 3, RSP = 7, CS = 18, CR3 = 29 };

inline u64 load_physical(u64 address) {
    u64 value = 0;
    cpu_physical_memory_rw(address, &value, sizeof(value), false);
    return value;
}

// The state of one emulated CPU.
class Core {
public:
    explicit Core(int index) : index_(index) {}

    [[nodiscard]] int index() const { return index_; }

    [[nodiscard]] u64 get(Register name) const {
        static GByteArray* const scratch = g_byte_array_new();
        g_byte_array_set_size(scratch, 0);
        x86_cpu_gdb_read_register(qemu_get_cpu(index_), scratch, name);
        u64 value = 0;
        memcpy(&value, scratch->data, scratch->len);
        return value;
    }

    void set(Register name, u64 value) const {
        x86_cpu_gdb_write_register(qemu_get_cpu(index_), reinterpret_cast<u8*>(&value), name);
    }

    [[nodiscard]] u64 load(u64 address) const {
        u64 value = 0;
        cpu_memory_rw_debug(qemu_get_cpu(index_), address, &value, sizeof(value), false);
        return value;
    }

    void send_nmi() const {
        u32 message = 0x400;
        cpu_physical_memory_rw(0xfee00000 | index_ << 12, &message, sizeof(message), true);
    }

    // No header says where QEMU keeps it, but this function begins by storing -1 there.
    void clear_pending_exception() const {
        static const u32 offset = [] {
            const auto* store = static_cast<const u8*>(
                memmem(reinterpret_cast<void*>(cpu_loop_exit_noexc), 32, "\xc7\x87", 2));
            u32 displacement = 0;
            if (!store) g_error("the rig does not know this build of QEMU");
            memcpy(&displacement, store + 2, sizeof(displacement));
            return displacement;
        }();
        memset(static_cast<u8*>(qemu_get_cpu(index_)) + offset, 0xff, sizeof(int));
    }

private:
    int index_;
};
