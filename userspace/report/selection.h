// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "model/statistics.h"
#include "sources/file_source.h"

namespace kvmpt {

// Which exits the user asked about.
class Selection {
public:
    // As typed. An empty one lets all through.
    struct Options {
        std::string vm, vcpus, reasons, time;
    };

    explicit Selection(Options options);
    bool passes(const Facts& facts, const RowKey& key, u64 begin, u64 end);
    bool passes(const Facts& facts, const Exit& exit) {
        return passes(facts, RowKey::of(exit), exit.begin, exit.end);
    }
    // The part of a span that lies within --time.
    [[nodiscard]] std::pair<u64, u64> clamp(u64 begin, u64 end) const {
        return {std::max(begin, time_of(from_)), std::min(end, time_of(to_))};
    }
    // Throws if a name matched nothing, and lists those that would have.
    void require_known_names() const;

private:
    struct Bound {
        u64 time = 0;
        bool is_relative = false;  // to the start of the recording
    };
    static Bound parse_bound(std::string_view text, u64 absent);
    [[nodiscard]] u64 time_of(Bound bound) const {
        return bound.time + (bound.is_relative ? start_ : 0);
    }
    bool has_vm(const Vm& vm);
    bool has_reason(const Reason& reason);

    Options options_;
    std::set<u32> vcpus_;
    Bound from_, to_{forever};
    u64 start_ = forever;
    // What was seen, and whether it passed.
    std::map<std::tuple<u32, u32, u32>, std::pair<std::string, bool>> vms_;
    std::map<Reason, bool> reasons_;
};

}  // namespace kvmpt
