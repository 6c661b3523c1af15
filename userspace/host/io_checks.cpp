// SPDX-License-Identifier: GPL-2.0
#include "host/io_checks.h"

#include "base/error.h"
#include "base/units.h"
#include "sources/io/watched_vm.h"
#include "sources/procfs.h"
#include "sources/vm_names.h"

namespace kvmpt {
namespace {

constexpr const char* io_check = "slow I/O";

std::unique_ptr<IoProbes> open_io_probes(const Host& host, u64 threshold, std::string& obstacle) {
    obstacle = obstacle_to_bpf(host);
    if (!obstacle.empty()) return nullptr;
    auto probes = std::make_unique<IoProbes>(IoSource::period_for(threshold));
    obstacle = probes->unseen();
    return probes;
}

std::optional<Check> check_queues(IoProbes& probes, const io_task& task) {
    std::error_code gone;
    const Vm vm{.pid = task.pid,
                .name = vm_name_in(command_line_of(task.pid)),
                .command = read_line(fmt::format("/proc/{}/comm", task.pid)),
                .path = fs::read_symlink(fmt::format("/proc/{}/exe", task.pid), gone)};
    WatchedVm watched(probes, vm, task);
    VmDevices& devices = watched.devices();
    devices.watch_for_changes(monotonic_now(), true);
    while (devices.is_searching()) devices.search(monotonic_now());
    if (devices.unseen().empty()) return {};
    return Check{
        io_check, Check::Grade::limited, fmt::format("VM {}: {}", vm.label(), devices.unseen()),
        "vhost-user is not covered. Otherwise keep QEMU out of swap, or report its version."};
}

}  // namespace

std::unique_ptr<IoProbes> load_io_probes(const Host& host, u64 threshold,
                                         std::string& obstacle) try {
    std::unique_ptr<IoProbes> probes = open_io_probes(host, threshold, obstacle);
    if (probes) probes->attach();
    return probes;
} catch (const Error& refusal) {
    obstacle = refusal.what();
    return nullptr;
}

std::vector<Check> check_io(const Host& host) {
    std::string obstacle;
    std::vector<Check> checks;
    try {
        if (const auto probes = open_io_probes(host, default_slow_io, obstacle))
            for (const io_task& task : probes->vms_of(0))
                if (auto check = check_queues(*probes, task)) checks.push_back(std::move(*check));
    } catch (const Error& refusal) {
        obstacle = refusal.what();
    }
    if (!obstacle.empty())
        checks.push_back({io_check, Check::Grade::limited, "slow I/O may stay unseen: " + obstacle,
                          "It needs root and a kernel with BTF. KVMPT_BPF_LOG=1 shows more."});
    if (checks.empty())
        checks.push_back({io_check, Check::Grade::ok, "BPF can follow the VMs' I/O"});
    return checks;
}

}  // namespace kvmpt
