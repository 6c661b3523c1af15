// SPDX-License-Identifier: GPL-2.0
#include "report/recording.h"

#include "diagnose/diagnose.h"
#include "sources/file_source.h"
#include "wording/names.h"

namespace kvmpt {
namespace {

// Turns a file's events and notes into what the handlers want.
class Scan : public EventListener {
public:
    Scan(const Recording::Handlers& handlers, const Facts& facts,
         std::map<Stall::Key, CatchEvents>& events)
        : handlers_(handlers),
          facts_(facts),
          events_(events),
          tracker_(if_whole(handlers.exit), if_whole(handlers.stall)) {}

    void on_events(std::span<const Event> events) override {
        for (const Event& event : events) tracker_.add(event);
    }
    void on_guest_state(const GuestState& state) override {
        if (handlers_.guest_state) handlers_.guest_state(state);
    }
    void on_note(Note& note) {
        if (const auto* period = std::get_if<Period>(&note); period && handlers_.period)
            handlers_.period(*period);
        if (const auto* period = std::get_if<DiskPeriod>(&note); period && handlers_.disk_period)
            handlers_.disk_period(*period);
        if (!handlers_.exit && !handlers_.stall) return;
        if (const auto* stall = std::get_if<Stall>(&note)) caught_[stall->key()] = *stall;
        if (const auto* chain = std::get_if<Chain>(&note))
            events_[{chain->begin, chain->tid}].chain = std::make_shared<Chain>(*chain);
        if (auto* excerpt = std::get_if<Excerpt>(&note)) {
            const auto shared = std::make_shared<Excerpt>(std::move(*excerpt));
            for (const Scope& scope : shared->scopes)
                events_[{scope.begin, scope.tid}].excerpts.push_back(shared);
        }
    }
    void finish() {
        tracker_.finish(facts_.last_time);
        for (const auto& [key, stall] : caught_) {
            if (handlers_.exit && !stall.storm() && !stall.io()) {
                Exit exit{stall};
                clear_bystanders(exit, events_[key]);
                handlers_.exit(exit);
            }
            if (handlers_.stall) handlers_.stall(stall);
        }
        events_.clear();
    }

private:
    // The flight recorder saw every record, and its file has only some. Its notes have the stalls.
    template <typename Item>
    std::function<void(const Item&)> if_whole(const std::function<void(const Item&)>& take) {
        if (!take) return {};
        return [this, &take](const Item& exit) {
            const auto is_whole = [&] {
                // The file also has the switches of exits that it lacks.
                const bool begins_at_switch = !exit.stretches.empty() && !exit.stretches[0].on_cpu;
                return exit.is_paired() && !begins_at_switch && facts_.is_below_threshold(exit) &&
                       !caught_.contains({exit.begin, exit.tid});
            };
            if (!facts_.is_flight() || is_whole()) take(exit);
        };
    }

    const Recording::Handlers& handlers_;
    const Facts& facts_;
    std::map<Stall::Key, CatchEvents>& events_;
    std::map<Stall::Key, Stall> caught_;
    ExitTracker tracker_;
};

}  // namespace

Recording::Recording(const std::string& path, Options options)
    : location_(path, options.for_decoding), options_(std::move(options)) {}

void Recording::scan(const Handlers& handlers) {
    Scan scan(handlers, facts_, events_);
    FileSource::Options wanted{.wants_events = handlers.exit || handlers.stall,
                               .on_note = std::bind_front(&Scan::on_note, &scan)};
    const bool loads = std::exchange(wants_load_, false) && !trace_;
    if (loads && location_.unpacks()) wanted.unpack_into = location_.directory();
    if (loads)
        wanted.on_record = [&](const perfdata::Record& record, const perfdata::Reader& reader) {
            trace_->index(record, reader);
            code_->learn(record, reader);
        };

    // Later scans leave the facts whole, for those who use them meanwhile.
    Facts again;
    location_.read([&](perfdata::Reader& reader) {
        if (loads) {
            trace_ = std::make_unique<Trace>(location_.open());
            code_ = std::make_unique<HostCode>(location_.directory(), options_.debug_paths);
        }
        FileSource(reader, facts_.has_kvm_events ? again : facts_, wanted).read_all(scan);
        const bool has_anything = facts_.has_kvm_events && facts_.last_time;
        if (!has_anything && !facts_.damage.empty()) throw Corruption("{}", facts_.damage.back());
    });
    if (!facts_.has_kvm_events)
        throw Error(
            "{} has no kvm:kvm_exit event\nRecord with kvmpt record, or with perf kvm stat record.",
            name());
    scan.finish();
}

void Recording::load() {
    if (trace_) return;
    load_with_next_scan();
    scan({});
}

void Recording::unload() {
    code_.reset();
    trace_.reset();
}

ExitDecoder Recording::decoder(ExitDecoder::Observer observer) const {
    return {*trace_, *code_, absence_namer(facts_), std::move(observer)};
}

}  // namespace kvmpt
