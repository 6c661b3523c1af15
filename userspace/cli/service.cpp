// SPDX-License-Identifier: GPL-2.0
// kvmpt service: what kvmpt.service runs.
#include <fmt/ranges.h>

#include "base/error.h"
#include "base/terminal.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/record.h"
#include "host/checks.h"
#include "host/service_file.h"
#include "recorder/archive/guest_symbols.h"
#include "sources/vm_names.h"
#include "store/directory.h"

namespace kvmpt {
namespace {

constexpr u64 default_threshold = 10 * millisecond, default_keep = 1 * gib;
constexpr u64 largest_file = 1 * mib;
constexpr const char* recording = directory::of_service;

// The file comes before the environment, as it does for systemd.
std::pair<std::string, std::string> options_and_origin(const fs::path& file) {
    if (fs::exists(file)) {
        if (!fs::is_regular_file(file) || fs::file_size(file) > largest_file)
            throw Error("it is not a file of at most {}", format_size(largest_file));
        const auto text = read_file(file);
        check(text ? 0 : -1, "read it");
        if (const auto options = options_in(*text)) return {*options, file};
    }
    if (const char* options = getenv(service_variable)) return {options, "the environment"};
    return {"", "the defaults"};
}

void require_flight_recorder(const RecordOptions& options) {
    if (!options.command.empty())
        throw Error(
            "'{}' is no option, and the service runs no command\nTake it out, and use plain quotes "
            "and dashes.",
            options.command[0]);
    if (options.snapshot)
        throw Error(
            "the service is a flight recorder\nTake --snapshot out, and set --slower-than.");
    if (options.max_size)
        throw Error("the service does not stop at a size\nUse --keep in place of --max-size.");
    if (options.output != recording)
        throw Error("the service records into {}\nTake -o out.", recording);
}

// As far as that can be told without root, and without touching a service that runs.
void require_host_for(const RecordArguments& arguments) {
    const GuestSymbols guests(arguments.options.guest_kernels);
    TargetArguments target = arguments.target;
    // A VM may be started later, and the unit tries again until then.
    for (const std::string& vm : std::exchange(target.vms, {})) try {
            find_vm(vm);
        } catch (const Error& absence) {
            notice("the service cannot start yet, as {}", absence.what());
        }
    (void)target.resolve();
    if ((arguments.require_pt || arguments.options.trace_guest) && !PtUnit::pmu_type())
        throw Error("this host has no Intel PT\nTake --require-pt and --trace-guest out.");
}

class Service : public Command {
public:
    Service() : Command("service", "Run the flight recorder of kvmpt.service") {}

    void declare(Options& options) override {
        options.text("--file", "PATH", file_, "Default /etc/default/kvmpt");
        options.flag("--check", only_checks_, "Only check and print the settings");
        options.footer("Example:\n  kvmpt service --check && sudo systemctl restart kvmpt");
    }

    int run() override {
        if (file_ != service_file) check(access(file_.c_str(), R_OK), "read --file {}", file_);
        ServiceSettings settings = service_settings(file_);
        if (only_checks_) {
            fmt::print("{}\n", printable(settings.text));
            require_host_for(settings.arguments);
            return 0;
        }
        notice("{}", settings.text);
        return run_record(std::move(settings.arguments));
    }

private:
    std::string file_ = service_file;
    bool only_checks_ = false;
};

}  // namespace

ServiceSettings service_settings(const fs::path& file) try {
    const auto [text, origin] = options_and_origin(file);
    std::vector<std::string> words = words_in(text);
    RecordArguments arguments{.options = {.output = recording, .is_service = true}};
    parse_options(std::bind_front(&RecordArguments::declare, &arguments), words);
    RecordOptions& options = arguments.options;
    require_flight_recorder(options);
    arguments.validate();

    if (!options.slower_than) {
        options.slower_than = default_threshold;
        words.insert(words.end(), {"--slower-than", "10ms"});
    }
    if (!options.keep) {
        options.keep = default_keep;
        words.insert(words.end(), {"--keep", "1GiB"});
    }
    return {arguments, fmt::format("the service catches stalls over {} and keeps {}, by {}: {}",
                                   format_time(options.slower_than), format_size(options.keep),
                                   origin, fmt::join(words, " "))};
} catch (const Error& error) {
    throw Error("{}: {}", file.string(), error.what());
}

std::unique_ptr<Command> service_command() { return std::make_unique<Service>(); }

}  // namespace kvmpt
