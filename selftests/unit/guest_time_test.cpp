// SPDX-License-Identifier: GPL-2.0
// No emulator scales the TSC.
#include "pt/guest_time.h"

#include <kvmpt.h>

#include "base/binary.h"
#include "expect.h"

namespace kvmpt {
namespace {

std::vector<u8> trace_with(u64 host_tsc, u64 guest_tsc) {
    Builder out;
    const auto tsc = [&](u64 value) { out.put(u8(0x19)).append(bytes_of(value).first(7)); };
    for (int i = 0; i < 8; ++i) out.put(u16(0x8202));
    tsc(host_tsc);
    out.put(u16(0x2302), u64(0x4302 | 1 << 16));  // PSBEND, and a PIP with the non-root bit
    tsc(guest_tsc);
    return out.bytes();
}

RC_GTEST_PROP(GuestTime, UndoesOffsetAndScaling, (u64 offset, bool is_vmx)) {
    const u32 shift = is_vmx ? 48 : 32;
    const u64 ratio = *rc::gen::inRange(1ULL << shift, 4ULL << shift);
    const u64 entry = *rc::gen::inRange(1ULL << 20, 1ULL << 52),
              now = entry + *rc::gen::inRange(1ULL, 1ULL << 36);
    std::vector<u8> trace = trace_with(entry, u64(__uint128_t(now) * ratio >> shift) + offset);

    GuestTime time(is_vmx ? isa_vmx : isa_svm);
    time.add({entry, offset, ratio});
    time.correct(trace, true);
    RC_ASSERT(trace == trace_with(entry, now) || trace == trace_with(entry, now + 1));
}

}  // namespace
}  // namespace kvmpt
