// SPDX-License-Identifier: GPL-2.0
// The bodies of header features.
#pragma once

#include "perfdata/records.h"

namespace kvmpt::perfdata {

struct TracepointFormat {
    std::string system, text;
};

std::vector<u8> encode_text(std::string_view text);
std::vector<u8> encode_event_names(const std::vector<Attribute>& attributes);
std::vector<u8> encode_build_ids(const std::vector<BuildId>& ids);
std::vector<u8> encode_tracing_data(const std::vector<TracepointFormat>& formats);

std::string decode_text(Bytes body);
std::vector<TracepointFormat> decode_tracing_data(Bytes body);

}  // namespace kvmpt::perfdata
