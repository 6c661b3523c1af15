// SPDX-License-Identifier: GPL-2.0
#include "report/finding.h"

#include "base/terminal.h"
#include "diagnose/diagnose.h"
#include "report/names.h"

namespace kvmpt {

std::string Finding::cause_text() const { return text_of(cause, recording->facts()); }

void Slowest::keep(Recording& recording, const Stall& stall) {
    // A stall that was open when one file ended is in the next one too.
    if (recording.facts().is_flight())
        std::erase_if(kept_, [&](const auto& old) {
            return old.second.exit.begin == stall.begin && old.second.exit.tid == stall.tid;
        });
    kept_.emplace(stall.latency(), Finding{&recording, stall});
    if (kept_.size() > limit_) kept_.erase(std::prev(kept_.end()));
}

std::vector<Finding> Slowest::findings() const {
    std::vector<Finding> list;
    for (const auto& [latency, finding] : kept_)
        list.emplace_back(finding).cause = diagnose(finding.exit);
    return list;
}

void add_call_trees(std::vector<Finding>& findings, bool with_slices) {
    // Keeps a timeline of any exit within some tens of thousands of slices.
    constexpr u64 slices_across = 5000;
    std::map<Recording*, std::multimap<u64, Finding*>> by_file;
    for (Finding& finding : findings)
        by_file[finding.recording].emplace(finding.exit.begin, &finding);

    size_t done = 0;
    for (const auto& [recording, in_order] : by_file) {
        recording->load();
        if (!recording->trace().was_recorded()) continue;
        const u64 resolution = recording->trace().resolution();
        ExitDecoder decoder = recording->decoder();
        for (const auto& [begin, finding] : in_order) {
            ++done;
            if (status_is_due())
                show_status(fmt::format("Decoding exit {} of {}", done, findings.size()));
            const Stall& stall = finding->exit;
            const u64 shortest_slice =
                with_slices ? std::max(resolution, stall.latency() / slices_across) : forever;
            DecodedExit decoded = decoder.decode(stall, shortest_slice);
            finding->cause = diagnose(stall, &decoded.tree);
            finding->tree = std::move(decoded.tree);
            finding->slices = std::move(decoded.slices);
            finding->resolution = resolution;
        }
        if (by_file.size() > 1) recording->unload();
    }
    clear_status();
}

}  // namespace kvmpt
