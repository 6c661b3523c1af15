// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <kvmpt_area.h>

#include <atomic>
#include <functional>

#include "base/files.h"
#include "base/interval.h"
#include "model/event.h"
#include "perfdata/format.h"
#include "sources/exits/batch.h"

namespace kvmpt {

// A value that a probe may be writing.
template <typename T>
T load(const T& shared) {
    return std::atomic_ref(const_cast<T&>(shared)).load(std::memory_order_acquire);
}

template <typename T>
void store(T& shared, std::type_identity_t<T> value) {
    std::atomic_ref(shared).store(value, std::memory_order_release);
}

// The memory that the probes share with us. include/kvmpt_area.h describes it.
class Area {
public:
    // `cpus` counts the possible ones.
    Area(const kvmpt_settings& settings, u32 cpus, Mapping tables, Mapping rings);
    Area(const kvmpt_settings& settings, u32 cpus, Fd file_of_module);

    // Maps the rings of CPUs that have been added.
    void follow_hotplug();
    // Passes on every record that is complete now.
    void read(const std::function<void(const Batch&)>& take);
    // The latest `most` within `when`, and the one before them.
    [[nodiscard]] std::vector<ContextSwitch> switches(const perfdata::Clock& clock, u32 number,
                                                      Interval when, u64 most) const;

    [[nodiscard]] const kvmpt_settings& settings() const { return settings_; }
    [[nodiscard]] u32 cpus() const { return u32(reported_drops_.size()); }
    [[nodiscard]] u16& mark(u32 tid) const { return at<kvmpt_area>(0).marks[tid % KVMPT_MAX_TIDS]; }
    [[nodiscard]] kvmpt_cpu& cpu(u32 number) const { return at<kvmpt_area>(0).cpus[number]; }
    [[nodiscard]] kvmpt_thread& thread(u32 index) const {
        return at<kvmpt_thread>(kvmpt_thread_offset(index));
    }
    [[nodiscard]] kvmpt_row& row(u32 index) const {
        return at<kvmpt_row>(kvmpt_row_offset(&settings_, index));
    }
    [[nodiscard]] std::span<u32> buckets(u32 row) const {
        return {&at<u32>(kvmpt_row_offset(&settings_, row) + sizeof(kvmpt_row)),
                (settings_.row_size - sizeof(kvmpt_row)) / sizeof(u32)};
    }

private:
    template <typename T>
    [[nodiscard]] T& at(u64 offset) const {
        return *reinterpret_cast<T*>(tables_.bytes().data() + offset);
    }

    kvmpt_settings settings_;
    Mapping tables_, rings_;
    std::vector<u64> reported_drops_;  // by CPU
    Fd file_of_module_;
};

// Throws if it fails.
Mapping map_shared(int fd, u64 size, u64 offset = 0);

// Which exits the kernel only counts.
struct Counting {
    u64 threshold = 0;   // slower ones are sent to us, and longer runs may be storms
    u64 show_after = 0;  // one that has not ended shows once it is this old
    bool finds_storms = false;
};

// `options` are KVMPT_WANT_*, and `clock` is that of the records. `cpus` counts the online ones.
kvmpt_settings settings_for(u32 options, const std::optional<Counting>& counting,
                            const perfdata::Clock& clock, u64 cpus);

// Spreads the memory of the rings of `cpus` over `more_cpus`.
void share_rings(kvmpt_settings& settings, u64 cpus, u64 more_cpus);

}  // namespace kvmpt
