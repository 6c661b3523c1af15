// SPDX-License-Identifier: GPL-2.0
#include "store/notes.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"

namespace kvmpt {

using nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Info, format, release, run, slower_than, pt, guest_state,
                                   trace_guest)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Vm, serial, pid, index, name, command)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Reason, code, isa)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RowKey, vm, vcpu, reason)

void to_json(json& out, const TimeSplit& split) { out = split.parts; }
void from_json(const json& in, TimeSplit& split) { in.get_to(split.parts); }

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
            throw Error("it has a corrupt histogram");
        histogram.add_to_bucket(bucket.at(0), bucket.at(1));
    }
    histogram.include(in.at("sum"), in.at("max"));
}

void to_json(json& out, const Stretch& part) {
    out = {part.begin, part.end, part.phase, part.on_cpu, part.cpu, part.other_tid};
}

void from_json(const json& in, Stretch& part) {
    part = {in.at(0), in.at(1), in.at(2), in.at(3), in.at(4), in.at(5)};
    if (size_t(part.phase) >= phase_keys.size() || part.end < part.begin)
        throw Error("it has a corrupt exit");
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Row, exits, latency, split)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Progress, time, wall_clock, losses)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Period, begin, end, key, row)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Exit, begin, end, guest_since, pid, tid, vm, vcpu, reason,
                                   nested, ending, split, stretches)

namespace {

// In the order of Note's alternatives.
constexpr std::array note_names{"", "info", "vm", "progress", "period", "caught"};

template <size_t index = 1>
Note decode_named(const json& in) {
    if constexpr (index == note_names.size()) {
        return {};
    } else {
        if (!in.contains(note_names[index])) return decode_named<index + 1>(in);
        return in.at(note_names[index]).get<std::variant_alternative_t<index, Note>>();
    }
}

}  // namespace

std::string Losses::describe() const {
    std::string text;
    for (size_t i = 0; i < counts.size(); ++i)
        if (counts[i])
            text += fmt::format("Lost: {} {}\n", grouped(counts[i]), loss_causes[i].text);
    return text;
}

std::string encode_note(const Note& note) {
    json out;
    std::visit(
        [&]<typename T>(const T& content) {
            if constexpr (!std::is_same_v<T, std::monostate>)
                out[note_names[note.index()]] = content;
        },
        note);
    return out.dump(-1, ' ', false, json::error_handler_t::replace);
}

Note decode_note(std::string_view text) try {
    const json in = json::parse(text);
    if (in.contains("info") && in.at("info").at("format").get<u32>() > format_version)
        throw Error("it has format {}, from a later kvmpt; upgrade kvmpt",
                    in["info"]["format"].get<u32>());
    return decode_named(in);
} catch (const json::exception& error) {
    throw Error("it has a corrupt note: {}", error.what());
}

}  // namespace kvmpt
