// SPDX-License-Identifier: GPL-2.0
// kvmpt report
#include "base/terminal.h"
#include "cli/reading.h"
#include "report/call_trees.h"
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
        options.flag("--html", html_, "Print one self-contained web page");
        options.exclude("--html", "--json");
        options.text("-o,--output", "FILE", output_, "Write to this file");
        options.footer(
            "Examples:\n  kvmpt report --vm web1 --time 10s,20s\n  kvmpt report --html > "
            "report.html");
    }

    int run() override {
        if (html_ && output_.empty() && isatty(STDOUT_FILENO))
            throw Error(
                "--html prints a web page\nSend it to a file: kvmpt report --html -o report.html");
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
            print_summary(summary, terminal_width(STDOUT_FILENO));
        return 0;
    }

private:
    QueryArguments arguments_;
    std::string output_;
    bool html_ = false;
};

}  // namespace

std::unique_ptr<Command> report_command() { return std::make_unique<Report>(); }

}  // namespace kvmpt
