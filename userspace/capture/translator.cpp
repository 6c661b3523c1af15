// SPDX-License-Identifier: GPL-2.0
#include "capture/translator.h"

#include <asm/vmx.h>

namespace kvmpt {
namespace {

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

Translator::Translator(Listener& listener, Losses& losses, Identify identify,
                       std::optional<perfdata::Clock> clock)
    : listener_(listener),
      losses_(losses),
      identify_(std::move(identify)),
      clock_(clock.value_or(perfdata::Clock{})) {}

Translator::Cpu& Translator::account(const Batch& batch, Losses& losses) {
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

void Translator::discard(const Batch& batch) {
    Losses ignored;
    account(batch, ignored).new_drops = false;
}

void Translator::keep_detail(Cpu& cpu, const kvmpt_detail& detail) {
    cpu.has_detail = true;
    if (detail.type == KVMPT_GUEST_REGISTERS) {
        cpu.state = {.rip = detail.registers.rip,
                     .cr3 = detail.registers.cr3,
                     .qualification = detail.registers.qualification,
                     .cpl = u8(detail.cpl)};
    } else if (detail.type == KVMPT_GUEST_FAULT && cpu.state) {
        cpu.state->has_fault = true;
        cpu.state->gpa = detail.fault.gpa, cpu.state->gva = detail.fault.gva;
    } else if (detail.type == KVMPT_GUEST_CLOCK) {
        cpu.clock = {0, detail.clock.offset, detail.clock.ratio};
    }
}

void Translator::use_details(Cpu& cpu, const Event& event, u64 tsc) {
    cpu.has_detail = false;
    if (auto clock = std::exchange(cpu.clock, {}))
        listener_.on_guest_clock(event.cpu, {tsc, clock->offset, clock->ratio});
    auto state = std::exchange(cpu.state, {});
    if (!state || !event.vm) return;
    state->exit = event;
    if (const auto held = faults_.extract(event.tid)) listener_.on_guest_state(held.mapped().state);
    if (!state->has_fault) return listener_.on_guest_state(*state);
    state->access = access_of(*state);
    state->is_mmio = state->access == Access::unknown;
    faults_[event.tid] = {*state};
}

void Translator::on_mmio(const Event& event) {
    const auto held = faults_.find(event.tid);
    if (held == faults_.end() || held->second.state.exit.time > event.time) return;
    GuestState& state = held->second.state;
    state.is_mmio = true;
    if (state.access == Access::unknown) state.access = event.value ? Access::write : Access::read;
}

void Translator::report_gap(u64 time, u32 cpu) {
    const Event gap{.time = time, .cpu = u16(cpu), .kind = Kind::gap};
    if (time) listener_.on_events({&gap, 1});
}

void Translator::translate(const Batch& batch, bool selected) {
    Losses ignored;
    Cpu& cpu = account(batch, selected ? losses_ : ignored);
    const perfdata::Clock clock = clock_;
    const size_t count = batch.size();
    if (events_.size() < count) events_.resize(count);
    Event* event = events_.data();
    u32 pid = 0, token = 0, vm = 0;  // the last VM looked up
    u64 time = cpu.last_time, exits = 0;
    for (size_t i = 0; i < count; ++i) {
        const auto record = batch.at<kvmpt_record>(i);
        if (record.type >= KVMPT_GUEST_REGISTERS) [[unlikely]] {
            keep_detail(cpu, batch.at<kvmpt_detail>(i));
            continue;
        }
        if (record.pid != pid || (record.vm && record.vm != token)) [[unlikely]]
            vm = identify_(pid = record.pid, token = record.vm);
        const u64 before = std::exchange(time, clock.to_time(record.time));
        *event = {time,        record.value,   record.pid,        record.tid,  vm,
                  record.vcpu, u16(batch.cpu), Kind(record.type), record.flags};
        const bool is_known = record.type != 0 && record.type < KVMPT_MMIO;
        if (!selected || !vm || !is_known || cpu.has_detail || (record.flags & KVMPT_F_AFTER_GAP))
            [[unlikely]] {
            if (!selected && record.type != KVMPT_WAKE) event->vm = 0;
            if (record.flags & KVMPT_F_AFTER_GAP) {
                listener_.on_events({events_.data(), event});
                events_[0] = *event, event = events_.data();
                report_gap(before, batch.cpu), report_gap(time - 1, batch.cpu);
            }
            if (record.type == KVMPT_MMIO) on_mmio(*event);
            use_details(cpu, *event, record.time);
            if (!event->vm || !is_known) continue;
        }
        exits += record.type == KVMPT_EXIT;
        ++event;
    }
    exits_ += exits;
    latest_ = std::max(latest_, cpu.last_time = time);
    listener_.on_events({events_.data(), event});
}

void Translator::end_dump() {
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
