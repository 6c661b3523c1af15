// SPDX-License-Identifier: GPL-2.0
#include "base/terminal.h"
#include "base/text.h"
#include "cli/reading.h"
#include "report/views/chrome_trace.h"

namespace kvmpt {

int run_export(const ReadArguments& arguments) {
    constexpr u64 most_that_viewers_like = 2'000'000;
    Selection filter(arguments.filter);
    Choice choice(arguments, 10);
    std::deque<Recording> recordings = open_input(arguments, true);
    // Bad input is found before the output is touched.
    for (Recording& recording : recordings)
        recording.scan({.exit = [&](const Exit& exit) {
            if (filter.passes(recording.facts(), exit)) choice.offer(recording, exit);
        }});
    filter.require_known_names();
    std::vector<Finding> findings = choice.findings();
    add_call_trees(findings, true);

    redirect_output(arguments);
    ChromeTrace trace(stdout);
    u64 exits = 0;
    for (Recording& recording : recordings)
        recording.scan({.exit = [&](const Exit& exit) {
            if (exit.has_latency() && filter.passes(recording.facts(), exit))
                trace.add(recording.facts(), exit), ++exits;
        }});
    for (const Finding& finding : findings) trace.add(finding);
    trace.finish();
    notice("exported {}, {} with calls; open the file at https://ui.perfetto.dev\n{}",
           count_of(exits, "exit"),
           std::ranges::count_if(findings,
                                 [](const Finding& finding) { return finding.tree.has_value(); }),
           exits > most_that_viewers_like
               ? "A browser may not hold so many; narrow them with --time or --vm."
               : "");
    return 0;
}

}  // namespace kvmpt
