// SPDX-License-Identifier: GPL-2.0
#include "base/terminal.h"
#include "cli/reading.h"
#include "report/views/json.h"
#include "report/views/text.h"

namespace kvmpt {
namespace {

std::vector<Finding> choose(const ReadArguments& arguments, std::deque<Recording>& recordings,
                            Selection& filter) {
    Choice choice(arguments, 3);
    for (Recording& recording : recordings)
        recording.scan({.exit = [&](const Exit& exit) {
            const Facts& facts = recording.facts();
            if (facts.is_below_threshold(exit) && arguments.exits.empty()) return;
            if (filter.passes(facts, exit)) choice.offer(recording, exit);
        }});
    filter.require_known_names();
    return choice.findings();
}

void tell_of_no_exits(const Recording& recording) {
    const Facts& facts = recording.facts();
    if (facts.is_flight())
        notice("no exit that fits was slower than {}\nkvmpt report shows how long they took.",
               format_time(facts.info->slower_than));
    else
        notice("{} has no exit that fits", recording.name());
}

void explain_each(const ReadArguments& arguments, std::deque<Recording>& recordings,
                  Selection& filter) {
    std::vector<Finding> findings = choose(arguments, recordings, filter);
    add_call_trees(findings);
    if (findings.empty())
        tell_of_no_exits(recordings.back());
    else if (!findings[0].tree)
        notice("{} has no trace, so there are no call trees", findings[0].recording->name());
    if (arguments.json) return fmt::print("{}\n", json_of(findings));
    for (const Finding& finding : findings) {
        if (arguments.folded && finding.tree)
            print_folded(finding.exit.reason.name(), *finding.tree);
        if (arguments.folded) continue;
        if (&finding != findings.data()) fmt::print("\n");
        print_finding(finding, arguments.fold_percent / 100, terminal_width(STDOUT_FILENO));
    }
}

void explain_all(const ReadArguments& arguments, std::deque<Recording>& recordings,
                 Selection& filter) {
    const auto profiles = profile(recordings, [&](const Recording& recording, const Exit& exit) {
        return filter.passes(recording.facts(), exit) ? std::optional(exit.reason.name())
                                                      : std::nullopt;
    });
    filter.require_known_names();
    if (profiles.empty()) tell_of_no_exits(recordings.back());
    if (arguments.json) return fmt::print("{}\n", json_of(profiles));
    for (const auto& [reason, one] : profiles) print_folded(reason, one.tree);
}

void explain_difference(const ReadArguments& arguments, std::deque<Recording>& recordings,
                        Selection& filter) {
    const Comparison comparison = compare(recordings, filter);
    if (arguments.json)
        fmt::print("{}\n", json_of(comparison));
    else if (comparison.slow.exits)
        print_comparison(comparison, terminal_width(STDOUT_FILENO));
    if (!comparison.slow.exits) tell_of_no_exits(recordings.back());
}

}  // namespace

int run_explain(const ReadArguments& arguments) {
    Selection filter(arguments.filter);
    std::deque<Recording> recordings = open_input(arguments, true);
    const bool names_exits = arguments.slowest || !arguments.exits.empty();
    if (!names_exits && arguments.folded)
        explain_all(arguments, recordings, filter);
    else if (!names_exits && !arguments.filter.reasons.empty())
        explain_difference(arguments, recordings, filter);
    else
        explain_each(arguments, recordings, filter);
    return 0;
}

}  // namespace kvmpt
