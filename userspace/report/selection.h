// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <set>

#include "base/interval.h"
#include "model/catch.h"
#include "model/stall.h"
#include "model/statistics.h"
#include "store/facts.h"

namespace kvmpt {

// Which exits the user asked about. It notes what the recording has, so that it can refuse a
// question about something that was never recorded.
class Selection {
public:
    // As typed. An empty one lets all through.
    struct Options {
        std::string vm, vcpus, reasons, time, since, until, at;
    };

    explicit Selection(Options options);

    bool passes(const Facts& facts, const RowKey& key, u64 begin, u64 end);
    bool passes(const Facts& facts, const Exit& exit) {
        return passes(facts, exit, {exit.begin, exit.end});
    }
    bool passes(const Facts& facts, const Stall& stall);
    // One that only touches the selected time holds nothing of it.
    bool passes(const Facts& facts, const Period& period) {
        return passes(facts, period.key, period.begin + 1, period.end - 1);
    }
    // Only the VM and the time of day count.
    bool passes(const Catch& one);
    bool passes(const Vm& vm) { return options_.vm.empty() || has_vm(vm); }
    // Call it for each file, read or not.
    void cover(const Facts& facts);
    // Whether the time of day leaves any of a file to read.
    [[nodiscard]] bool touches(const Facts& facts) const;
    // The part of a span that lies within the selected time. It may end before it begins.
    [[nodiscard]] Interval clamp(const Facts& facts, Interval span) const;
    [[nodiscard]] bool has_time_of_day() const { return days_.has_value(); }
    // The selected times of day that were recorded, of the selected VM if there is one.
    [[nodiscard]] std::vector<Interval> days_covered() const;
    // Names the selected times of day that were not; empty if there are none.
    [[nodiscard]] std::string days_missing_text() const;
    // Of the recording.
    [[nodiscard]] u64 start() const { return start_; }
    // Throws if a part of the selection matched nothing, and says what would have.
    void require_match() const;

private:
    struct Bound {
        u64 time = 0;
        bool is_relative = false;  // to the start of the recording
    };
    struct SeenVm {
        std::string label;
        bool is_wanted = false;
    };

    static Bound parse_bound(std::string_view text, u64 absent);
    [[nodiscard]] u64 time_of(Bound bound) const {
        return bound.is_relative ? start_ + std::min(bound.time, forever - start_) : bound.time;
    }
    bool passes(const Facts& facts, const HostTime& exit, Interval when);
    bool has_vm(const Vm& vm);
    bool has_vcpu(u16 vcpu);
    bool has_reason(const Reason& reason);
    void require_days() const;
    void require_time() const;
    void require_vm() const;
    void require_vcpu() const;
    void require_reasons() const;

    Options options_;
    std::set<u32> vcpus_;
    Bound from_, to_{forever};
    std::optional<Interval> days_;  // the times of day, on the wall clock
    u64 start_ = forever, asked_at_ = wall_clock_now();

    // What the recording has.
    std::vector<Interval> spans_, days_recorded_;
    bool has_selected_stall_ = false;  // a hang may reach back into files that are gone
    std::map<std::tuple<u32, u32, u32, std::string>, SeenVm, std::less<>> vms_;
    std::set<u32> vcpus_seen_;  // of the wanted VMs
    std::map<Reason, bool> reasons_;
};

}  // namespace kvmpt
