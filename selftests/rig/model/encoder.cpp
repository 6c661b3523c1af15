// SPDX-License-Identifier: GPL-2.0
#include "encoder.h"

void Encoder::raw(std::initializer_list<u8> head, u64 payload, unsigned size) {
    if (overflowing) return;
    std::array<u8, 16> bytes{};
    std::copy(head.begin(), head.end(), bytes.begin());
    memcpy(bytes.data() + head.size(), &payload, size);
    output.write(bytes.data(), head.size() + size);
    bytes_since_psb += head.size() + size;
}

void Encoder::cycles(u64 time, bool forced) {
    const u64 setting = ctl >> 19 & 15, threshold = setting ? 1ULL << (setting - 1) : 0;
    if (!(ctl & cyc_en) || time < last_cyc_ || (time - last_cyc_ < threshold && !forced)) return;
    u64 count = time - last_cyc_;
    last_cyc_ = time;
    raw({u8((count & 31) << 3 | (count > 31 ? 4 : 0) | 3)});
    for (count >>= 5; count; count >>= 7) raw({u8((count & 127) << 1 | (count > 127 ? 1 : 0))});
}

void Encoder::flush() {
    if (tnt_ == 1) return;
    cycles(tnt_time_);  // dates the packet's first branch
    raw({u8(tnt_ << 1)});
    tnt_ = 1;
}

void Encoder::timed(std::initializer_list<u8> head, u64 payload, unsigned size) {
    flush();
    cycles(now_);
    raw(head, payload, size);
}

void Encoder::ip(IpPacket kind, u64 address) {
    const u64 changed = address ^ last_ip_;
    const unsigned words = changed >> 16 == 0 ? 1 : changed >> 32 == 0 ? 2 : 3;
    last_ip_ = address;
    flush();
    if (kind != fup) cycles(now_);
    raw({u8(kind | words << 5)}, address, 2 * words);
}

// A CPU may shorten an address below 4 GiB here, but perf would complete it with an older one.
void Encoder::restart_at(u64 address) { raw({fup | 3 << 5}, last_ip_ = address, 6); }

// Under -icount, reading the clock from a callback aborts QEMU.
void Encoder::read_clock() { now_ = use_icount ? now_ + 16 : cpus_get_elapsed_ticks(); }

void Encoder::timestamp() {
    flush();
    cycles(now_, true);
    last_mtc_ = now_ / mtc_period();
    if (!(ctl & tsc_en)) return;
    raw({0x19}, now_ + tsc_offset, 7);
    const u64 crystal = now_ / tsc_per_crystal_tick, fast_counter = now_ % tsc_per_crystal_tick;
    if (ctl & mtc_en) raw({0x02, 0x73}, (crystal & 0xffff) | fast_counter << 24, 5);
}

void Encoder::tick() {
    if (!(ctl & (mtc_en | cyc_en))) return;
    read_clock();
    if (!(ctl & mtc_en)) return;
    const u64 due = now_ / mtc_period();
    // QEMU ran another CPU or slept. Hardware, too, stops MTC in deep sleep and wakes with a TSC.
    if (due - last_mtc_ > 16) return timestamp();
    while (last_mtc_ < due) {
        flush();
        cycles(++last_mtc_ * mtc_period());
        raw({0x59, u8(last_mtc_)});
    }
}

void Encoder::enable(const Context& context) {
    read_clock();
    last_cyc_ = now_;
    if (!bytes_since_psb || psb_is_due()) return psb(0, context);
    timestamp();
    raw({0x02, 0x03, core_bus_ratio, 0});
}

void Encoder::psb(u64 address, const Context& context) {
    tick();
    read_clock();
    flush();
    for (int i = 0; i < 8; ++i) raw({0x02, 0x82});
    last_ip_ = 0;
    depth_ = 0;
    timestamp();
    raw({0x02, 0x03, core_bus_ratio, 0});
    if (ctl & trace_os) paging(context);
    if (context.vmcb) vmcs(context.vmcb);
    if (packets_on) raw({0x99, 0x01}), restart_at(address);
    raw({0x02, 0x23});
    bytes_since_psb = 1;
}

void Encoder::end_overflow(u64 address) {
    tnt_ = 1;
    last_ip_ = 0;
    depth_ = 0;
    overflowing = false;
    raw({0x02, 0xf3});
    if (packets_on) restart_at(address);
}

void Encoder::conditional(bool taken) {
    if (tnt_ == 1) tick(), tnt_time_ = now_;
    tnt_ = tnt_ << 1 | (taken ? 1 : 0);
    if (tnt_ >= 64) flush();
}

void Encoder::call(u64 return_address) {
    returns_[++top_ % returns_.size()] = return_address;
    depth_ = std::min<unsigned>(depth_ + 1, returns_.size());
}

void Encoder::ret(u64 to, bool always_pops) {
    if (depth_ && !(ctl & no_ret_compression) && returns_[top_ % returns_.size()] == to) {
        --top_, --depth_;
        return conditional(true);
    }
    // A CPU need not compress, so it may also forget the older calls. That suits libipt too.
    if (always_pops && depth_)
        --top_, --depth_;
    else
        depth_ = 0;
    indirect(to);
}

void Encoder::indirect(u64 to) {
    tick();
    ip(tip, to);
}

void Encoder::leave(u64 from) {
    if (packets_on) ip(fup, from);
}

void Encoder::arrive(u64 to, bool traced) {
    if (traced && packets_on) {
        ip(tip, to);
    } else if (traced) {
        timed({0x99, 0x01});
        ip(tip_pge, to);
    } else if (packets_on) {
        timed({tip_pgd});
        depth_ = 0;
    }
    packets_on = traced;
}

void Encoder::paging(const Context& context) {
    timed({0x02, 0x43}, (context.cr3 & ~0xfffULL) >> 5 << 1 | (context.in_guest ? 1 : 0), 6);
}

void Encoder::vmcs(u64 address) { timed({0x02, 0xc8}, address >> 12, 5); }
