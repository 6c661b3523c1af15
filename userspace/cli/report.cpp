// SPDX-License-Identifier: GPL-2.0
// kvmpt report
#include "base/terminal.h"
#include "cli/reading.h"
#include "report/finding.h"
#include "report/views/html.h"
#include "report/views/json.h"
#include "report/views/text.h"

namespace kvmpt {
namespace {

class Report : public Command {
public:
    Report() : Command("report", "Count exits, and split their time") {}

    void declare(Options& options) override {
        arguments_.input.declare(options);
        arguments_.declare_selection(options, "How many slow exits to list; default 5");
        options.flag("--all", lists_all_, "Print every VM's rows, however many there are");
        options.flag("--html", html_, "Print one self-contained web page");
        options.exclude("--html", "--json");
        options.text("-o,--output", "FILE", output_, "Write to this file");
        options.footer(
            "Examples:\n  kvmpt report --vm web1 --since -1h\n  kvmpt report --html > "
            "report.html");
    }

    int run() override {
        if (html_) require_file_for_page(name, output_);
        Query query = arguments_.open(html_);
        Summary summary = summarize(query, arguments_.slowest.value_or(5));
        if (html_) add_call_trees(summary.slowest);
        tell_of_damage(query);

        redirect_output(output_);
        if (html_)
            fmt::print("{}", html_of(summary));
        else if (arguments_.input.json)
            fmt::print("{}\n", json_of(summary));
        else
            print_summary(summary, lists_all_, terminal_width(STDOUT_FILENO));
        return 0;
    }

private:
    QueryArguments arguments_;
    std::string output_;
    bool html_ = false, lists_all_ = false;
};

}  // namespace

std::unique_ptr<Command> report_command() { return std::make_unique<Report>(); }

}  // namespace kvmpt
