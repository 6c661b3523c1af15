// SPDX-License-Identifier: GPL-2.0
// Turns the module's records into events, and counts what it dropped.
#include "sources/exits/record_translator.h"

#include <asm/vmx.h>

#include "model/reasons.h"

namespace kvmpt {
namespace {

// An Event takes a record's numbers as they are, so the model's numbers must be the protocol's.
static_assert(u8(Kind::entry) == KVMPT_ENTRY && u8(Kind::exit) == KVMPT_EXIT);
static_assert(u8(Kind::to_vmm) == KVMPT_TO_VMM && u8(Kind::from_vmm) == KVMPT_FROM_VMM);
static_assert(u8(Kind::halt_sleep) == KVMPT_HALT_SLEEP && u8(Kind::halt_end) == KVMPT_HALT_END);
static_assert(u8(Kind::page_wait) == KVMPT_PAGE_WAIT && u8(Kind::page_ready) == KVMPT_PAGE_READY);
static_assert(u8(Kind::page_missing) == KVMPT_PAGE_MISSING);
static_assert(u8(Kind::wake) == KVMPT_WAKE && flag_nested == KVMPT_F_NESTED);
static_assert(flag_vmx == KVMPT_F_VMX && flag_svm == KVMPT_F_SVM);
static_assert(isa_vmx == KVMPT_ISA_VMX && isa_svm == KVMPT_ISA_SVM);
static_assert(unknown_reason == KVMPT_REASON_UNKNOWN);

// Not MMIO, which only adds to a fault.
bool is_event(u8 type) {
    switch (type) {
        case KVMPT_ENTRY:
        case KVMPT_EXIT:
        case KVMPT_TO_VMM:
        case KVMPT_FROM_VMM:
        case KVMPT_HALT_SLEEP:
        case KVMPT_WAKE:
        case KVMPT_HALT_END:
        case KVMPT_PAGE_WAIT:
        case KVMPT_PAGE_MISSING:
        case KVMPT_PAGE_READY: return true;
        default: return false;
    }
}

Access access_of(const GuestState& state) {
    const Reason reason = Reason::of(state.exit);
    if (reason.isa == KVMPT_ISA_VMX && reason.code == EXIT_REASON_EPT_MISCONFIG)
        return Access::unknown;
    // An EPT violation's qualification, or a nested page fault's error code.
    const u64 write = 1 << 1, fetch = reason.isa == KVMPT_ISA_VMX ? 1 << 2 : 1 << 4;
    return state.qualification & write   ? Access::write
           : state.qualification & fetch ? Access::execute
                                         : Access::read;
}

}  // namespace

RecordTranslator::RecordTranslator(EventListener& listener, Losses& losses, Identify identify,
                                   std::optional<perfdata::Clock> clock)
    : listener_(listener),
      losses_(losses),
      identify_(std::move(identify)),
      clock_(clock.value_or(perfdata::Clock{})) {}

RecordTranslator::Cpu& RecordTranslator::account(const Batch& batch, Losses& losses) {
    Cpu& cpu = cpus_[batch.cpu];
    if (batch.sequence != cpu.sequence)
        throw Error("the module's records for CPU {} skip from {} to {}", batch.cpu, cpu.sequence,
                    batch.sequence);
    cpu.sequence += batch.size();
    // The module counts an exit before it counts the record, so the total can lag.
    const u64 others =
        std::max(cpu.dropped, batch.dropped - std::min(batch.dropped, batch.dropped_exits));
    cpu.new_drops |= others != cpu.dropped || batch.dropped_exits != cpu.dropped_exits;
    losses[Loss::records] += others - std::exchange(cpu.dropped, others);
    losses[Loss::exits] +=
        batch.dropped_exits - std::exchange(cpu.dropped_exits, batch.dropped_exits);
    return cpu;
}

void RecordTranslator::discard(const Batch& batch) {
    Losses ignored;
    account(batch, ignored).new_drops = false;
}

void RecordTranslator::keep_detail(Cpu& cpu, const kvmpt_detail& detail) {
    cpu.has_detail = true;
    if (detail.type == KVMPT_GUEST_REGISTERS) {
        cpu.state = {.rip = detail.registers.rip,
                     .cr3 = detail.registers.cr3,
                     .qualification = detail.registers.qualification,
                     .cpl = u8(detail.cpl)};
    } else if (detail.type == KVMPT_GUEST_FAULT && cpu.state) {
        cpu.state->has_fault = true;
        cpu.state->gpa = detail.fault.gpa;
        cpu.state->gva = detail.fault.gva;
    } else if (detail.type == KVMPT_GUEST_CLOCK) {
        cpu.clock = {0, detail.clock.offset, detail.clock.ratio};
    }
}

void RecordTranslator::use_details(Cpu& cpu, const Event& event, u64 tsc) {
    cpu.has_detail = false;
    if (auto clock = std::exchange(cpu.clock, {}))
        listener_.on_guest_clock(event.cpu, {tsc, clock->offset, clock->ratio});
    auto state = std::exchange(cpu.state, {});
    if (!state || !event.vm || event.kind != Kind::exit) return;
    state->exit = event;
    if (const auto held = faults_.extract(event.tid)) listener_.on_guest_state(held.mapped().state);
    if (!state->has_fault) return listener_.on_guest_state(*state);
    state->access = access_of(*state);
    state->is_mmio = state->access == Access::unknown;
    faults_[event.tid] = {*state};
}

void RecordTranslator::on_mmio(const Event& event) {
    const auto held = faults_.find(event.tid);
    if (held == faults_.end() || held->second.state.exit.time > event.time) return;
    GuestState& state = held->second.state;
    state.is_mmio = true;
    if (state.access == Access::unknown) state.access = event.value ? Access::write : Access::read;
}

void RecordTranslator::report_gap(u64 time, u32 cpu) {
    const Event gap{.time = time, .kind = Kind::gap, .cpu = u16(cpu)};
    if (time) listener_.on_events({&gap, 1});
}

void RecordTranslator::translate(const Batch& batch, bool selected) {
    Losses ignored;
    Cpu& cpu = account(batch, selected ? losses_ : ignored);
    const size_t count = batch.size();
    Origin known{.cpu = u16(batch.cpu)};
    for (size_t i = 0; i < count; ++i) {
        const auto record = batch.at<kvmpt_record>(i);
        if (record.type >= KVMPT_GUEST_REGISTERS) {
            keep_detail(cpu, batch.at<kvmpt_detail>(i));
            continue;
        }
        if (record.pid != known.pid || (record.vm && record.vm != known.token)) {
            known.pid = record.pid;
            known.token = record.vm;
            known.vm = identify_(record.pid, record.vm);
        }
        if (record.type == KVMPT_EXIT && std::exchange(known.exiting_tid, record.tid) != record.tid)
            pids_of_vcpu_threads_[record.tid] = record.pid;
        const u32 vm = selected || record.type == KVMPT_WAKE ? known.vm : 0;
        const Event event{.time = clock_.to_time(record.time),
                          .value = take_step_ ? u32(record.value) : record.value,
                          .pid = record.pid,
                          .tid = record.tid,
                          .vm = vm,
                          .vcpu = record.vcpu,
                          .kind = Kind(record.type),
                          .flags = record.flags,
                          .cpu = take_step_ ? u16(record.value >> 32) : known.cpu};
        if (record.flags & KVMPT_F_AFTER_GAP) {
            pass_on();
            report_gap(cpu.last_time, batch.cpu);
            report_gap(event.time - 1, batch.cpu);
        }
        cpu.last_time = std::max(cpu.last_time, event.time);
        if (record.type == KVMPT_MMIO) on_mmio(event);
        if (cpu.has_detail) use_details(cpu, event, record.time);
        if (take_step_) take_step_(record, event);
        if (take_step_ || !vm || !is_event(record.type)) continue;
        exits_ += record.type == KVMPT_EXIT;
        events_.push_back(event);
        if (record.type != KVMPT_EXIT) continue;
        i += offer_repeats(event, record.vm, batch.slots.subspan((i + 1) * sizeof(record)));
        cpu.last_time = clock_.to_time(batch.at<kvmpt_record>(i).time);
    }
    pass_on();
}

void RecordTranslator::pass_on() {
    listener_.on_events(events_);
    events_.clear();
}

// Returns how many the listener took.
size_t RecordTranslator::offer_repeats(const Event& exit, u32 token, Bytes records) {
    pass_on();
    Repeats repeats{exit, token, clock_, records};
    listener_.take_repeats(repeats);
    exits_ += repeats.exits_taken;
    return (records.size() - repeats.records.size()) / sizeof(kvmpt_record);
}

void RecordTranslator::end_dump() {
    for (auto& [number, cpu] : cpus_)
        if (std::exchange(cpu.new_drops, false)) report_gap(cpu.last_time, number);
    for (auto held = faults_.begin(); held != faults_.end();) {
        if (!std::exchange(held->second.is_old, true)) {
            ++held;
            continue;
        }
        listener_.on_guest_state(held->second.state);
        held = faults_.erase(held);
    }
}

}  // namespace kvmpt
