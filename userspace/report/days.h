// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <optional>
#include <string>

#include "base/interval.h"

namespace kvmpt {

// The times of day that were asked about, and those that were recorded. All are on the wall clock.
class Days {
public:
    // As typed; any may be empty.
    Days(const std::string& since, const std::string& until, const std::string& at);

    [[nodiscard]] const std::optional<Interval>& asked() const { return asked_; }
    [[nodiscard]] bool meet(Interval span) const { return !asked_ || asked_->meets(span); }

    void add_recorded(const std::vector<Interval>& spans);
    // Those that are both.
    [[nodiscard]] std::vector<Interval> covered() const;
    // Throws if there are none. `subject` is like "nothing of web1".
    void require_any(std::string_view subject) const;

private:
    std::optional<Interval> asked_;
    std::vector<Interval> recorded_;
};

}  // namespace kvmpt
