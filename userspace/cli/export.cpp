// SPDX-License-Identifier: GPL-2.0
// kvmpt export
#include "base/terminal.h"
#include "base/text.h"
#include "cli/reading.h"
#include "report/views/chrome_trace.h"

namespace kvmpt {
namespace {

constexpr u64 most_that_viewers_like = 2'000'000;

class Export : public Command {
public:
    Export() : Command("export", "Write a timeline that Perfetto opens") {}

    void declare(Options& options) override {
        arguments_.input.declare(options, "The timeline is JSON anyway");
        arguments_.declare_selection(options, "How many slow exits get their calls; default 10");
        arguments_.declare_exits(options);
        options.text("-o,--output", "FILE", output_, "The file to write; - for stdout");
        options.require("--output");
        options.footer("Examples:\n  kvmpt export --at 14:03:05 -o exits.json");
    }

    int run() override {
        Query query = arguments_.open(true);
        // Bad input is found before the output is touched.
        const Choice choice{.ids = arguments_.exits,
                            .slowest = arguments_.slowest.value_or(10),
                            .takes_quick_exits = true};
        const std::vector<Finding> findings = explain_chosen(query, choice, true);
        redirect_output(output_);
        const u64 exits = write_chrome_trace(stdout, query, findings);

        const auto with_calls = std::ranges::count_if(
            findings, [](const Finding& one) { return one.tree.has_value(); });
        notice("exported {}, {} with calls; open the file at https://ui.perfetto.dev",
               count_of(exits, "exit"), with_calls);
        if (exits > most_that_viewers_like)
            notice("a browser may not hold so many; narrow them with --at, --time or --vm");
        if (query.threshold()) notice("a flight recording has only the exits around its catches");
        tell_of_losses(query);
        return 0;
    }

private:
    QueryArguments arguments_;
    std::string output_;
};

}  // namespace

std::unique_ptr<Command> export_command() { return std::make_unique<Export>(); }

}  // namespace kvmpt
