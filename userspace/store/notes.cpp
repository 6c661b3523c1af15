// SPDX-License-Identifier: GPL-2.0
// The JSON form of notes.
#include "store/notes.h"

#include <fmt/compile.h>
#include <fmt/ranges.h>

#include "base/error.h"
#include "store/catch_notes.h"
#include "store/json.h"

namespace kvmpt {

STORE_BY_NAME(Info, format, release, run, slower_than, pt, guest_state, trace_guest, slow_io,
              unseen_io)
STORE_BY_NAME(Reason, code, isa)
STORE_BY_NAME(RowKey, vm, vcpu, reason)

void to_json(json& out, const TimeSplit& split) { out = split.parts; }

// Phases that came after the file was written had no time in it.
void from_json(const json& in, TimeSplit& split) {
    split = {};
    for (size_t i = 0; i < std::min(in.size(), split.parts.size()); ++i) split.parts[i] = in.at(i);
}

void to_json(json& out, const Losses& losses) {
    out = json::object();
    for (size_t i = 0; i < loss_causes.size(); ++i)
        if (losses.counts[i]) out[loss_causes[i].key] = losses.counts[i];
}

void from_json(const json& in, Losses& losses) {
    for (size_t i = 0; i < loss_causes.size(); ++i)
        losses.counts[i] = in.value(loss_causes[i].key, u64(0));
}

void to_json(json& out, const Histogram& histogram) {
    out = {{"sum", histogram.sum()}, {"max", histogram.max()}, {"buckets", histogram.buckets()}};
}

void from_json(const json& in, Histogram& histogram) {
    for (const json& bucket : in.at("buckets")) {
        if (bucket.at(0).get<u32>() >= Histogram::bucket_count)
            throw Corruption("it has a corrupt histogram");
        histogram.add_to_bucket(bucket.at(0), bucket.at(1));
    }
    histogram.include(in.at("sum"), in.at("max"));
}

STORE_BY_NAME(Party, kind, tid)
STORE_BY_NAME(Wait, kind, other)

// A list, since an exit has hundreds. New fields go at its end.
void to_json(json& out, const Stretch& part) {
    out = {part.begin, part.end,       part.phase,      part.on_cpu,
           part.cpu,   part.other.tid, part.other.kind, part.is_for_page};
}

void from_json(const json& in, Stretch& part) {
    part = {
        .begin = in.at(0), .end = in.at(1), .phase = in.at(2), .on_cpu = in.at(3), .cpu = in.at(4)};
    if (size_t(part.phase) >= phases.size() || part.end < part.begin)
        throw Corruption("it has a corrupt exit");
    const u32 tid = in.at(5);
    // 0.1.0 ends here.
    if (tid || part.phase == Phase::waiting) part.other = Party::on_cpu(tid);
    if (in.size() > 6) part.other.kind = in.at(6);
    if (in.size() > 7) part.is_for_page = in.at(7);
}

STORE_BY_NAME(Row, exits, latency, split)
STORE_BY_NAME(Progress, time, wall_clock, losses, counted_until)
STORE_BY_NAME(Period, begin, end, key, row)
STORE_BY_NAME(DiskKey, vm, device, backing)
STORE_BY_NAME(DiskRow, latency, oldest)
STORE_BY_NAME(DiskPeriod, begin, end, key, row)
STORE_BY_NAME(SlowIo, device, backing, operation, waits)
STORE_BY_NAME(Storm, guest_time, target, address)
STORE_BY_NAME(StallSum, stalls, latency, begin, end, split)

STORE_BY_NAME(HostTime, begin, end, guest_since, pid, tid, vm, vcpu, reason, nested, ending, split,
              stretches, unlisted_waits)

void to_json(json& out, const Stall& stall) {
    out = static_cast<const HostTime&>(stall);
    out["exits"] = stall.exits();
    out["storm"] = stall.storm() ? json(*stall.storm()) : json();
    if (stall.io()) out["io"] = *stall.io();
    if (stall.sum) out["sum"] = *stall.sum;
    if (stall.found != Stall::Found::no) out["found"] = stall.found;
}

void from_json(const json& in, Stall& stall) {
    in.get_to<HostTime>(stall);
    if (stall.stretches.size() > 4 * Stall::max_stretches)
        throw Corruption("it has a corrupt exit");
    stall.found = in.value("found", Stall::Found::no);
    if (in.contains("sum")) stall.sum = in["sum"].get<StallSum>();
    if (in.contains("io")) stall.subject = in["io"].get<SlowIo>();
    const u32 exits = in.value("exits", 1U);
    if (exits > 1) stall.subject = PageWait{exits};
    if (!in.contains("storm") || in["storm"].is_null()) return;
    stall.subject.emplace<Storm>(in["storm"].get<Storm>()).exits = exits;
}

namespace {

// In the order of Note's alternatives.
constexpr std::array note_names{"",       "info",    "vm",    "progress",    "period",
                                "caught", "excerpt", "chain", "disk_period", "unseen_io"};

template <size_t index = 1>
Note decode_named(const json& in) {
    if constexpr (index == note_names.size()) {
        return {};
    } else {
        if (!in.contains(note_names[index])) return decode_named<index + 1>(in);
        return in.at(note_names[index]).get<std::variant_alternative_t<index, Note>>();
    }
}

// A large host has thousands at once, and a tree of JSON takes twenty times as long.
std::string encode_period(const Period& period) {
    const auto& [begin, end, key, row] = period;
    std::string buckets;
    for (const auto& [bucket, count] : row.latency.buckets())
        fmt::format_to(std::back_inserter(buckets), FMT_COMPILE("[{},{}],"), bucket, count);
    if (!buckets.empty()) buckets.pop_back();
    return fmt::format(
        R"({{"period":{{"begin":{},"end":{},"key":{{"reason":{{"code":{},"isa":{}}},"vcpu":{},"vm":{}}},)"
        R"("row":{{"exits":{},"latency":{{"buckets":[{}],"max":{},"sum":{}}},"split":[{}]}}}}}})",
        begin, end, key.reason.code, key.reason.isa, key.vcpu, key.vm, row.exits, buckets,
        row.latency.max(), row.latency.sum(), fmt::join(row.split.parts, ","));
}

}  // namespace

std::string encode_note(const Note& note) {
    if (const auto* period = std::get_if<Period>(&note)) return encode_period(*period);
    json out;
    std::visit(
        [&]<typename T>(const T& content) {
            if constexpr (std::is_convertible_v<T, json>) out[note_names[note.index()]] = content;
        },
        note);
    return line_of(out);
}

Note decode_note(std::string_view text) try {
    const json in = json::parse(text);
    if (in.contains("info") && in.at("info").at("format").get<u32>() > format_version)
        throw Error("it has format {}, from a later kvmpt; upgrade kvmpt",
                    in["info"]["format"].get<u32>());
    return decode_named(in);
} catch (const json::exception& error) {
    throw Corruption("it has a corrupt note: {}", error.what());
}

}  // namespace kvmpt
