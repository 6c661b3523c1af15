// SPDX-License-Identifier: GPL-2.0
#include "base/terminal.h"
#include "cli/reading.h"
#include "report/views/html.h"
#include "report/views/json.h"
#include "report/views/text.h"

namespace kvmpt {

int run_report(const ReadArguments& arguments) {
    if (arguments.html && arguments.output.empty() && isatty(STDOUT_FILENO))
        throw Error(
            "--html prints a web page\nSend it to a file: kvmpt report --html -o report.html");
    Selection filter(arguments.filter);
    std::deque<Recording> recordings = open_input(arguments, arguments.html);
    Summary summary = summarize(recordings, filter, arguments.slowest.value_or(5));
    if (arguments.html) add_call_trees(summary.slowest);
    redirect_output(arguments);
    if (arguments.html)
        fmt::print("{}", html_of(summary));
    else if (arguments.json)
        fmt::print("{}\n", json_of(summary));
    else
        print_summary(summary, terminal_width(STDOUT_FILENO));
    return 0;
}

}  // namespace kvmpt
