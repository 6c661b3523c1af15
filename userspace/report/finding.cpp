// SPDX-License-Identifier: GPL-2.0
#include "report/finding.h"

#include "base/terminal.h"

namespace kvmpt {

void Slowest::keep(Recording& recording, const Exit& exit) {
    // An exit that was open when one file ended is in the next one too.
    if (recording.facts().is_flight())
        std::erase_if(kept_, [&](const auto& old) {
            return old.second.exit.begin == exit.begin && old.second.exit.tid == exit.tid;
        });
    kept_.emplace(exit.latency(), Finding{&recording, exit});
    if (kept_.size() > limit_) kept_.erase(std::prev(kept_.end()));
}

std::vector<Finding> Slowest::findings() const {
    std::vector<Finding> list;
    for (const auto& [latency, finding] : kept_)
        list.emplace_back(finding).cause = cause_of(finding.exit, finding.recording->facts());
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
        ExitDecoder explainer(*recording);
        for (const auto& [begin, finding] : in_order) {
            if (status_is_due())
                show_status(fmt::format("Decoding exit {} of {}", done + 1, findings.size()));
            ++done;
            const Exit& exit = finding->exit;
            Explanation explanation = explainer.explain(
                exit, with_slices ? std::max(resolution, exit.latency() / slices_across) : forever);
            // Where the trace is missing, the records may still show that the thread was not
            // running.
            if (const Cause cause = cause_in(explanation.tree); cause.key != "gap")
                finding->cause = cause;
            else
                finding->cause.text += ", " + cause.text;
            finding->tree = std::move(explanation.tree);
            finding->slices = std::move(explanation.slices);
            finding->resolution = resolution;
        }
        if (by_file.size() > 1) recording->unload();
    }
    clear_status();
}

}  // namespace kvmpt
