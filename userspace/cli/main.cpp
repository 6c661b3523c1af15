// SPDX-License-Identifier: GPL-2.0
#include <bpf/libbpf.h>
#include <kvmpt.h>

#include "base/error.h"
#include "base/files.h"
#include "base/terminal.h"
#include "cli/command.h"
#include "host/perf_wrapper.h"

namespace kvmpt {
namespace {

constexpr const char* examples = R"(Examples:
  sudo kvmpt doctor --load             can this host be recorded?
  sudo kvmpt record --slower-than 1ms  wait for slow exits; stop with Ctrl-C
  sudo kvmpt stalls                    what was caught, and when?
  sudo kvmpt explain --at 14:03        what was the host doing then?

kvmpt COMMAND --help lists a command's options; man kvmpt has more.)";

std::string versions() {
    const std::string module = read_line("/sys/module/" KVMPT_GENL_NAME "/version");
    return fmt::format("kvmpt {}\nmodule {}", KVMPT_RELEASE,
                       module.empty() ? "not loaded" : module);
}

// Only for --help. With arguments, run() passes them to stock perf unparsed.
struct Perf : Command {
    static constexpr const char* example = "sudo kvmpt perf record -e intel_pt// -a -- sleep 1";

    Perf() : Command("perf", "Run stock perf with guests kept out of its trace") {}

    void declare(Options& options) override {
        options.footer(fmt::format("Example:\n  {}", example));
    }
    int run() override {
        throw Error("kvmpt perf takes perf's arguments\nFor example: {}", example);
    }
};

// All that follows "perf" is perf's own, but for a lone --help.
bool is_for_perf(const std::vector<std::string>& words) {
    const bool asks_for_help = words.size() == 2 && (words[1] == "-h" || words[1] == "--help");
    return words.size() > 1 && words[0] == "perf" && !asks_for_help;
}

int run(const std::vector<std::string>& words) {
    if (!getenv("KVMPT_BPF_LOG")) libbpf_set_print(nullptr);
    if (is_for_perf(words)) return run_wrapped_perf({words.begin() + 1, words.end()});
    Program program{"Shows what a KVM host does in a VM exit.", examples, versions};
    for (const auto make :
         {record_command, stalls_command, explain_command, report_command, top_command,
          export_command, verify_command, doctor_command, service_command})
        program.commands.push_back(make());
    program.commands.push_back(std::make_unique<Perf>());
    return run_program(program, words);
}

}  // namespace
}  // namespace kvmpt

int main(int count, char** words) try {
    const int status = kvmpt::run({words + 1, words + count});
    kvmpt::check(fflush(stdout), "write the output");
    return status;
} catch (const std::exception& error) {
    // Where SIGPIPE is ignored, a reader that has seen enough shows up here.
    const auto* failure = dynamic_cast<const std::system_error*>(&error);
    if (ferror(stdout) && (failure ? failure->code().value() : errno) == EPIPE) return 0;
    kvmpt::print_notice(error.what());
    return kvmpt::status_error;
}
