// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <map>

#include "perfdata/features.h"

namespace kvmpt::perfdata {

// Where a number lies in a sample's raw data. One that the tracepoint lacks reads as 0.
struct Field {
    u32 offset = 0, size = 0;

    [[nodiscard]] u64 read(Bytes raw) const {
        u64 value = 0;
        if (u64(offset) + size <= raw.size() && size)
            memcpy(&value, &raw[offset], std::min(size, 8U));
        return value;
    }
};

struct Tracepoint {
    std::string system, name;
    std::map<std::string, Field> fields;

    [[nodiscard]] Field field(const std::string& field_name) const {
        const auto found = fields.find(field_name);
        return found == fields.end() ? Field{} : found->second;
    }
};

// By id, which is the config of a tracepoint's attribute.
std::map<u64, Tracepoint> parse_tracepoints(Bytes tracing_data);

}  // namespace kvmpt::perfdata
