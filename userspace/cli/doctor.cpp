// SPDX-License-Identifier: GPL-2.0
#include "base/text.h"
#include "cli/commands.h"
#include "report/views/json.h"

namespace kvmpt {

int run_doctor(bool load, bool json) {
    Host host = Host::inspect(load);
    host.inspect_pt({});
    std::vector<Check> checks = check_basics(host);
    const auto worst = [&] { return std::ranges::max(checks, {}, &Check::grade).grade; };
    const bool can_record = worst() != Check::Grade::failed;
    std::ranges::move(check_pt(host, default_aux_size(host.cpus)), std::back_inserter(checks));
    const bool ok = load ? can_record : worst() == Check::Grade::ok;
    if (json) {
        fmt::print("{}\n", json_of(checks, ok));
        return ok ? 0 : status_finding;
    }
    constexpr std::array grades{"ok", "limited", "no PT", "FAILED"};
    constexpr std::array verdicts{"kvmpt can record and trace this host.",
                                  "kvmpt can record and trace this host, with the limits above.",
                                  "kvmpt can record exits here, but not trace them.",
                                  "kvmpt record will fail until that is mended."};
    for (const Check& check : checks) {
        const char* grade = grades[size_t(check.grade)];
        for (const std::string message = check.message();
             const std::string_view line : split(message, "\n"))
            fmt::print("{:<8}{}\n", std::exchange(grade, ""), printable(line));
    }
    fmt::print("\n{}\n", load || host.module_loaded ? verdicts[size_t(worst())]
                                                    : "Run by root, kvmpt record loads the module. "
                                                      "To try that now: sudo kvmpt doctor --load");
    return ok ? 0 : status_finding;
}

}  // namespace kvmpt
