// SPDX-License-Identifier: GPL-2.0
// kvmpt verify
#include "base/terminal.h"
#include "base/text.h"
#include "cli/reading.h"
#include "report/views/json.h"
#include "store/directory.h"
#include "store/location.h"

namespace kvmpt {
namespace {

void print_findings(const char* title, const Audit::Findings& findings) {
    const size_t width = terminal_width(STDOUT_FILENO);
    if (!findings.empty()) fmt::print("{}\n", title);
    for (const auto& [what, evidence] : findings)
        fmt::print("{}\n{}\n",
                   wrapped(fmt::format("  {}: {}", what, grouped(evidence.count)), width),
                   wrapped("    first in " + evidence.first, width));
}

void print_audit(const Audit& found) {
    const std::map<std::string, const char*> headlines{
        {"clean", "clean: no guest trace, addresses or memory"},
        {"found", "found: the recording holds data of a guest"},
        {"cannot tell", "cannot tell whether the recording holds data of a guest"}};
    fmt::print("{}\n", emphasized(headlines.at(found.verdict())));
    print_findings("Guest trace:", found.guest_trace);
    print_findings("Guest addresses:", found.guest_state);
    print_findings("Guest memory:", found.guest_memory);
    print_findings("Could hide a guest:", found.doubts);
    if (found.marked_guest_state) fmt::print("It was recorded with --guest-state.\n");
    if (found.marked_trace_guest) fmt::print("It was recorded with --trace-guest.\n");
    fmt::print("Checked {}, {} and {} of trace.\n", count_of(found.records, "record"),
               count_of(found.images, "image"), format_size(found.trace_bytes));
}

class Verify : public Command {
public:
    Verify() : Command("verify", "Say whether a perf.data holds anything of a guest") {}

    void declare(Options& options) override {
        input_.declare(options);
        options.footer("Examples:\n  kvmpt verify -i perf.data && scp -r perf.data support:");
    }

    int run() override {
        input_.choose_path();
        const Selection selection(input_.selection);
        Audit found;
        if (selection.has_time_of_day())
            verify_selected(found);
        else
            found = audit(Location(input_.path));
        if (input_.json)
            fmt::print("{}\n", json_of(found));
        else
            print_audit(found);
        if (const size_t earlier = directory::continued_by(input_.path).size();
            earlier && !selection.has_time_of_day())
            notice(
                "this leaves out {} rotated away from it\nVerify each with -i, or all with --until "
                "now.",
                count_of(earlier, "recording"));
        return found.verdict() == "clean" ? 0 : status_finding;
    }

private:
    // A file is handed on whole, so all of each that has some of that time counts.
    void verify_selected(Audit& found) const {
        Query query(input_.path, {.for_decoding = true}, input_.selection);
        query.scan({.after_file = [&](const Recording& recording) {
            if (!query.selection().touches(recording.facts())) return;
            notice("verifying all of {}", recording.name());
            found.add(audit(recording.location()));
        }});
        for (const std::string& damage : query.damage())
            found.doubts.try_emplace("parts that are cut off or corrupt",
                                     Audit::Evidence{1, damage});
    }

    InputArguments input_;
};

}  // namespace

std::unique_ptr<Command> verify_command() { return std::make_unique<Verify>(); }

}  // namespace kvmpt
