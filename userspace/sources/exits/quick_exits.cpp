// SPDX-License-Identifier: GPL-2.0
#include "sources/exits/quick_exits.h"

namespace kvmpt {
namespace {

// It fails if the thread has ended meanwhile.
bool replace_mark(u16& mark, u16 replacement, u16 expected = KVMPT_HEARD) {
    return std::atomic_ref(mark).compare_exchange_strong(expected, replacement);
}

}  // namespace

QuickExits::QuickExits(const Area& area, const Counting& counting, EventListener& listener,
                       Losses& losses, u64 now)
    : area_(area),
      counting_(counting),
      round_{.listener = listener,
             .losses = losses,
             .settings = area.settings(),
             .finds_storms = counting.finds_storms},
      rows_(area),
      last_newcomer_(now) {
    // A log has no room for details.
    if (area.settings().options & (KVMPT_WANT_GUEST_STATE | KVMPT_WANT_GUEST_CLOCK)) return;
    for (u32 index = area.settings().threads - 1; index >= KVMPT_FIRST_THREAD; --index)
        free_.push_back(u16(index));
}

QuickExits::Slot* QuickExits::assign_slot(const kvmpt_record& exit, const Event& event) {
    // Only events show which of two threads that share a vCPU has it.
    if (const auto other = vcpus_.find(key_of_vcpu(event.vm, event.vcpu)); other != vcpus_.end()) {
        Slot& slot = slots_.at(other->second);
        store(area_.thread(slot.index).vcpu, event.vcpu | KVMPT_STAYS_LOUD);
        slot.thread.note_vcpu_taken(exit.time);
        return nullptr;
    }
    // With guest state, no thread was to have one.
    exits_without_slot_ += free_.empty() && !slots_.empty();
    if (free_.empty()) return nullptr;
    const u16 index = free_.back();
    kvmpt_thread& shared = area_.thread(index);
    shared = {.vm = exit.vm, .vcpu = exit.vcpu};
    // It may be waiting for a page already.
    shared.loud_until = load(area_.thread(KVMPT_HEARD).loud_until);
    if (!replace_mark(area_.mark(exit.tid), index)) return nullptr;
    free_.pop_back();
    last_newcomer_ = event.time;
    vcpus_[key_of_vcpu(event.vm, event.vcpu)] = exit.tid;
    return &slots_.emplace(exit.tid, Slot{index, QuietThread(shared, event)}).first->second;
}

void QuickExits::prepare_for(const kvmpt_record& record, const Event& event) {
    if (record.type != KVMPT_EXIT) return;
    if (!event.vm) {
        replace_mark(area_.mark(record.tid), KVMPT_IGNORED);
        return;
    }
    // Its tid may be that of a thread whose end was lost.
    auto known = slots_.find(record.tid);
    if (known != slots_.end() && load(area_.mark(record.tid)) == KVMPT_HEARD) {
        release(record.tid);
        known = slots_.end();
    }
    Slot* slot = known == slots_.end() ? assign_slot(record, event) : &known->second;
    if (!slot || slot->thread.whose().vm != event.vm || slot->thread.whose().vcpu != event.vcpu)
        return;
    u16& row = area_.thread(slot->index).rows[kvmpt_reason_slot(u32(record.value))];
    if (row) return;
    store(row, rows_.take({event.vm, event.vcpu, Reason::of(event)}, u32(record.value)));
    if (row) slot->rows.push_back(row);
    exits_without_slot_ += !row;
}

void QuickExits::take(const kvmpt_record& record, Event event) {
    prepare_for(record, event);
    if (!event.vm || record.type == KVMPT_MMIO) return;
    other_exits_ += record.type == KVMPT_EXIT && !(record.flags & KVMPT_F_COUNTED);
    event.flags = 0;
    const auto slot = slots_.find(record.tid);
    const QuietThread* thread = slot == slots_.end() ? nullptr : &slot->second.thread;
    if (thread) thread->reconcile(record.time, event);
    append_step({record.time, u32(record.value), event.cpu, record.type, record.flags}, event,
                round_.events);
    // The tracker may have forgotten the other thread by now.
    if (thread && record.type == KVMPT_EXIT && thread->was_open_when_taken(record.time) &&
        !(record.flags & KVMPT_F_COUNTED))
        append_step({0, 0, event.cpu, KVMPT_LEFT}, event, round_.events);
    if (record.type == KVMPT_THREAD_END) ended_.push_back(record.tid);
}

void QuickExits::hear(u32 tid) const { replace_mark(area_.mark(tid), KVMPT_HEARD, KVMPT_UNKNOWN); }

void QuickExits::note_end(u32 tid) {
    if (const auto slot = slots_.find(tid); slot != slots_.end()) slot->second.is_dying = true;
}

void QuickExits::collect(const Slot& slot) {
    for (const u16 row : slot.rows) rows_.collect(row, round_.clock, counts_);
}

void QuickExits::release(u32 tid) {
    const auto slot = slots_.find(tid);
    if (slot == slots_.end() || load(area_.mark(tid)) == slot->second.index) return;
    auto& [index, thread, rows, is_dying] = slot->second;
    thread.finish(round_);
    collect(slot->second);
    other_exits_ += area_.thread(index).counted;
    for (const u16 row : rows) rows_.give_back(row);
    vcpus_.erase(key_of_vcpu(thread.whose().vm, thread.whose().vcpu));
    free_.push_back(index);
    slots_.erase(slot);
}

void QuickExits::scan(u64 now) {
    const perfdata::Clock& clock = round_.clock;
    round_.ticks = clock.to_tsc(now);
    round_.show_after = clock.to_tsc(clock.zero + counting_.show_after);
    for (auto& [tid, slot] : slots_) {
        if (slot.is_dying)
            slot.thread.finish(round_);
        else
            slot.thread.scan(round_);
    }
}

// A thread's earlier records may be in a ring that is read after the one with its end.
void QuickExits::pass_on() {
    for (const u32 tid : std::exchange(ended_, {})) release(tid);
    round_.listener.on_open_exits(round_.open_exits);
    round_.listener.on_events(round_.events);
    round_.open_exits.clear();
    round_.events.clear();
}

// A boot has many reasons that never come again.
void QuickExits::retire_idle_rows(Slot& slot) {
    std::erase_if(slot.rows, [&](u16 row) {
        if (!rows_.is_idle(row)) return false;
        store(area_.thread(slot.index).rows[kvmpt_reason_slot(u32(area_.row(row).reason))], 0);
        retired_rows_.push_back(row);
        return true;
    });
}

Rows QuickExits::take_counts() {
    // A probe runs with preemption off, and so is long done with these.
    for (const u16 row : std::exchange(retired_rows_, {})) {
        rows_.collect(row, round_.clock, counts_);
        rows_.give_back(row);
    }
    for (auto& [tid, slot] : slots_) {
        collect(slot);
        if (rows_.are_scarce()) retire_idle_rows(slot);
        // The record of its end may have been lost.
        if (load(area_.mark(tid)) != slot.index) ended_.push_back(tid);
    }
    return std::exchange(counts_, {});
}

void QuickExits::flush_open_exits(u64 now) {
    round_.ticks = round_.clock.to_tsc(now);
    for (auto& [tid, slot] : slots_) slot.thread.flush_open_exit(round_);
    other_exits_ += std::ranges::count(round_.events, Kind::exit, &Event::kind);
    pass_on();
}

u64 QuickExits::exits() const {
    u64 sum = other_exits_;
    for (const auto& [tid, slot] : slots_) sum += load(area_.thread(slot.index).counted);
    return sum;
}

}  // namespace kvmpt
