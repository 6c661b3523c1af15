// SPDX-License-Identifier: GPL-2.0
#include "base/units.h"

#include <chrono>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/text.h"

namespace kvmpt {
namespace {

using Units = std::map<std::string, u64>;

u64 parse_quantity(std::string_view text, const Units& units, std::string_view kind,
                   std::string_view examples) {
    const std::string_view typed = trim(text);
    const size_t digits = std::min(typed.find_first_not_of("0123456789."), typed.size());
    const std::string name = lower(trim(typed.substr(digits)));
    const auto refuse = [&](std::string_view why) {
        return Error("'{}' is not a {}: {}; write it like {}", printable(text), kind, why,
                     examples);
    };
    long double number = 0;
    const auto [end, error] = std::from_chars(typed.begin(), typed.begin() + digits, number);
    if (contains(typed, ",")) throw refuse("a comma could mark decimals or thousands");
    if (error != std::errc() || end != typed.begin() + digits)
        throw refuse("it does not start with a positive number");
    const auto unit = units.find(name);
    if (unit == units.end()) throw refuse(name.empty() ? "it has no unit" : "its unit is unknown");
    if (number * unit->second >= 0x1p62L) throw refuse("it is too large");
    return u64(std::llround(number * unit->second));
}

Units time_units() {
    constexpr u64 minute = 60 * second, hour = 60 * minute, day = 24 * hour;
    Units units;
    const auto add = [&](u64 length, std::initializer_list<const char*> names) {
        for (const char* name : names) units[name] = length;
    };
    add(1, {"ns", "nsec"});
    add(microsecond, {"us", "usec", "\u00b5s", "\u03bcs"});
    add(millisecond, {"ms", "msec"});
    add(second, {"s", "sec", "secs", "second", "seconds"});
    add(minute, {"m", "min", "mins", "minute", "minutes"});
    add(hour, {"h", "hr", "hour", "hours"});
    add(day, {"d", "day", "days"});
    add(7 * day, {"w", "week", "weeks"});
    return units;
}

Units size_units() {
    Units units{{"", 1}, {"b", 1}};
    u64 scale = 1;
    for (const std::string prefix : {"k", "m", "g", "t"}) {
        scale *= kib;
        for (const char* suffix : {"", "b", "i", "ib"}) units[prefix + suffix] = scale;
    }
    return units;
}

}  // namespace

u64 parse_time(std::string_view text) {
    return parse_quantity(text, time_units(), "time", "500us, 1.5ms or 2s");
}

u64 parse_size(std::string_view text) {
    return parse_quantity(text, size_units(), "size", "64K, 16M or 1GiB");
}

bool is_unit(std::string_view text) {
    return !text.empty() &&
           (time_units().contains(lower(text)) || size_units().contains(lower(text)));
}

std::set<u32> parse_cpus(std::string_view text) {
    std::set<u32> cpus;
    for (const std::string_view range : split(text, ", \t\r\n")) {
        const size_t dash = range.find('-');
        const auto first = to_number(range.substr(0, dash));
        const auto last =
            dash == std::string_view::npos ? first : to_number(range.substr(dash + 1));
        if (!first || !last || *first > *last || *last >= max_cpus) {
            cpus.clear();
            break;
        }
        for (u64 cpu = *first; cpu <= *last; ++cpu) cpus.insert(cpu);
    }
    if (cpus.empty())
        throw Error("'{}' is not a list of CPUs below {}; write it like 0,2-5", printable(text),
                    max_cpus);
    return cpus;
}

std::string format_time(u64 time, u64 resolution) {
    if (time && time < resolution) return "<" + format_time(resolution);
    u64 step = 1;
    while (time / step >= 1000 || step * 3 < resolution) step *= 10;
    time = (time + step / 2) / step * step;
    if (time / step >= 1000) step *= 10;
    const auto [unit, name] = time >= second        ? std::pair(second, "s")
                              : time >= millisecond ? std::pair(millisecond, "ms")
                              : time >= microsecond ? std::pair(microsecond, "us")
                                                    : std::pair(u64(1), "ns");
    int decimals = 0;
    for (; step < unit; step *= 10) ++decimals;
    return fmt::format("{:.{}f}{}", double(time) / double(unit), decimals, name);
}

std::optional<u64> parse_timestamp(std::string_view text) {
    const size_t point = std::min(text.find('.'), text.size());
    const std::string_view decimals = text.substr(std::min(point + 1, text.size()));
    if (decimals.size() > 9) return {};
    return to_number(fmt::format("{}{:0<9}", text.substr(0, point), decimals));
}

std::string format_timestamp(u64 time) {
    return fmt::format("{}.{:09}", time / second, time % second);
}

std::string format_size(u64 bytes) {
    if (bytes < kib) return fmt::format("{} B", bytes);
    const auto [unit, name] = bytes >= gib   ? std::pair(gib, "GiB")
                              : bytes >= mib ? std::pair(mib, "MiB")
                                             : std::pair(kib, "KiB");
    return fmt::format("{:.{}f} {}", double(bytes) / double(unit), bytes % unit ? 1 : 0, name);
}

std::string format_cpus(const std::set<u32>& cpus) {
    std::string text;
    for (const u32 cpu : cpus) {
        if (!cpus.contains(cpu - 1))
            text += fmt::format("{}{}", text.empty() ? "" : ",", cpu);
        else if (!cpus.contains(cpu + 1))
            text += fmt::format("-{}", cpu);
    }
    return text;
}

u64 wall_clock_now() {
    return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

u64 thread_cpu_time() {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * second + time.tv_nsec;
}

u64 monotonic_now() {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace kvmpt
