// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <map>

#include "perfdata/features.h"

namespace kvmpt::perfdata {

// Where a number lies in a sample's raw data. One that the tracepoint lacks reads as 0.
struct Field {
    u32 offset = 0, size = 0;

    [[nodiscard]] u64 read(Bytes raw) const {
        if (u64(offset) + size > raw.size()) return 0;
        // A copy of a fixed size is one instruction.
        const auto as = [&](auto value) -> u64 {
            memcpy(&value, &raw[offset], sizeof(value));
            return value;
        };
        if (size >= 4) return size >= 8 ? as(u64()) : as(u32());
        if (size >= 2) return as(u16());
        return size ? as(u8()) : 0;
    }
};

struct Tracepoint {
    std::string system, name;
    std::map<std::string, Field> fields;

    [[nodiscard]] Field field(const std::string& field_name) const {
        return find_or_empty(fields, field_name);
    }
};

// By id, which is the config of a tracepoint's attribute.
std::map<u64, Tracepoint> parse_tracepoints(Bytes tracing_data);

}  // namespace kvmpt::perfdata
