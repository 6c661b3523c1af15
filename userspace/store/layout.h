// SPDX-License-Identifier: GPL-2.0
// How exits are laid out in a perf.data. docs/perf.md describes it for other readers.
#pragma once

#include "model/event.h"
#include "perfdata/features.h"

namespace kvmpt {

// The events of a file. A tracepoint's number here is also its id.
enum class Stream : u16 { pt = 1, sideband, entry, exit, guest_state, fault, guest_rip };

// Stock perf labels a sample by its event id, so each vCPU takes a slot. Slot 0 has no label.
constexpr u32 file_slots = 8192, pipe_slots = 4096;
constexpr u64 event_id(Stream stream, u32 slot = 0) { return u64(stream) << 16 | slot; }

struct SampleHead {
    perf_event_header header;
    u64 id;
};

struct SampleOrigin {
    u32 pid, tid;
    u64 time;
};

// The size of the raw data, and the fields that all tracepoints begin with.
struct RawHead {
    u32 size;
    Stream type;
    u16 flags;
    u32 tid;
};

struct EntrySample {
    SampleHead head;
    SampleOrigin origin;
    u64 cpu;
    RawHead raw;
    u16 vcpu, vm;
};

struct ExitSample {
    SampleHead head;
    SampleOrigin origin;
    u64 cpu;
    RawHead raw;
    u16 vcpu, vm;
    u32 reason;
    u16 reason_flags;
    u8 isa, nested;
};

struct GuestStateSample {
    SampleHead head;
    SampleOrigin origin;
    u64 cpu;
    RawHead raw;
    u16 vcpu, vm;
    u64 rip, cr3, qualification, gpa;
    u32 reason;
    u8 isa, cpl;
    u8 fault;  // 0 for none, 1 for memory, 2 for MMIO
    Access access;
};

struct FaultSample {
    SampleHead head;
    u64 ip;
    SampleOrigin origin;
    u64 address, cpu, data_source, physical_address;
};

// perf script names a tracepoint's IP only if all tracepoints have one, so the RIP has its own
// event.
struct RipSample {
    SampleHead head;
    u64 ip;
    SampleOrigin origin;
    u64 cpu;
};

struct SwitchRecord {
    perf_event_header header;
    u64 other;
    perfdata::Origin origin;
};

// Starts the body of each of our records of the type that stock perf skips.
struct PrivateHead {
    enum Content : u32 { marks = 1, note, attachment };
    static constexpr u32 signature = 0x5450564b;  // "KVPT"

    u32 magic = signature;
    Content content{};
};

// An Event that stock perf has no use for. `subject` is the tid, or for a gap the CPU.
struct Mark {
    static constexpr u64 max_value = (1ULL << 38) - 1;

    u64 time;
    u64 packed;  // from bit 0: 22 bits of subject, 4 of kind and 38 of value

    static Mark of(u64 time, u32 subject, Kind kind, u64 value) {
        return {time, (value << 4 | u64(kind)) << 22 | subject};
    }
    [[nodiscard]] u32 subject() const { return packed & ((1 << 22) - 1); }
    [[nodiscard]] Kind kind() const { return Kind(packed >> 22 & 15); }
    // The largest stands for all that did not fit, such as a halt of five minutes.
    [[nodiscard]] u64 value() const { return packed >> 26 == max_value ? forever : packed >> 26; }
};

// Our record's content and the rest of its body, if `record` is one of ours.
std::optional<std::pair<u32, Bytes>> private_content(const perfdata::Record& record);

// From a SWITCH or SWITCH_CPU_WIDE record.
Event switch_event(const perfdata::Record& record, const perfdata::Origin& origin);
// From an EXIT record.
Event thread_end_event(const perfdata::Record& record);
// For a LOST record.
Event gap_event(const perfdata::Origin& origin);

perfdata::Attribute describe(Stream stream, u32 slots);
std::vector<perfdata::TracepointFormat> tracepoint_formats(u8 isa, bool guest_state);

}  // namespace kvmpt
