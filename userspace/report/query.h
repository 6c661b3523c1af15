// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <list>

#include "report/recording.h"
#include "report/selection.h"
#include "store/catch_index.h"

namespace kvmpt {

// The selected part of a recording and of those that --keep rotated away from it. Every reading
// command goes through one, so none can answer for what was not recorded, or keep quiet of a loss.
class Query {
public:
    // As in Recording::Handlers, but only with what is selected.
    struct Handlers {
        std::function<void(Recording&, const Exit&)> exit;
        std::function<void(Recording&, const Stall&)> stall;
        std::function<void(Recording&, const Period&)> period;
        std::function<void(Recording&, const DiskPeriod&)> disk_period;
        std::function<void(Recording&, const GuestState&)> guest_state;
        std::function<void(Recording&)> before_file, after_file;
        // With this, a file that has an index is not read, and `stall` gets unselected ones too.
        std::function<void(const CatchIndex&)> index;
    };

    Query(const std::string& path, const Recording::Options& options, Selection::Options selection);

    // Goes through each file that can be read, the oldest first. Throws if none can, or if the
    // recording has nothing that the selection names.
    void scan(const Handlers& handlers);

    // Files whose index shows that they have none of these times need not be read.
    void look_only_for(std::vector<u64> times) { times_sought_ = std::move(times); }
    bool selects(const Catch& one) { return selection_.passes(one); }

    // These are known after a scan.
    [[nodiscard]] const Selection& selection() const { return selection_; }
    [[nodiscard]] const Losses& losses() const { return losses_; }
    // A line for each part that could not be read.
    [[nodiscard]] const std::vector<std::string>& damage() const { return damage_; }
    // The highest of the selected flight recordings; 0 if there is none.
    [[nodiscard]] u64 threshold() const { return threshold_; }
    // The same for slow I/O; 0 if none of them watched it.
    [[nodiscard]] u64 io_threshold() const { return io_threshold_; }
    // A sentence for each reason why slow I/O of the selected VMs may be missing.
    [[nodiscard]] const std::set<std::string>& unseen_io() const { return unseen_io_; }
    [[nodiscard]] bool has_exits() const { return has_exits_; }
    [[nodiscard]] const std::string& name() const { return name_; }

private:
    void scan_file(Recording& recording, const Handlers& handlers);
    // Returns whether the file's index leaves no need to read it.
    bool scan_index(const Recording& recording, const Handlers& handlers);
    void take_thresholds(const Facts& facts);
    void take_stock(const Recording& recording);

    std::string name_;
    Selection selection_;
    std::list<Recording> recordings_;
    std::vector<u64> times_sought_;
    Losses losses_;
    std::vector<std::string> damage_;
    u64 threshold_ = 0, io_threshold_ = 0;
    std::set<std::string> unseen_io_;
    std::set<const Recording*> covered_, counted_;  // those whose time, and whose losses, are known
    bool has_exits_ = false, was_scanned_ = false;
};

}  // namespace kvmpt
