// SPDX-License-Identifier: GPL-2.0
#include "report/days.h"

#include <fmt/ranges.h>

#include "base/calendar.h"
#include "base/error.h"
#include "base/units.h"

namespace kvmpt {
namespace {

Moment parse(const char* option, const std::string& text) try {
    return parse_moment(text, wall_clock_now());
} catch (const Error& error) {
    throw Error("{}: {}", option, error.what());
}

std::string text_of(Interval span) {
    if (!span.begin) return "until " + format_moment(span.end);
    if (span.end == forever) return "since " + format_moment(span.begin);
    return "from " + format_moments(span.begin, span.end);
}

}  // namespace

Days::Days(const std::string& since, const std::string& until, const std::string& at) {
    if (!at.empty()) {
        const Moment moment = parse("--at", at);
        asked_ = {moment.begin, moment.end};
    } else if (!since.empty() || !until.empty()) {
        asked_ = {since.empty() ? 0 : parse("--since", since).time,
                  until.empty() ? forever : parse("--until", until).time};
    }
    if (asked_ && asked_->begin > asked_->end)
        throw Error("--since {} is after --until {}\nSwap the two, or give each its date.",
                    format_moment(asked_->begin), format_moment(asked_->end));
}

void Days::add_recorded(const std::vector<Interval>& spans) {
    recorded_.insert(recorded_.end(), spans.begin(), spans.end());
    coalesce(recorded_, second);
}

std::vector<Interval> Days::covered() const {
    std::vector<Interval> covered;
    for (const Interval& span : recorded_)
        if (meet(span)) covered.push_back(span.within(asked_.value_or(span)));
    return covered;
}

void Days::require_any(std::string_view subject) const {
    constexpr size_t most_listed = 10;
    if (!asked_ || !covered().empty()) return;
    if (recorded_.empty())
        throw Error("the recording has no time of day, as only kvmpt record saves it\nUse --time.");
    std::vector<std::string> latest;
    for (auto span = recorded_.rbegin(); span != recorded_.rend() && latest.size() < most_listed;
         ++span)
        latest.push_back(format_moments(span->begin, span->end));
    throw Error("{} was recorded {}\nThe recording covers {}{}.", subject, text_of(*asked_),
                fmt::join(latest, ",\nand "),
                recorded_.size() > most_listed ? ", and earlier times" : "");
}

}  // namespace kvmpt
