// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <array>
#include <initializer_list>

#include "topa.h"

// Bits of IA32_RTIT_CTL.
constexpr u64 trace_en = 1, cyc_en = 2, trace_os = 4, trace_user = 8, topa_en = 1 << 8,
              mtc_en = 1 << 9, tsc_en = 1 << 10, no_ret_compression = 1 << 11, branch_en = 1 << 13;

// The core runs at the TSC's rate. The crystal is slow, because emulated code is.
constexpr u64 core_bus_ratio = 24, tsc_per_crystal_tick = 500;

// What PSB+ and the packets around a change of context report.
struct Context {
    u64 cr3 = 0, vmcb = 0;
    bool in_guest = false;
};

// Turns control flow into packets, with the compression and timing of real hardware.
class Encoder {
public:
    Topa output;
    u64 ctl = 0;
    u64 bytes_since_psb = 0;  // 0 asks for a PSB at the next enable
    u64 tsc_offset = 0;       // of the running guest
    bool packets_on = false;  // PacketEn
    bool overflowing = false;

    void enable(const Context& context);
    void flush();
    [[nodiscard]] u64 now() const { return now_; }
    [[nodiscard]] bool psb_is_due() const { return bytes_since_psb >= 2048ULL << (ctl >> 24 & 15); }
    void psb(u64 address, const Context& context);
    void end_overflow(u64 address);

    // Reads the clock and emits the MTC packets that are due. Never call it between FUP and TIP.
    void tick();
    void conditional(bool taken);
    void call(u64 return_address);
    void ret(u64 to, bool always_pops);
    void indirect(u64 to);
    void leave(u64 from);
    void arrive(u64 to, bool traced);
    void paging(const Context& context);
    void vmcs(u64 address);

private:
    enum IpPacket : u8 { tip = 0x0d, tip_pge = 0x11, tip_pgd = 0x01, fup = 0x1d };

    void raw(std::initializer_list<u8> head, u64 payload = 0, unsigned size = 0);
    void timed(std::initializer_list<u8> head, u64 payload = 0, unsigned size = 0);
    void ip(IpPacket kind, u64 address);
    void restart_at(u64 address);
    void cycles(u64 time, bool forced = false);
    void read_clock();
    void timestamp();
    [[nodiscard]] u64 mtc_period() const { return tsc_per_crystal_tick << (ctl >> 14 & 15); }

    u64 now_ = 0, last_cyc_ = 0, last_mtc_ = 0;
    u64 tnt_ = 1, tnt_time_ = 0;
    u64 last_ip_ = 0;
    std::array<u64, 64> returns_{};
    unsigned top_ = 0, depth_ = 0;
};
