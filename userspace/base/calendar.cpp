// SPDX-License-Identifier: GPL-2.0
#include "base/calendar.h"

#include <fmt/chrono.h>

#include <ctime>
#include <map>
#include <regex>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

namespace kvmpt {
namespace {

constexpr u64 minute = 60 * second, day = 24 * 60 * minute;
constexpr size_t longest_text = 100;

[[noreturn]] void refuse(std::string_view typed, std::string_view why) {
    throw Error("'{}' {}\nWrite it like 14:03, \"2026-12-28 14:03:05\", yesterday or -1h.",
                clipped(typed, longest_text), why);
}

tm local_fields(u64 time) {
    const auto seconds = time_t(time / second);
    tm fields{};
    localtime_r(&seconds, &fields);
    return fields;
}

// Text that is copied from a ticket or a chat has other spaces and dashes.
std::string plain(std::string_view typed) {
    const std::string spaced =
        std::regex_replace(std::string(typed), std::regex("(\\s|\u00a0|\u202f)+"), " ");
    return std::regex_replace(std::string(trim(spaced)), std::regex("\u2212|\u2013|\u2011"), "-");
}

// Like "1h 30min".
u64 length_of(std::string rest, std::string_view typed) {
    if (const auto seconds = to_number(rest); seconds && *seconds <= UINT32_MAX)
        return *seconds * second;
    u64 length = 0;
    for (std::smatch part; !rest.empty(); rest = part.suffix()) {
        if (!std::regex_search(rest, part, std::regex("^ ?([0-9.]+ ?([^0-9 ]+))")))
            refuse(typed, "is no length of time");
        if (part[2] == "M") refuse(typed, "could mean minutes or months");
        length = std::min(length + parse_time(part.str(1)), u64(INT64_MAX));
    }
    return length;
}

std::optional<Moment> relative_moment(const std::string& text, std::string_view typed, u64 now) {
    u64 time = now;
    if (text.starts_with('-') && text.size() > 1)
        time -= std::min(now, length_of(text.substr(1), typed));
    else if (lower(text).ends_with(" ago"))
        time -= std::min(now, length_of(text.substr(0, text.size() - 4), typed));
    else if (text.starts_with('+') && text.size() > 1)
        time += length_of(text.substr(1), typed);
    else if (lower(text) != "now")
        return {};
    return Moment{time, time - std::min(time, minute / 2), time + minute / 2};
}

// A date, a time of day or both, with or without a zone.
class Reading {
public:
    Reading(std::string_view text, std::string_view typed, u64 now)
        : text_(lower(text)), typed_(typed), now_(now) {
        const std::regex form(
            R"((?:(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ?)?)"
            R"((today|yesterday|tomorrow|(?:\d\d)?\d\d-\d\d?-\d\d?|)"
            R"((?:[a-z]{3,9} \d\d?(?![\d:])|\d\d? [a-z]{3,9})(?:,? \d{4})?)?,?[ t]?)"
            R"((?:(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)?(?: ?([ap])m)?)?)"
            R"( ?(?:([a-z]{1,5})|(?:utc)?([+-])(\d\d):?(\d\d)?)?(?: (\d{4}))?)");
        if (!std::regex_match(text_, parts_, form) || !(has(weekday) || has(date) || has(hours)))
            refuse(typed, "is no time of day");
        if (parts_[zone] == "utc" || parts_[zone] == "gmt" || parts_[zone] == "z") offset_ = 0;
        if (has(sign))
            offset_ =
                (parts_[sign] == "-" ? -60 : 60) * (60 * number(zone_hours) + number(zone_minutes));
    }

    [[nodiscard]] Moment moment() const {
        tm fields = date_fields();
        require_weekday(fields);
        fields.tm_hour = number(hours);
        if (has(half_of_day) && fields.tm_hour <= 12)
            fields.tm_hour = fields.tm_hour % 12 + (parts_[half_of_day] == "p" ? 12 : 0);
        fields.tm_min = number(minutes);
        fields.tm_sec = number(seconds);
        const time_t whole = offset_ ? with_offset(fields) : in_local_zone(fields);
        if (whole < 0 || whole > UINT32_MAX) refuse(typed_, "is before 1970, or too far ahead");
        const u64 time = whole * second + *parse_timestamp("0." + parts_.str(decimals));
        u64 precision = has(seconds) ? second : has(hours) ? minute : length_of_day(fields, whole);
        for (auto digits = parts_[decimals].length(); digits; --digits) precision /= 10;
        return {time, time, time + precision - 1};
    }

private:
    enum Part : u8 {
        weekday = 1,
        date,
        hours,
        minutes,
        seconds,
        decimals,
        half_of_day,
        zone,
        sign,
        zone_hours,
        zone_minutes,
        year  // at the end, where date(1) has it
    };

    [[nodiscard]] bool has(Part part) const { return parts_[part].matched; }
    [[nodiscard]] int number(Part part) const {
        return int(to_number(parts_.str(part)).value_or(0));
    }

