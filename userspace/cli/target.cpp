// SPDX-License-Identifier: GPL-2.0
#include "base/text.h"
#include "cli/commands.h"

namespace kvmpt {

Target TargetArguments::resolve() const {
    Target target;
    for (const std::string_view pid : split(pids, ", \n")) {
        const u64 number = to_number(pid).value_or(0);
        if (!number || number > INT32_MAX)
            throw Error("-p takes process ids, like 1234,5678; got '{}'\nTo name a VM, use --vm.",
                        pid);
        target.pids.insert(process_of(number));
    }
    for (const std::string& name : vms) target.pids.insert(find_vm(name));
    if (cpus.empty()) return target;
    target.cpus = parse_cpus(cpus);
    if (const std::string possible = read_line("/sys/devices/system/cpu/possible");
        !std::ranges::includes(parse_cpus(possible), target.cpus))
        throw Error("-C {} names a CPU that this host lacks\nIt has CPUs {}.", cpus, possible);
    return target;
}

}  // namespace kvmpt
