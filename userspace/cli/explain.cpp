// SPDX-License-Identifier: GPL-2.0
// kvmpt explain
#include <charconv>

#include "base/terminal.h"
#include "base/text.h"
#include "cli/reading.h"
#include "report/views/html.h"
#include "report/views/json.h"
#include "report/views/text.h"

namespace kvmpt {
namespace {

double parse_percent(const std::string& text) {
    std::string_view number = trim(text);
    if (number.ends_with('%')) number.remove_suffix(1);
    double value = -1;
    const bool is_number = std::from_chars(number.begin(), number.end(), value).ptr == number.end();
    if (!is_number || !(value >= 0 && value <= 100))
        throw Error("--fold takes a percentage from 0 to 100, not '{}'", text);
    return value;
}

std::string why_no_exits(const Query& query) {
    if (!query.threshold() || (!query.has_exits() && !query.selection().has_time_of_day()))
        return query.name() + " has no exit that fits";
    return fmt::format(
        "no exit that fits was caught as slower than {}\n{}\nkvmpt stalls lists those that were, "
        "and kvmpt report how long all took.",
        format_time(query.threshold()), coverage_text(query.selection().days_covered()));
}

void tell_of_no_exits(const Query& query) { notice("{}", why_no_exits(query)); }

class Explain : public Command {
public:
    Explain() : Command("explain", "Take stalls to their root cause") {}

    void declare(Options& options) override {
        arguments_.input.declare(options);
        arguments_.declare_selection(options, "How many exits to explain; default 3");
        arguments_.declare_exits(options);
        const auto take_fold = [this](const std::string& text) {
            fold_percent_ = parse_percent(text);
        };
        options.parsed("--fold", "PERCENT", take_fold,
                       "Hide calls below this share of the exit; default 2");
        options.flag("--folded", folded_, "Print all exits' stacks for flame-graph tools");
        options.flag("--html", html_, "Print one small web page about the incident");
        options.exclude("--html", "--json");
        options.exclude("--html", "--folded");
        options.text("-o,--output", "FILE", output_, "Write to this file");
        options.footer(R"(Examples:
  kvmpt explain --slowest 5
  kvmpt explain --vm web1 --at 14:03 --html -o web1.html
  kvmpt explain --reason EPT_VIOLATION   (slow exits beside typical ones)
  kvmpt explain --folded | flamegraph.pl > exits.svg)");
    }

    int run() override {
        if (html_) require_file_for_page(name, output_);
        Query query = arguments_.open(true);
        const bool names_exits = arguments_.slowest || !arguments_.exits.empty();
        if (html_)
            write_page(query);
        else if (!names_exits && folded_)
            show_all(query);
        else if (!names_exits && !arguments_.input.selection.reasons.empty())
            show_difference(query);
        else
            show_each(query);
        // On a terminal, it comes last.
        check(fflush(stdout), "write the output");
        tell_of_losses(query);
        return 0;
    }

private:
    void write_page(Query& query) const {
        std::vector<Finding> findings =
            explain_chosen(query, {arguments_.exits, arguments_.slowest.value_or(1)});
        if (findings.empty()) throw Error("there is no page to write: {}", why_no_exits(query));
        // A storm has a place beside the slowest exit, and may be of another incident.
        const bool takes_longest = arguments_.exits.empty() && !arguments_.slowest;
        if (takes_longest) findings.resize(1);
        const std::vector<Incident> incidents = find_incidents(query);
        if (takes_longest && incidents.size() > 1)
            notice(
                "{} incidents fit, and the page is about the one with the longest stall, {}\n"
                "For another, give its --exit from the journal or from kvmpt stalls --json.",
                incidents.size(), catch_of(findings[0]).id());
        const auto incident = std::ranges::find_if(
            incidents, [key = catch_of(findings[0]).key()](const Incident& one) {
                return std::ranges::count(one.stalls, key, &Catch::key) > 0;
            });
        const std::string page =
            html_of(std::move(findings), incident == incidents.end() ? nullptr : &*incident, query);
        redirect_output(output_);
        fmt::print("{}", page);
    }

    static void tell_of_no_calls(const Recording& recording) {
        if (recording.facts().info.value_or(Info()).slower_than)
            return notice("{} has no stacks of that stall, so there are no call trees",
                          recording.name());
        notice(
            "{} has no trace and no stacks, so there are no call trees\nRecord with "
            "--slower-than to get stacks.",
            recording.name());
    }

    void show_each(Query& query) const {
        const std::vector<Finding> findings =
            explain_chosen(query, {arguments_.exits, arguments_.slowest.value_or(3)});
        redirect_output(output_);
        if (findings.empty())
            tell_of_no_exits(query);
        else if (!findings[0].tree && !findings[0].stall.sum && !findings[0].stall.io())
            tell_of_no_calls(*findings[0].recording);
        if (arguments_.input.json) return fmt::print("{}\n", json_of(findings, query));

        for (const Finding& finding : findings) {
            if (folded_ && finding.tree) print_folded(finding.stall.reason.name(), *finding.tree);
            if (folded_) continue;
            if (&finding != findings.data()) fmt::print("\n");
            print_finding(finding, fold_percent_ / 100, terminal_width(STDOUT_FILENO));
        }
    }

    void show_all(Query& query) const {
        const auto profiles =
            profile(query, [](const Recording&, const Exit& exit) { return exit.reason.name(); });
        redirect_output(output_);
        if (profiles.empty())
            tell_of_no_exits(query);
        else if (query.threshold())
            notice("a flight recording has stacks only for the exits around its catches");
        if (arguments_.input.json) return fmt::print("{}\n", json_of(profiles, query));
        for (const auto& [reason, one] : profiles) print_folded(reason, one.tree);
    }

    void show_difference(Query& query) const {
        const Comparison comparison = compare(query);
        redirect_output(output_);
        if (arguments_.input.json)
            fmt::print("{}\n", json_of(comparison, query));
        else if (comparison.slow.exits)
            print_comparison(comparison, terminal_width(STDOUT_FILENO));
        if (!comparison.slow.exits) tell_of_no_exits(query);
    }

    QueryArguments arguments_;
    double fold_percent_ = 2;
    bool folded_ = false, html_ = false;
    std::string output_;
};

}  // namespace

std::unique_ptr<Command> explain_command() { return std::make_unique<Explain>(); }

}  // namespace kvmpt
