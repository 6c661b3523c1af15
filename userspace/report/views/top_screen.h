// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "report/views/text.h"

namespace kvmpt {

constexpr std::array<std::string_view, 6> top_orders{"count", "p50", "p99", "max", "time", "name"};

// `order` indexes top_orders.
std::vector<RowKey> sorted_rows(const Summary& summary, size_t order);
std::string top_totals(const Summary& summary);

// Has the terminal for as long as it exists.
class TopScreen {
public:
    explicit TopScreen(size_t order);
    TopScreen(const TopScreen&) = delete;
    TopScreen& operator=(const TopScreen&) = delete;
    ~TopScreen();

    void show(Summary summary);
    // Returns false once the user quits.
    bool handle_keys();

private:
    // A row's key with the VM's serial, which lasts from one summary to the next.
    [[nodiscard]] RowKey lasting(const RowKey& key) const {
        return {summary_.vms[key.vm].serial, key.vcpu, key.reason};
    }
    void draw(int move_by = 0);

    Summary summary_;
    size_t order_;
    std::optional<RowKey> selected_;
    bool is_paused_ = false;
};

}  // namespace kvmpt
