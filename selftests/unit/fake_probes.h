// SPDX-License-Identifier: GPL-2.0
// The probes' own counting code, run in this process over an area in plain memory.
#pragma once

#include <kvmpt_split.h>
#include <sys/mman.h>

#include <bit>

#include "sources/exits/found_vcpus.h"
#include "sources/exits/quick_exits.h"
#include "sources/exits/record_translator.h"

struct kvmpt_reader {
    kvmpt::Area& area;
    kvmpt_record* rings;
    kvmpt_walk walk{};
    bool is_full = false;
};

inline kvmpt_area* area_of(kvmpt_reader* reader) {
    return reinterpret_cast<kvmpt_area*>(&reader->area.mark(0));
}
inline const kvmpt_settings* settings_of(kvmpt_reader* reader) { return &reader->area.settings(); }
inline kvmpt_row* row_at(kvmpt_reader* reader, __u64 index) { return &reader->area.row(index); }
inline bool has_bucket(kvmpt_reader*, __u64) { return true; }
inline kvmpt_walk* walk_of(kvmpt_reader* reader) { return &reader->walk; }
inline void walk_back(kvmpt_reader* reader, kvmpt_walk* walk, const kvmpt_step* step) {
    kvmpt_walk_back(walk, step, settings_of(reader));
}
inline __u64 highest_bit(__u64 value) { return std::bit_width(value) - 1; }
inline bool send_record(kvmpt_reader* reader, const kvmpt_record* record) {
    const __u64 cpu = record->value >> 32, slots = settings_of(reader)->ring_slots;
    if (reader->is_full) return false;
    reader->rings[cpu * slots + reader->area.cpu(cpu).head++ % slots] = *record;
    return true;
}
inline void hold_ring(kvmpt_reader*) {}
inline void release_ring(kvmpt_reader*) {}
inline void barrier() {}

#define READ_ONCE(value) (value)
#define KVMPT_SLOW_PATH inline
#include <kvmpt_counting.h>

namespace kvmpt {

// A source that counts, as the live one does. Its clock stands still between calls of take().
class FakeProbes : public EventSource {
public:
    FakeProbes(const Counting& counting, u32 cpus, Losses& losses)
        : FakeProbes(counting, settings_for(0, counting, {}, cpus), cpus, losses) {}

    // The event's VM is its serial and its token too. A sleep's kind is the value of its switch.
    void take(const Event& event) {
        kvmpt_record record{
            event.time,     u64(event.cpu) << 32 | std::min<u64>(event.value, KVMPT_LONGEST_HALT),
            event.pid,      event.tid,
            event.vm,       event.vcpu,
            u8(event.kind), event.flags};
        now_ = event.time;
        reader_.is_full = event.cpu == cpu_with_full_ring;
        const bool needs_mark = event.kind == Kind::wake || event.kind >= Kind::switch_out;
        if (!needs_mark || area_.mark(event.tid)) kvmpt_take(&reader_, &record);
    }
    // A vCPU that is stalled already. Call it after start().
    void find(const found_vcpu& vcpu, const Event& first) {
        quick_->hear(vcpu.tid);
        identify(vcpu.pid, first.vm);
        listener_->on_events(events_of(vcpu, first));
    }
    void pass_time_until(u64 time) { now_ = time; }
    void correct_clock(u64 offset) {
        quick_->set_clock({.zero = offset});
        translator_->set_clock({.zero = offset});
    }
    [[nodiscard]] u64 records_sent() const {
        u64 sum = 0;
        for (u32 cpu = 0; cpu < area_.cpus(); ++cpu) sum += area_.cpu(cpu).head;
        return sum;
    }
    [[nodiscard]] const Area& area() const { return area_; }

    u64 start(EventListener& listener) override {
        listener_ = &listener;
        quick_.emplace(area_, counting_, listener, losses_, now_);
        translator_.emplace(listener, losses_, std::bind_front(&FakeProbes::identify, this),
                            std::nullopt);
        translator_->divert(std::bind_front(&QuickExits::take, &*quick_));
        return now_;
    }
    u64 poll() override {
        quick_->scan(now_);
        area_.read([&](const Batch& batch) { translator_->translate(batch); });
        quick_->pass_on();
        return now_;
    }
    void report_counts() override { listener_->on_counts(quick_->take_counts()); }
    void stop() override {
        report_counts();
        quick_->flush_open_exits(now_);
    }
    // Only a thread that was woken before it slept is asked about.
    [[nodiscard]] bool is_runnable(u32 /*tid*/) const override { return true; }
    [[nodiscard]] bool keeps_switches() const override { return true; }
    [[nodiscard]] u64 exits() const { return quick_->exits(); }
    [[nodiscard]] const Vms& vms() const override { return vms_; }

    static constexpr u16 cpu_with_full_ring = 8000;
    u32 unwanted_pid = 0;

private:
    static Mapping zeros(u64 size) {
        const Fd memory(memfd_create("area", MFD_CLOEXEC));
        check(ftruncate(memory.get(), off_t(size)), "make an area");
        return map_shared(memory.get(), size);
    }

    FakeProbes(const Counting& counting, const kvmpt_settings& settings, u32 cpus, Losses& losses)
        : FakeProbes(counting, settings, cpus, losses,
                     zeros(u64(cpus) * settings.ring_slots * sizeof(kvmpt_record))) {}
    FakeProbes(const Counting& counting, const kvmpt_settings& settings, u32 cpus, Losses& losses,
               Mapping rings)
        : counting_(counting),
          losses_(losses),
          reader_{area_, reinterpret_cast<kvmpt_record*>(rings.bytes().data())},
          area_(settings, cpus, zeros(kvmpt_area_size(&settings, cpus)), std::move(rings)) {}

    u32 identify(u32 pid, u32 token) {
        if (pid == unwanted_pid) return 0;
        if (token && !vms_.contains(token))
            listener_->on_vm(
                vms_[token] = {.serial = token, .pid = pid, .name = fmt::format("vm{}", token)});
        return token ? token : ~0U;
    }

    Counting counting_;
    Losses& losses_;
    kvmpt_reader reader_;
    Area area_;
    EventListener* listener_ = nullptr;
    std::optional<QuickExits> quick_;
    std::optional<RecordTranslator> translator_;
    Vms vms_;
    u64 now_ = 100 * second;
};

}  // namespace kvmpt