    [[nodiscard]] tm date_fields() const {
        tm today = offset_ ? fmt::gmtime(time_t(now_ / second) + *offset_) : local_fields(now_);
        std::string text = parts_[date];
        if (text.find_first_of("0123456789") == std::string::npos) {
            if (has(year)) refuse(typed_, "has a year and no date");
            today.tm_mday += text == "yesterday" ? -1 : text == "tomorrow" ? 1 : 0;
            // A weekday alone is the last such day, which may be today.
            if (text.empty() && has(weekday))
                today.tm_mday -= (today.tm_wday + 7 - weekday_number()) % 7;
            timegm(&today);  // carries the day over
            return today;
        }
        std::erase(text, ',');
        if (has(year)) text += " " + parts_.str(year);
        for (const char* form :
             {"%y-%m-%d", "%Y-%m-%d", "%b %d", "%d %b", "%b %d %Y", "%d %b %Y"}) {
            tm fields{.tm_year = today.tm_year};
            const char* end = strptime(text.c_str(), form, &fields);
            if (!end || *end) continue;
            // The journal's dates have no year.
            const bool is_ahead =
                std::tie(fields.tm_mon, fields.tm_mday) > std::tie(today.tm_mon, today.tm_mday);
            if (!contains(lower(form), "%y") && is_ahead) --fields.tm_year;
            return fields;
        }
        refuse(typed_, "has no such date");
    }

    [[nodiscard]] int weekday_number() const {
        tm fields{};
        strptime(parts_.str(weekday).c_str(), "%a", &fields);
        return fields.tm_wday;
    }

    void require_weekday(tm fields) const {
        timegm(&fields);
        if (has(weekday) && fields.tm_wday != weekday_number())
            throw Error("'{}' has the wrong weekday: {:%F is a %A}\nLeave the weekday out.", typed_,
                        fields);
    }

    // It differs when the clocks change.
    [[nodiscard]] u64 length_of_day(tm fields, time_t start) const {
        ++fields.tm_mday;
        fields.tm_isdst = -1;
        return offset_ ? day : (mktime(&fields) - start) * second;
    }

    static bool is_same(const tm& one, const tm& other) {
        return std::tie(one.tm_mday, one.tm_hour, one.tm_min, one.tm_sec) ==
               std::tie(other.tm_mday, other.tm_hour, other.tm_min, other.tm_sec);
    }

    [[nodiscard]] time_t with_offset(const tm& fields) const {
        tm carried = fields;
        const time_t time = timegm(&carried);
        if (!is_same(carried, fields)) refuse(typed_, "does not exist");
        return time - offset_.value_or(0);
    }

    // When the clocks go back, an hour comes twice.
    [[nodiscard]] time_t in_local_zone(const tm& fields) const {
        (void)with_offset(fields);
        std::map<time_t, tm> meanings;
        for (const int is_summer : {0, 1}) {
            tm tried = fields;
            tried.tm_isdst = is_summer;
            const time_t time = mktime(&tried);
            if (is_same(tried, fields)) meanings[time] = tried;
        }
        if (meanings.empty()) refuse(typed_, "was skipped when the clocks went forward");
        std::erase_if(meanings, [&](const auto& one) {
            return has(zone) && parts_[zone] != lower(one.second.tm_zone);
        });
        if (meanings.empty())
            throw Error("'{}' is not in this host's time zone\nGive UTC, or an offset like +01:00.",
                        typed_);
        if (meanings.size() > 1)
            throw Error(
                "'{}' came twice, as the clocks went back\nAdd {} for the first, or {} for the "
                "second.",
                typed_, meanings.begin()->second.tm_zone, meanings.rbegin()->second.tm_zone);
        return meanings.begin()->first;
    }

    std::string text_;
    std::string_view typed_;
    u64 now_;
    std::smatch parts_;
    std::optional<int> offset_;  // seconds east of UTC, if the text says
};

}  // namespace

Moment parse_moment(std::string_view typed, u64 now) {
    if (typed.size() > longest_text) refuse(typed, "is too long for a time");
    const std::string text = plain(typed);
    if (const auto moment = relative_moment(text, typed, now)) return *moment;
    if (!text.starts_with('@')) return Reading(text, typed, now).moment();
    const auto time = parse_timestamp(text.substr(1));
    if (!time || text == "@" || *time > INT64_MAX)
        refuse(typed, "is no number of seconds since 1970");
    return {*time, *time, *time + second - 1};
}

std::string format_moment(u64 time) { return fmt::format("{:%F %T}", local_fields(time)); }

std::string zone_at(u64 time) { return local_fields(time).tm_zone; }

std::string format_iso(u64 time) {
    const tm fields = local_fields(time);
    const long minutes = std::abs(fields.tm_gmtoff) / 60;
    return fmt::format("{:%FT%T}.{:03}{}{:02}:{:02}", fields, time % second / millisecond,
                       fields.tm_gmtoff < 0 ? '-' : '+', minutes / 60, minutes % 60);
}

std::string format_moments(u64 begin, u64 end) {
    const std::string first = format_moment(begin), last = format_moment(end);
    const size_t date_size = first.find(' ') + 1;
    const bool is_one_day = last.starts_with(first.substr(0, date_size));
    return fmt::format("{} to {} {}", first, last.substr(is_one_day ? date_size : 0), zone_at(end));
}

}  // namespace kvmpt
