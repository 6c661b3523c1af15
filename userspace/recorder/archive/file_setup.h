// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "host/host.h"
#include "recorder/options.h"
#include "store/recording_writer.h"

namespace kvmpt {

// What the header of each of a recording's files says about the host and the options.
RecordingWriter::Setup describe_file(const RecordOptions& options, const Host& host, u8 isa,
                                     std::optional<perfdata::Clock> clock);

}  // namespace kvmpt
