// SPDX-License-Identifier: GPL-2.0
#include "recorder/sinks/live_sink.h"

namespace kvmpt {

Monitor::Monitor(const Target& target)
    : collector_({target}, *this, losses_),
      tracker_([this](const Exit& exit) { rows_[RowKey::of(exit)].add(exit); }),
      since_(collector_.start()),
      now_(since_) {}

void Monitor::on_events(std::span<const Event> events) {
    for (const Event& event : events) timeline_.add(event);
}

u64 Monitor::poll() {
    now_ = std::max(now_, collector_.poll());
    timeline_.release(now_, [&](const Event& event) { tracker_.add(event); });
    return now_ - since_;
}

Summary Monitor::summarize() {
    Summary out{.losses = std::exchange(losses_, {}),
                .duration = now_ - std::exchange(since_, now_),
                .is_ours = true};
    u32 last = 0;
    for (const auto& [key, row] : std::exchange(rows_, {})) {
        if (const auto vm = collector_.vms().find(key.vm); std::exchange(last, key.vm) != key.vm)
            out.vms.push_back(vm == collector_.vms().end() ? Vm() : vm->second);
        out.rows[{u32(out.vms.size() - 1), key.vcpu, key.reason}] = row;
        out.total.add(row);
    }
    if (collector_.saw_uevent()) collector_.follow_hotplug();
    return out;
}

}  // namespace kvmpt
