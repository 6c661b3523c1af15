// SPDX-License-Identifier: GPL-2.0
// Builds and parses single records.
#pragma once

#include "base/binary.h"
#include "perfdata/format.h"

namespace kvmpt::perfdata {

struct Record {
    u32 type = 0;
    u16 misc = 0;
    Bytes body;  // after the header
};

// What ends every kernel record that we ask for or write.
constexpr u64 origin_fields =
    PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU;
struct Origin {
    u32 pid = 0, tid = 0;
    u64 time = 0;
    u32 cpu = 0, reserved = 0;
    u64 id = 0;
};

struct Sample {
    Origin origin;
    u64 ip = 0, address = 0, physical_address = 0;
    Bytes raw, aux;
};

// An executable mapping: MMAP or MMAP2.
struct CodeMapping {
    u32 pid = 0, tid = 0;
    u64 start = 0, size = 0, offset = 0;
    std::string path, build_id;
    u64 inode = 0;  // where there is no build id
    bool is_writable_or_shared = false;

    [[nodiscard]] bool holds(u64 address) const { return address - start < size; }
    [[nodiscard]] u64 offset_of(u64 address) const { return address - start + offset; }
};

struct Comm {
    u32 pid = 0, tid = 0;
    std::string name;
};

// FORK and EXIT.
struct Lineage {
    u32 pid = 0, parent_pid = 0, tid = 0, parent_tid = 0;
    u64 time = 0;
};

struct TextPoke {
    u64 address = 0;
    Bytes bytes;
};

struct KernelSymbol {
    u64 address = 0;
    u32 size = 0;
    bool removed = false;
    std::string name;
};

// The body of AUX.
struct AuxUpdate {
    u64 offset = 0, size = 0, flags = 0;
};

struct BuildId {
    int pid = -1;
    u16 cpumode = 0;
    std::string id, path;
};

Sample parse_sample(const perf_event_attr& attr, Bytes body);
// The sample_id at the end of any other kernel record.
Origin parse_origin(const perf_event_attr& attr, Bytes body);
CodeMapping parse_mapping(const Record& record);
Comm parse_comm(Bytes body);
// How many records a LOST record stands for.
u64 parse_lost(Bytes body);
TextPoke parse_text_poke(Bytes body);
KernelSymbol parse_kernel_symbol(Bytes body);
// Older versions of perf write fewer values; the rest read as 0.
PtInfo parse_pt_info(Bytes body);

// A kernel record without its Origin.
struct Draft {
    u32 type = 0;
    u16 misc = 0;
    std::vector<u8> body;
};

Draft draft(const Record& record);
Draft draft(const CodeMapping& mapping, u16 cpumode);
Draft draft(const Comm& comm);
Draft draft(const TextPoke& poke);
// As out-of-line text, the one kind whose code perf takes from text pokes.
Draft draft(const KernelSymbol& symbol);
Draft draft(const BuildId& id);

}  // namespace kvmpt::perfdata
