// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <array>
#include <string_view>

#include "../qemu.h"

// What sets one kind of host CPU apart. scripts/vm adds the kernel's parameters for each.
struct Profile {
    std::string_view name;
    u64 features;        // CPUID.14H.0:EBX
    u64 outputs;         // CPUID.14H.0:ECX
    u64 cyc_thresholds;  // a bit for each
    u64 immunities;      // IA32_ARCH_CAPABILITIES; 0 if the CPU has no such register
    // The SDM has every return pop the stack behind compressed returns, and libipt does not.
    bool pops_every_return;
};

constexpr u64 has_psb_and_cyc = 2, has_mtc = 8;

constexpr std::array profiles{
    // Both stock perf and libipt can judge this one.
    Profile{"plain", has_psb_and_cyc | has_mtc, 3, 0x3fff, 0, false},
    Profile{"skylake", 0x0f, 7, 0x3fff, 0, true},
    // These have enhanced IBRS, and neither Meltdown nor MDS.
    Profile{"icelake", 0x0f, 7, 0x1fff, 0x23, true},
    Profile{"sapphire-rapids", 0x5f, 7, 0x3f, 0x23, true},
};
