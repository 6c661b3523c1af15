// SPDX-License-Identifier: GPL-2.0
#include "sources/cpus.h"

#include <cpuid.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <array>

#include "base/text.h"
#include "base/units.h"
#include "model/reasons.h"

namespace kvmpt {

std::set<u32> online_cpus() { return parse_cpus(read_line(fs::path(cpus_in_sysfs) / "online")); }

std::string cpu_name() {
    constexpr u32 first_leaf = 0x80000002;
    std::array<std::array<u32, 4>, 3> parts{};
    for (u32 leaf = first_leaf; auto& [a, b, c, d] : parts) __get_cpuid(leaf++, &a, &b, &c, &d);
    const std::string_view text = as_text(bytes_of(parts));
    return std::string(trim(text.substr(0, text.find('\0'))));
}

std::set<u32> possible_cpus() {
    return parse_cpus(read_line(fs::path(cpus_in_sysfs) / "possible"));
}

std::set<u32> isolated_cpus(const fs::path& sysfs) {
    std::set<u32> cpus;
    for (const char* file : {"devices/system/cpu/isolated", "devices/system/cpu/nohz_full",
                             "fs/cgroup/cpuset.cpus.isolated"}) {
        // With no such CPU, a file is missing, empty, or says "(null)".
        const std::string list = read_line(sysfs / file);
        if (!list.empty() && isdigit(u8(list[0]))) cpus.merge(parse_cpus(list));
    }
    return cpus;
}

u8 kvm_isa() {
    u32 features = 0, unused = 0;
    __get_cpuid(1, &unused, &unused, &features, &unused);
    constexpr u32 has_vmx = 1 << 5;
    return features & has_vmx ? isa_vmx : isa_svm;
}

// The kernel makes this directory anew when the CPU comes online, with a new inode number.
u64 online_stamp(u32 cpu) {
    struct stat status{};
    stat(fmt::format("{}/cpu{}/topology", cpus_in_sysfs, cpu).c_str(), &status);
    return status.st_ino;
}

}  // namespace kvmpt
