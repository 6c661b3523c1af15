// SPDX-License-Identifier: GPL-2.0
// How exits are laid out in a perf.data. docs/perf.md describes it for other readers.
#pragma once

#include "base/files.h"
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

// All of an entry's sample, and the start of the other tracepoints'.
struct VcpuSample {
    SampleHead head;
    SampleOrigin origin;
    u64 cpu;
    u32 raw_size;
    Stream type;  // the raw data begins here, with the fields that all tracepoints have
    u16 flags;
    u32 tid;
    u16 vcpu, vm;
};

struct ExitSample {
    VcpuSample common;
    u32 reason;
    u16 reason_flags;
    u8 isa, nested;
};

enum class FaultKind : u8 { none, memory, mmio };

struct GuestStateSample {
    VcpuSample common;
    u64 rip, cr3, qualification, gpa;
    u32 reason;
    u8 isa, cpl;
    FaultKind fault;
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
    enum Content : u32 { marks = 1, note, attachment, first_part, next_part, last_part };
    static constexpr u32 signature = 0x5450564b;  // "KVPT"

    u32 magic = signature;
    Content content{};
};

// How a file holds each kind of event. A new kind does not compile until it has its line here.
enum class Storage : u8 { sample, mark, cpu_mark, switch_record, none };

constexpr Storage storage_of(Kind kind) {
    switch (kind) {
        case Kind::entry:
        case Kind::exit: return Storage::sample;
        case Kind::to_vmm:
        case Kind::from_vmm:
        case Kind::halt_sleep:
        case Kind::wake:
        case Kind::halt_end:
        case Kind::page_wait:
        case Kind::page_missing:
        case Kind::page_ready:
        case Kind::left: return Storage::mark;
        case Kind::gap: return Storage::cpu_mark;
        case Kind::switch_out:
        case Kind::switch_in: return Storage::switch_record;
        case Kind::thread_end:  // the kernel's own EXIT record says that
        case Kind::found:
        case Kind::records_end: break;
    }
    return Storage::none;
}

// An Event that stock perf has no use for.
struct Mark {
    static constexpr u32 subject_bits = 22, kind_bits = 4, value_bits = 38;
    // It stands for all that do not fit, such as a halt of five minutes.
    static constexpr u64 max_value = (1ULL << value_bits) - 1;

    u64 time;
    u64 packed;  // from bit 0: the tid or the CPU, the kind, and the value

    static Mark of(u64 time, u32 subject, Kind kind, u64 value) {
        return {time, (value << kind_bits | u64(kind)) << subject_bits | subject};
    }
    // Empty for a kind of a later release.
    [[nodiscard]] std::optional<Event> event() const {
        const u32 subject = packed & ((1 << subject_bits) - 1);
        const auto kind = Kind(packed >> subject_bits & ((1 << kind_bits) - 1));
        const u64 value = packed >> (subject_bits + kind_bits);
        if (storage_of(kind) == Storage::cpu_mark)
            return Event{.time = time, .kind = kind, .cpu = u16(subject)};
        if (storage_of(kind) != Storage::mark) return {};
        return Event{.time = time,
                     .value = value == max_value ? forever : value,
                     .tid = subject,
                     .kind = kind};
    }
};

// Our record's content and the rest of its body, if `record` is one of ours.
std::optional<std::pair<u32, Bytes>> private_content(const perfdata::Record& record);

// From a SWITCH or SWITCH_CPU_WIDE record.
Event switch_event(const perfdata::Record& record, const perfdata::Origin& origin);
// From an EXIT record.
Event thread_end_event(const perfdata::Record& record);
// For a LOST record.
Event gap_event(const perfdata::Origin& origin);

perfdata::Attribute describe(Stream stream, u32 slots = 0);
std::vector<perfdata::TracepointFormat> tracepoint_formats(u8 isa, bool guest_state);

// A stream has no directory, so it ends with the files of one, in parts.
struct Attachment {
    fs::path name;  // within the recording
    u64 offset = 0;
    Bytes bytes;

    // Throws if it is corrupt.
    static Attachment parse(Bytes body);
    void unpack_into(const fs::path& directory) const;
};

}  // namespace kvmpt
