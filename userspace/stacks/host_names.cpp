// SPDX-License-Identifier: GPL-2.0
#include "stacks/host_names.h"

#include <fmt/format.h>

namespace kvmpt {
namespace {

template <typename Key>
std::function<std::string(Key)> remembering(auto look_up) {
    return [look_up, known = std::map<Key, std::string>()](Key key) mutable {
        const auto [place, is_new] = known.try_emplace(key);
        if (is_new) place->second = look_up(key);
        return place->second;
    };
}

std::string with_alias(const std::string& name, const std::string& alias) {
    return alias.empty() ? name : fmt::format("{} ({})", name, alias);
}

std::string disk_name(u32 device) {
    constexpr u32 minor_bits = 20;
    const std::string number =
        fmt::format("{}:{}", device >> minor_bits, device % (1 << minor_bits));
    const fs::path link = "/sys/dev/block/" + number;
    std::error_code gone;
    const fs::path target = fs::read_symlink(link, gone);
    return gone ? number : with_alias(target.filename(), read_line(link / "dm/name"));
}

std::string irq_name(u32 irq) {
    return with_alias(std::to_string(irq),
                      read_line(fmt::format("/sys/kernel/irq/{}/actions", irq)));
}

}  // namespace

HostNames live_host_names(Probes& probes) {
    return {
        .disk = remembering<u32>(disk_name),
        .irq = remembering<u32>(irq_name),
        .kernel_function = remembering<u64>(std::bind_front(&Probes::kernel_function, &probes))};
}

}  // namespace kvmpt
