// SPDX-License-Identifier: GPL-2.0
#include "cli/target.h"

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "host/checks.h"
#include "sources/cpus.h"
#include "sources/procfs.h"
#include "sources/vm_names.h"

namespace kvmpt {

void TargetArguments::declare(Options& options) {
    options.text("-p,--pid", "PID,...", pids, "Only these processes and their children");
    options.list("--vm", "NAME", vms, "Only the VM with this name");
    options.text("-C,--cpu", "CPUS", cpus, "Only these CPUs, like 0,4-7");
}

Target TargetArguments::resolve() const {
    // Or a VM that we cannot see would seem not to exist.
    if (!pids.empty() || !vms.empty()) require({check_namespaces(Namespaces::inspect())});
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
    if (const std::set<u32> possible = possible_cpus();
        !std::ranges::includes(possible, target.cpus))
        throw Error("-C {} names a CPU that this host lacks\nIt has CPUs {}.", cpus,
                    format_cpus(possible));
    return target;
}

}  // namespace kvmpt
