// SPDX-License-Identifier: GPL-2.0
// The devices that are at the same place in every PC.
#include "wording/pc_devices.h"

#include <fmt/format.h>

namespace kvmpt {
namespace {

struct Device {
    Storm::Target space;
    u64 first, last;
    const char* name;
};

using enum Storm::Target;
constexpr auto devices = std::to_array<Device>({
    {port, 0x20, 0x21, "the PIC"},
    {port, 0x40, 0x43, "the PIT"},
    {port, 0x60, 0x60, "the keyboard controller"},
    {port, 0x61, 0x61, "the PIT's speaker port"},
    {port, 0x64, 0x64, "the keyboard controller"},
    {port, 0x70, 0x71, "the RTC"},
    {port, 0x80, 0x80, "the POST port, used for delays"},
    {port, 0xa0, 0xa1, "the second PIC"},
    {port, 0x170, 0x177, "the second IDE channel"},
    {port, 0x1f0, 0x1f7, "the first IDE channel"},
    {port, 0x2e8, 0x2ef, "the serial port COM4"},
    {port, 0x2f8, 0x2ff, "the serial port COM2"},
    {port, 0x378, 0x37f, "the parallel port"},
    {port, 0x3b0, 0x3df, "the VGA adapter"},
    {port, 0x3e8, 0x3ef, "the serial port COM3"},
    {port, 0x3f0, 0x3f5, "the floppy controller"},
    {port, 0x3f6, 0x3f6, "the first IDE channel"},
    {port, 0x3f8, 0x3ff, "the serial port COM1"},
    {port, 0x510, 0x51b, "QEMU's fw_cfg"},
    {port, 0xcf8, 0xcff, "the PCI configuration space"},
    {address, 0xa0000, 0xbffff, "the VGA adapter's memory"},
    {address, 0xfec00000, 0xfec00fff, "the I/O APIC"},
    {address, 0xfed00000, 0xfed003ff, "the HPET"},
    {address, 0xfed40000, 0xfed44fff, "the TPM"},
    {address, 0xfee00000, 0xfee00fff, "the local APIC"},
});

}  // namespace

std::string target_text(const Storm& storm) {
    if (storm.target != port && storm.target != address) return "";
    std::string place =
        fmt::format("{} {:#x}", storm.target == port ? "port" : "address", storm.address);
    for (const Device& device : devices)
        if (device.space == storm.target && storm.address >= device.first &&
            storm.address <= device.last)
            return fmt::format("{} ({})", place, device.name);
    return place;
}

}  // namespace kvmpt
