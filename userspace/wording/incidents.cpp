// SPDX-License-Identifier: GPL-2.0
#include "wording/incidents.h"

#include <fmt/ranges.h>

#include "base/calendar.h"
#include "base/text.h"

namespace kvmpt {

std::string vms_text(std::vector<std::string> names) {
    constexpr size_t most_named = 4;
    const size_t all = names.size();
    names.resize(std::min(all, most_named));
    std::string text = fmt::format("{}", fmt::join(names, ", "));
    if (all > names.size()) text += fmt::format(" and {} more", grouped(all - names.size()));
    return printable(text);
}

std::string extent_text(const IncidentTally& tally) {
    const std::string moment = format_moment(tally.when.begin);
    return fmt::format("{} cost {} in the {} from {}", count_of(tally.stalls, "stall"),
                       format_time(tally.total), format_time(tally.when.length()),
                       moment.substr(moment.find(' ') + 1));
}

std::string announcement_of(const Catch& one, std::string_view more) {
    const bool is_whole = one.is_finished && !one.was_found;
    return printable(
        fmt::format("{} stalled for {}{} at {} {}: {:.0f}% {}{}; kvmpt explain --exit {}",
                    one.vm.name_or_label(), is_whole ? "" : "at least ", format_time(one.latency),
                    format_moment(one.wall_time), zone_at(one.wall_time), 100 * one.cause.share,
                    one.cause.text, more, one.id()));
}

std::string announcement_of(const JournalLine& line) {
    constexpr std::array ends{"", "; it has ended", "; it ended with its VM",
                              "; its end was not seen"};
    std::string more = line.longest.is_first ? "" : ends[size_t(line.longest.state)];
    if (line.tally.stalls > 1)
        more += fmt::format("; {}{}", line.is_of_many_incidents ? "of various causes, " : "",
                            extent_text(line.tally));
    if (line.vms.size() > 1) more += ", on " + vms_text({line.vms.begin(), line.vms.end()});
    return announcement_of(line.longest.stall, more);
}

}  // namespace kvmpt
