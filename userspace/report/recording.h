// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "detect/exit_tracker.h"
#include "pt/decode/exit_decoder.h"
#include "store/facts.h"
#include "store/location.h"
#include "symbols/stack_names.h"

namespace kvmpt {

// One perf.data, as the commands that read see it.
class Recording {
public:
    struct Options {
        bool for_decoding = false;
        std::vector<fs::path> debug_paths;
    };
    // Any may be empty. A flight recording has exits and stalls only around those it caught, and
    // counts all exits in periods.
    struct Handlers {
        ExitTracker::TakeExit exit;
        ExitTracker::Take stall;
        std::function<void(const Period&)> period;
        std::function<void(const GuestState&)> guest_state;
        std::function<void(const DiskPeriod&)> disk_period;
    };

    Recording(const std::string& path, Options options);

    // Goes through the file. Only a recording that is for decoding can be scanned twice.
    void scan(const Handlers& handlers);
    // Gets trace() and code() ready, by a scan of its own unless they are.
    void load();
    // Spares load() that scan.
    void load_with_next_scan() { wants_load_ = true; }
    void unload();

    [[nodiscard]] const std::string& name() const { return location_.name(); }
    [[nodiscard]] const Location& location() const { return location_; }
    [[nodiscard]] const Facts& facts() const { return facts_; }
    // Only while a scan gives the stall.
    [[nodiscard]] const CatchEvents& events_of(const Stall& stall) const {
        return find_or_empty(events_, stall.key());
    }
    [[nodiscard]] StackNames stack_names() const {
        return {location_.directory(), options_.debug_paths, options_.for_decoding};
    }
    // These need load().
    [[nodiscard]] const Trace& trace() const { return *trace_; }
    [[nodiscard]] HostCode& code() const { return *code_; }
    [[nodiscard]] ExitDecoder decoder(ExitDecoder::Observer observer = {}) const;

private:
    Location location_;
    Options options_;
    Facts facts_;
    std::map<Stall::Key, CatchEvents> events_;
    bool wants_load_ = false;
    std::unique_ptr<Trace> trace_;
    std::unique_ptr<HostCode> code_;
};

}  // namespace kvmpt
