// SPDX-License-Identifier: GPL-2.0
#include "base/calendar.h"
#include "base/terminal.h"
#include "base/text.h"
#include "report/views/text.h"
#include "wording/incidents.h"

namespace kvmpt {
namespace {

constexpr size_t vms_width = 16;

void print_incident(const Incident& incident, size_t width) {
    const Catch& worst = incident.stalls.front();
    const std::string vms = vms_text(incident.vm_names());
    std::string cause = printable(worst.cause.text);
    if (incident.tally.stalls > 1) cause += "; " + extent_text(incident.tally);
    const std::string head = fmt::format(
        "{} {:>8}  {}", format_moment(worst.wall_time),
        (worst.is_finished && !worst.was_found ? "" : ">") + format_time(worst.latency), vms);
    const std::string line =
        fmt::format("{}{:{}}  {}", head, "", vms_width - std::min(vms_width, width_of(vms)), cause);
    if (!width || width_of(line) <= width)
        fmt::print("{}\n", line);
    else
        fmt::print("{}\n{}\n", clipped(head, width), wrapped("    " + cause, width));
}

}  // namespace

void print_incidents(const std::vector<Incident>& incidents, const Query& query, size_t width) {
    const std::vector<Interval> days = query.selection().days_covered();
    u64 stalls = 0;
    if (!incidents.empty())
        fmt::print("{}\n", emphasized(fmt::format("{:<19} {:>8}  {:<{}}  CAUSE", "TIME", "LENGTH",
                                                  "VM", vms_width)));
    for (const Incident& incident : incidents) {
        print_incident(incident, width);
        stalls += incident.tally.stalls;
    }
    std::string threshold = format_time(query.threshold());
    if (query.io_threshold() && query.io_threshold() != query.threshold())
        threshold += fmt::format(" (I/O: {})", format_time(query.io_threshold()));
    if (incidents.empty())
        fmt::print("No stall over {} was caught.\n", threshold);
    else
        fmt::print("\n{}\n",
                   wrapped(fmt::format("{} over {} in {}; kvmpt explain --at TIME says more.",
                                       count_of(stalls, "stall"), threshold,
                                       count_of(incidents.size(), "incident")),
                           width));
    fmt::print("{}\n", days.empty() ? "Nothing else of that time is on record."
                                    : wrapped(coverage_text(days), width));
}

}  // namespace kvmpt
