// SPDX-License-Identifier: GPL-2.0
#pragma once
// How the model's types become JSON in a recording. A field that a note lacks gets its default.

#include <nlohmann/json.hpp>

#include "model/slow_io.h"
#include "model/vm.h"
#include "timeline/events.h"

template <typename T>
struct nlohmann::adl_serializer<std::optional<T>> {
    static void to_json(json& out, const std::optional<T>& value) {
        out = value ? json(*value) : json();
    }
    static void from_json(const json& in, std::optional<T>& value) {
        if (!in.is_null()) value = in.get<T>();
    }
};

namespace kvmpt {

using nlohmann::json;

inline std::string line_of(const json& value) {
    return value.dump(-1, ' ', false, json::error_handler_t::replace);
}

// A field may be added, and none renamed.
#define STORE_BY_NAME NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT

// For what a note has thousands of. A field may be added at the end, and none moved.
#define STORE_AS_LIST(Type, ...)                                                \
    inline void to_json(json& out, const Type& value) {                         \
        const auto& [__VA_ARGS__] = value;                                      \
        out = json::array({__VA_ARGS__});                                       \
        while (!out.empty() && is_blank(out.back())) out.erase(out.size() - 1); \
    }                                                                           \
    inline void from_json(const json& in, Type& value) {                        \
        auto& [__VA_ARGS__] = value;                                            \
        take_list(in, __VA_ARGS__);                                             \
    }

inline bool is_blank(const json& value) { return value.empty() || value == 0 || value == false; }

void take_list(const json& in, auto&... fields) {
    size_t index = 0;
    ((index < in.size() ? void(in.at(index++).get_to(fields)) : void()), ...);
}

STORE_BY_NAME(Vm, serial, pid, index, name, command, path, build_id)
STORE_BY_NAME(UnseenIo, vm, why)

inline void to_json(json& out, const Interval& span) { out = {span.begin, span.length()}; }
inline void from_json(const json& in, Interval& span) {
    span = {in.at(0), in.at(0).get<u64>() + in.at(1).get<u64>()};
}

STORE_BY_NAME(IoWait, on, name, pid, tid, when, fd)
STORE_BY_NAME(Actor, pid, name)
STORE_BY_NAME(Blocker, kind, name, detail, actor, holder, holder_pid, holder_has_siblings)
STORE_AS_LIST(Resource, kind, token, pid)
STORE_AS_LIST(CallSite, user, kernel)
STORE_AS_LIST(Sighting, time, since, state, switches, site, blocker)

}  // namespace kvmpt
