// SPDX-License-Identifier: GPL-2.0
#include "wording/names.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/files.h"
#include "base/text.h"

namespace kvmpt {
namespace {

constexpr const char* throttled_text = "waiting for a CPU, throttled by a quota";

std::string text_of(const Wait& wait, const Facts& facts) {
    const bool is_task = wait.other.kind == Party::Kind::task;
    switch (wait.kind) {
        case Wait::Kind::cpu:
            if (wait.other.kind == Party::Kind::quota) return throttled_text;
            return is_task ? "waiting for a CPU behind " + name_of(wait.other, facts)
                           : "waiting for a CPU";
        case Wait::Kind::wake_up:
            return is_task ? "blocked until woken by " + name_of(wait.other, facts) : "blocked";
        case Wait::Kind::page: break;
    }
    return "blocked while KVM fetches a page";
}

// The longest, and how many others there were.
std::string names_of(const std::vector<Share>& others, const Facts& facts) {
    const std::string first = name_of(others[0].party, facts);
    return others.size() == 1
               ? first
               : fmt::format("{} and {}", first, count_of(others.size() - 1, "other"));
}

std::string text_of_wait(const OwnTime& own, const Facts& facts) {
    // Time whose other side is unknown is in no share.
    const bool is_known =
        !own.others.empty() && own.others[0].time * own.others.size() * 2 >= own.time;
    if (own.phase == Phase::blocked)
        return is_known ? "blocked until woken by " + names_of(own.others, facts) : "blocked";
    if (!is_known) return "waiting for a CPU";
    if (own.others[0].party.kind == Party::Kind::idle) return "waiting for a CPU that stayed idle";
    if (own.others[0].party.kind == Party::Kind::quota) return throttled_text;
    return "waiting for a CPU behind " + names_of(own.others, facts);
}

const char* text_of_owner(const OwnTime& own) {
    switch (own.owner) {
        case OwnTime::Owner::kvm: return "in KVM";
        case OwnTime::Owner::kernel: return "in the kernel";
        case OwnTime::Owner::vmm: return "in the VMM";
        case OwnTime::Owner::unknown: break;
    }
    if (own.phase == Phase::kvm) return "in KVM in the kernel";
    return own.phase == Phase::vmm ? "in the VMM" : "";
}

const char* text_of_kind(const OwnTime& own) {
    switch (own.kind) {
        case OwnTime::Kind::page_fault: return "in a host page fault on guest memory";
        case OwnTime::Kind::interrupt: return "in a host interrupt";
        case OwnTime::Kind::vmm_exception: return "in a page fault or exception of the VMM";
        case OwnTime::Kind::lock: return "on a lock in the VMM";
        default: return text_of_owner(own);
    }
}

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

std::string name_of(const Party& party, const Facts& facts) {
    switch (party.kind) {
        case Party::Kind::task: break;
        case Party::Kind::idle: return "the idle task";
        case Party::Kind::interrupt: return "an interrupt";
        case Party::Kind::quota: return "a CPU quota";
        default: return "something unknown";
    }
    const auto found = facts.task_names.find(party.tid);
    return fmt::format("{} (tid {})", found == facts.task_names.end() ? "a task" : found->second,
                       party.tid);
}

std::string name_of(const Absence& absence, const Facts& facts) {
    switch (absence.kind) {
        case Absence::Kind::wait: return "[" + text_of(absence.wait, facts) + "]";
        case Absence::Kind::halt: return "[halted, not counted]";
        case Absence::Kind::overflow: return "[gap: the PT unit overflowed]";
        case Absence::Kind::lost: return "[gap: trace lost or overwritten]";
        case Absence::Kind::missing_code: return "[gap: no image of " + absence.object + "]";
        case Absence::Kind::mismatch: return "[gap: the trace does not fit the code]";
        case Absence::Kind::unsampled: return "[gap: no stack was taken]";
        case Absence::Kind::unlisted: break;
    }
    return "[gap: waits that are only summed]";
}

AbsenceNamer absence_namer(const Facts& facts) {
    return [&facts](const Absence& absence) { return name_of(absence, facts); };
}

std::string text_of(const SourceLines& source) {
    std::string text;
    for (const auto& [function, file, line] : source) {
        if (!text.empty()) text += ", in inlined " + function;
        text += fmt::format(" at {}:{}", fs::path(file).filename().string(), line);
    }
    return text;
}

const char* key_of(OwnTime::Kind kind) {
    switch (kind) {
        case OwnTime::Kind::kvm: return "kvm";
        case OwnTime::Kind::vmm:
        case OwnTime::Kind::vmm_exception: return "vmm";
        case OwnTime::Kind::waiting: return "waiting";
        case OwnTime::Kind::blocked: return "blocked";
        case OwnTime::Kind::page_fault: return "page_fault";
        case OwnTime::Kind::interrupt: return "interrupt";
        case OwnTime::Kind::lock: return "lock";
        case OwnTime::Kind::spread: break;
    }
    return "spread";
}

std::string text_of(const OwnTime& own, const Facts& facts) {
    std::vector<std::string> parts{text_of_kind(own)};
    if (own.kind == OwnTime::Kind::spread) parts.emplace_back("spread over many functions");
    if (!own.function.empty()) parts.push_back("in " + own.function);
    // KVM's worker ends every wait for a page that it fetches, and is not to blame.
    if (own.kind == OwnTime::Kind::page_fault && own.function.empty() &&
        own.phase == Phase::blocked)
        parts.emplace_back("waiting for the page");
    else if (own.phase == Phase::waiting || own.phase == Phase::blocked)
        parts.push_back(text_of_wait(own, facts));
    if (!own.gap.empty()) parts.push_back("in a " + own.gap.substr(1, own.gap.size() - 2));
    std::erase(parts, "");
    return fmt::format("{}", fmt::join(parts, ", "));
}

std::string disk_text(const std::string& device, const std::string& backing) {
    return device.empty() || backing.empty() ? device + backing : device + " on " + backing;
}

std::string request_text(const Stall& stall) {
    const SlowIo& io = *stall.io();
    const std::string disk = disk_text(io.device, io.backing);
    if (disk.empty()) return "a request of the guest";
    return io.operation.empty() ? "a request to " + disk : "a " + io.operation + " of " + disk;
}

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
