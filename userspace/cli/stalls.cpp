// SPDX-License-Identifier: GPL-2.0
// kvmpt stalls
#include "base/terminal.h"
#include "cli/reading.h"
#include "report/views/json.h"
#include "report/views/text.h"

namespace kvmpt {
namespace {

class Stalls : public Command {
public:
    Stalls() : Command("stalls", "List what was caught: time, VM, length and cause") {}

    void declare(Options& options) override {
        input_.declare(options);
        options.text("--vm", "VM", input_.selection.vm, "Only the incidents that hit this VM");
        options.footer(
            "Examples:\n  kvmpt stalls --since -1h\n  kvmpt stalls --vm web1 --at yesterday");
    }

    int run() override {
        input_.choose_path();
        Query query(input_.path, {}, input_.selection);
        const std::vector<Incident> incidents = find_incidents(query);
        if (!query.threshold())
            throw Error(
                "{} was not recorded with --slower-than, so it has no catches\nkvmpt report lists "
                "its slowest exits.",
                query.name());
        if (input_.json)
            fmt::print("{}\n", json_of(incidents, query));
        else
            print_incidents(incidents, query, terminal_width(STDOUT_FILENO));
        check(fflush(stdout), "write the output");
        tell_of_losses(query);
        return 0;
    }

private:
    InputArguments input_;
};

}  // namespace

std::unique_ptr<Command> stalls_command() { return std::make_unique<Stalls>(); }

}  // namespace kvmpt
