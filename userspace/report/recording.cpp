// SPDX-License-Identifier: GPL-2.0
#include "report/recording.h"

#include "store/directory.h"

namespace kvmpt {

Recording::Recording(const std::string& path, Options options)
    : location_(path, options.for_decoding), options_(std::move(options)) {}

void Recording::scan(const Handlers& handlers) {
    const bool loads = std::exchange(wants_load_, false) && !trace_;
    if (loads) {
        trace_ = std::make_unique<Trace>(location_.open());
        code_ = std::make_unique<HostCode>(location_.directory(), options_.debug_paths);
    }
    std::map<std::pair<u64, u32>, Exit> caught;
    ExitTracker tracker([&](const Exit& exit) {
        // The recorder saw every record, and the file has only some. Its notes have the slow exits.
        if (!facts_.is_flight() || (exit.is_paired() && facts_.is_below_threshold(exit) &&
                                    !caught.contains({exit.begin, exit.tid})))
            handlers.exit(exit);
    });
    FileSource::Handlers from_file{.guest_state = handlers.guest_state, .note = [&](const Note& note) {
                                   if (const auto* exit = std::get_if<Exit>(&note))
                                       caught[{exit->begin, exit->tid}] = *exit;
                                   if (const auto* period = std::get_if<Period>(&note);
                                       period && handlers.period)
                                       handlers.period(*period);
                               }};
    if (handlers.exit) from_file.event = [&](const Event& event) { tracker.add(event); };
    if (loads)
        from_file.record = [&](const perfdata::Record& record, const perfdata::Reader& reader) {
            trace_->index(record, reader);
            code_->learn(record, reader);
        };
    // Later scans leave the facts whole, for those who use them meanwhile.
    Facts again;
    location_.read([&](perfdata::Reader& reader) {
        FileSource(facts_.has_kvm_events ? again : facts_, from_file,
               loads && location_.unpacks() ? location_.directory() : "")
            .read(reader);
    });
    if (!facts_.has_kvm_events)
        throw Error(
            "{} has no kvm:kvm_exit event\nRecord with kvmpt record, or with perf kvm stat record.",
            name());
    if (!handlers.exit) return;
    tracker.finish(facts_.last_time);
    for (const auto& [key, exit] : caught) handlers.exit(exit);
}

void Recording::load() {
    if (trace_) return;
    load_with_next_scan();
    scan({});
}

std::deque<Recording> open_recordings(const std::string& path, const Recording::Options& options) {
    std::deque<Recording> recordings;
    for (const fs::path& earlier : directory::continued_by(path))
        recordings.emplace_back(earlier, options);
    recordings.emplace_back(path, options);
    if (recordings.size() == 1 && options.for_decoding) recordings[0].load_with_next_scan();
    return recordings;
}

}  // namespace kvmpt
