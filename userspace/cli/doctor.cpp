// SPDX-License-Identifier: GPL-2.0
// kvmpt doctor
#include "base/error.h"
#include "base/text.h"
#include "cli/record.h"
#include "host/io_checks.h"
#include "host/service_file.h"
#include "report/views/json.h"
#include "trial/trial.h"
#include "trial/trial_vm.h"

namespace kvmpt {
namespace {

using Grade = Check::Grade;

Check check_service() try {
    return {"service", Grade::ok, service_settings(service_file).text};
} catch (const Error& error) {
    const std::string message = error.what();
    const size_t line_end = std::min(message.find('\n'), message.size());
    return {"service", Grade::limited,
            "the service would not start: " + message.substr(0, line_end),
            std::string(trim(message.substr(line_end)))};
}

Grade worst_of(const std::vector<Check>& checks) {
    return std::ranges::max(checks, {}, &Check::grade).grade;
}

void print_checks(const std::vector<Check>& checks) {
    constexpr std::array grades{"ok", "limited", "no PT", "FAILED"};
    for (const Check& check : checks) {
        const char* grade = grades[size_t(check.grade)];
        const std::string message = check.message();
        for (const std::string_view line : split(message, "\n"))
            fmt::print("{:<8}{}\n", std::exchange(grade, ""), printable(line));
    }
}

class Doctor : public Command {
public:
    Doctor() : Command("doctor", "Check this host, and say how to fix it") {}

    void declare(Options& options) override {
        options.flag("--load", load_, "Load the module; fail only if nothing can be recorded");
        options.flag("--trace", trace_, "Trace a small VM of its own, and check the result");
        options.text("-o,--output", "PATH", output_, "Keep that recording here");
        options.needs("--output", "--trace");
        options.text(trial::vm_option, "FILE", length_file_, "");
        options.hide(trial::vm_option);
        options.flag("--json", json_, "Print JSON");
        options.footer("Examples:\n  sudo kvmpt doctor --load\n  sudo kvmpt doctor --trace");
    }

    int run() override {
        if (!length_file_.empty()) {
            write_file(length_file_, std::to_string(trial::run_vm()));
            return 0;
        }
        load_ |= trace_;
        Host host = Host::inspect(load_ ? Host::Module::load : Host::Module::as_it_is);
        host.inspect_pt({});
        std::vector<Check> checks = check_basics(host);
        const bool can_record = worst_of(checks) != Grade::failed;
        std::ranges::move(check_pt(host, default_aux_size(host.cpus), true),
                          std::back_inserter(checks));
        checks.push_back(check_stacks(host));
        std::ranges::move(check_io(host), std::back_inserter(checks));
        if (fs::exists(service_file)) checks.push_back(check_service());
        if (trace_) return run_trial(host, std::move(checks));
        const bool ok = load_ ? can_record : worst_of(checks) == Grade::ok;

        constexpr std::array verdicts{
            "kvmpt can record and trace this host.",
            "kvmpt can record and trace this host, with the limits above.",
            "kvmpt can record exits here, but not trace them.",
            "kvmpt record will fail until that is mended."};
        constexpr const char* untried =
            "Run by root, kvmpt record loads the module. To try that now: sudo kvmpt doctor --load";
        const bool is_certain = load_ || host.module_loaded || host.signatures_enforced;
        return conclude(checks, ok, is_certain ? verdicts[size_t(worst_of(checks))] : untried);
    }

private:
    [[nodiscard]] int run_trial(const Host& host, std::vector<Check> checks) const {
        checks.insert(checks.begin(), trial::describe_host(host));
        const bool can_trace = worst_of(checks) <= Grade::limited;
        if (can_trace) std::ranges::move(trial::run(output_), std::back_inserter(checks));
        const bool ok = worst_of(checks) <= Grade::limited;
        const char* verdict = ok          ? "kvmpt traced a VM here, and the result is right."
                              : can_trace ? "kvmpt traced a VM here, and the result is WRONG."
                                          : "No VM was traced, for the reasons above.";
        return conclude(checks, ok, verdict);
    }

    // Prints the result, and returns the exit status.
    [[nodiscard]] int conclude(const std::vector<Check>& checks, bool ok,
                               const char* verdict) const {
        if (json_) {
            fmt::print("{}\n", json_of(checks, ok));
        } else {
            print_checks(checks);
            fmt::print("\n{}\n", verdict);
        }
        return ok ? 0 : status_finding;
    }

    bool load_ = false, trace_ = false, json_ = false;
    std::string output_, length_file_;
};

}  // namespace

std::unique_ptr<Command> doctor_command() { return std::make_unique<Doctor>(); }

}  // namespace kvmpt
