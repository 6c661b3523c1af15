// SPDX-License-Identifier: GPL-2.0
#include "base/terminal.h"
#include "base/text.h"
#include "cli/commands.h"
#include "store/directory.h"
#include "store/location.h"
#include "report/views/json.h"

namespace kvmpt {
namespace {

void print_findings(const char* title, const Audit::Findings& findings) {
    if (!findings.empty()) fmt::print("{}\n", title);
    for (const auto& [what, evidence] : findings)
        fmt::print("  {}: {}\n    first in {}\n", printable(what), grouped(evidence.count),
                   printable(evidence.first));
}

}  // namespace

int run_verify(const ReadArguments& arguments) {
    const Location location(arguments.input);
    Audit found;
    location.read([&](perfdata::Reader& reader) { found = audit(reader); });
    const std::string verdict = found.verdict();
    if (arguments.json) {
        fmt::print("{}\n", json_of(found));
    } else {
        fmt::print("{}\n",
                   emphasized(verdict == "clean" ? "clean: no guest trace and no guest addresses"
                              : verdict == "found"
                                  ? "found: the recording holds data of a guest"
                                  : "cannot tell whether the recording holds data of a guest"));
        print_findings("Guest trace:", found.guest_trace);
        print_findings("Guest addresses:", found.guest_state);
        print_findings("Could hide a guest:", found.doubts);
        if (found.marked_guest_state) fmt::print("It was recorded with --guest-state.\n");
        if (found.marked_trace_guest) fmt::print("It was recorded with --trace-guest.\n");
        fmt::print("Checked {} and {} of trace.\n", count_of(found.records, "record"),
                   format_size(found.trace_bytes));
    }
    if (const size_t earlier = directory::continued_by(arguments.input).size())
        notice("this leaves out {} rotated away from it\nVerify each with -i.",
               count_of(earlier, "recording"));
    return verdict == "clean" ? 0 : status_finding;
}

}  // namespace kvmpt
