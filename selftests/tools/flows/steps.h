// SPDX-License-Identifier: GPL-2.0
// Runs our decoder over packets, by way of a recording.
#pragma once

#include "base/temporary_directory.h"
#include "perfdata/features.h"
#include "report/recording.h"
#include "store/recording_writer.h"
#include "stream.h"

namespace kvmpt::flows {

// A TSC tick is a nanosecond, and a cycle too at this ratio.
constexpr u8 core_bus_ratio = 24;
constexpr u64 ticks_per_mtc = 1000;

// Between two parts, the recorder knows that bytes were lost.
inline void for_each_step(const std::string& cpu_id, Bytes code, const std::vector<Bytes>& parts,
                          const std::function<void(const Step&)>& take) {
    const TemporaryDirectory directory;
    const Vms vms;
    Losses losses;
    RecordingWriter writer(
        std::make_unique<perfdata::FileOutput>(create_private(directory.path() / "data")),
        {.info = {.pt = true},
         .isa = isa_vmx,
         .pt_info = {.clock = {.mult = 1},
                     .tsc_ratio_numerator = ticks_per_mtc,
                     .tsc_ratio_denominator = 1,
                     .max_nonturbo_ratio = core_bus_ratio},
         .features = {{perfdata::feature_cpuid, perfdata::encode_text(cpu_id)}}},
        vms, losses);
    for (u64 at = 0; at < code.size(); at += page_size)
        writer.add(perfdata::draft(perfdata::TextPoke{
                       code_address + at, code.subspan(at, std::min(page_size, code.size() - at))}),
                   {});
    for (u64 offset = 0; const Bytes part : parts) writer.add_trace(0, offset += gib, part, {});
    writer.finish();

    Recording recording(directory.path(), {.for_decoding = true});
    recording.load();
    Blocks blocks(recording.code());
    Flow flow(recording.trace(), blocks, 0);
    flow.approach(0, 0, 0);
    for (; const Step* step = flow.peek(); flow.pop()) take(*step);
}

}  // namespace kvmpt::flows
