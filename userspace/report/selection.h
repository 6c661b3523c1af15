// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <set>

#include "model/statistics.h"
#include "store/facts.h"

namespace kvmpt {

// Which exits the user asked about. It notes what the recording has, so that it can refuse a
// question about something that was never recorded.
class Selection {
public:
    // As typed. An empty one lets all through.
    struct Options {
        std::string vm, vcpus, reasons, time;
    };
    struct Span {
        u64 begin = 0, end = 0;
    };

    explicit Selection(Options options);

    bool passes(const Facts& facts, const RowKey& key, u64 begin, u64 end);
    bool passes(const Facts& facts, const Exit& exit) {
        return passes(facts, RowKey::of(exit), exit.begin, exit.end);
    }
    // One that only touches the selected time holds nothing of it.
    bool passes(const Facts& facts, const Period& period) {
        return passes(facts, period.key, period.begin + 1, period.end - 1);
    }
    // Call it when a file has been read.
    void cover(const Facts& facts);

    // The part of a span that lies within --time. It may end before it begins.
    [[nodiscard]] Span clamp(Span span) const {
        return {std::max(span.begin, time_of(from_)), std::min(span.end, time_of(to_))};
    }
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
    bool has_vm(const Vm& vm);
    bool has_vcpu(u16 vcpu);
    bool has_reason(const Reason& reason);
    void require_time() const;
    void require_vm() const;
    void require_vcpu() const;
    void require_reasons() const;

    Options options_;
    std::set<u32> vcpus_;
    Bound from_, to_{forever};
    u64 start_ = forever;

    // What the recording has.
    std::vector<Span> spans_;
    std::map<std::tuple<u32, u32, u32>, SeenVm> vms_;
    std::set<u32> vcpus_seen_;  // of the wanted VMs
    std::map<Reason, bool> reasons_;
};

}  // namespace kvmpt
