// SPDX-License-Identifier: GPL-2.0
#include "perfdata/records.h"

#include <sys/mman.h>

#include <bit>

#include "base/text.h"

namespace kvmpt::perfdata {
namespace {

constexpr size_t build_id_size = 20;
constexpr u16 build_id_has_size = 1 << 15;

void skip_counts(Parser& in, u64 format) {
    const u64 times =
        std::popcount(format & (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING));
    const u64 per_event = 1 + std::popcount(format & (PERF_FORMAT_ID | PERF_FORMAT_LOST));
    const u64 events = format & PERF_FORMAT_GROUP ? in.get<u64>() : 1;
    in.take(times, 8);
    in.take(events, per_event * 8);
}

void skip_branches(Parser& in, u64 branch_type) {
    constexpr u64 has_counters = 1 << 19;
    const auto count = in.get<u64>();
    if (branch_type & PERF_SAMPLE_BRANCH_HW_INDEX) in.get<u64>();
    in.take(count, sizeof(perf_branch_entry) + (branch_type & has_counters ? 8 : 0));
}

void skip_registers(Parser& in, u64 mask) {
    if (in.get<u64>() != PERF_SAMPLE_REGS_ABI_NONE) in.take(std::popcount(mask), 8);
}

std::array<u8, build_id_size> padded(const std::vector<u8>& id) {
    std::array<u8, build_id_size> bytes{};
    std::copy_n(id.begin(), std::min(id.size(), bytes.size()), bytes.begin());
    return bytes;
}

}  // namespace

Sample parse_sample(const perf_event_attr& attr, Bytes body) {
    Parser in(body);
    Sample sample;
    const auto has = [&](u64 fields) { return (attr.sample_type & fields) != 0; };
    const auto word = [&](u64 field) { return has(field) ? in.get<u64>() : 0; };
    sample.origin.id = word(PERF_SAMPLE_IDENTIFIER);
    sample.ip = word(PERF_SAMPLE_IP);
    const u64 task = word(PERF_SAMPLE_TID);
    sample.origin.pid = u32(task);
    sample.origin.tid = task >> 32;
    sample.origin.time = word(PERF_SAMPLE_TIME);
    sample.address = word(PERF_SAMPLE_ADDR);
    sample.origin.id |= word(PERF_SAMPLE_ID);
    word(PERF_SAMPLE_STREAM_ID);
    sample.origin.cpu = u32(word(PERF_SAMPLE_CPU));
    word(PERF_SAMPLE_PERIOD);
    if (has(PERF_SAMPLE_READ)) skip_counts(in, attr.read_format);
    if (has(PERF_SAMPLE_CALLCHAIN)) in.take(in.get<u64>(), 8);
    if (has(PERF_SAMPLE_RAW)) sample.raw = in.take(in.get<u32>());
    if (attr.sample_type < PERF_SAMPLE_BRANCH_STACK || in.rest().empty()) return sample;

    if (has(PERF_SAMPLE_BRANCH_STACK)) skip_branches(in, attr.branch_sample_type);
    if (has(PERF_SAMPLE_REGS_USER)) skip_registers(in, attr.sample_regs_user);
    if (has(PERF_SAMPLE_STACK_USER) && !in.take(in.get<u64>()).empty()) in.get<u64>();
    word(PERF_SAMPLE_WEIGHT_TYPE);
    word(PERF_SAMPLE_DATA_SRC);
    word(PERF_SAMPLE_TRANSACTION);
    if (has(PERF_SAMPLE_REGS_INTR)) skip_registers(in, attr.sample_regs_intr);
    sample.physical_address = word(PERF_SAMPLE_PHYS_ADDR);
    word(PERF_SAMPLE_CGROUP);
    word(PERF_SAMPLE_DATA_PAGE_SIZE);
    word(PERF_SAMPLE_CODE_PAGE_SIZE);
    if (has(PERF_SAMPLE_AUX)) sample.aux = in.take(in.get<u64>());
    return sample;
}

Origin parse_origin(const perf_event_attr& attr, Bytes body) {
    constexpr u64 all = origin_fields | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID;
    const u64 fields = attr.sample_id_all ? attr.sample_type & all : 0;
    Parser in(body.last(std::min<size_t>(body.size(), 8UL * std::popcount(fields))));
    const auto word = [&](u64 field) { return fields & field ? in.get<u64>() : 0; };
    const u64 task = word(PERF_SAMPLE_TID), time = word(PERF_SAMPLE_TIME);
    const u64 id = word(PERF_SAMPLE_ID);
    word(PERF_SAMPLE_STREAM_ID);
    const u64 cpu = word(PERF_SAMPLE_CPU);
    return {u32(task), u32(task >> 32), time, u32(cpu), 0, id | word(PERF_SAMPLE_IDENTIFIER)};
}

CodeMapping parse_mapping(const Record& record) {
    Parser in(record.body);
    CodeMapping mapping{
        in.get<u32>(), in.get<u32>(), in.get<u64>(), in.get<u64>(), in.get<u64>(), "", ""};
    if (record.type == PERF_RECORD_MMAP2) {
        const Bytes identity = in.take(24);
        if (record.misc & PERF_RECORD_MISC_MMAP_BUILD_ID)
            mapping.build_id =
                to_hex(identity.subspan(4, std::min<size_t>(identity[0], build_id_size)));
        else
            mapping.inode = Parser(identity.subspan(8)).get<u64>();
        const auto [protection, flags] = in.get<std::array<u32, 2>>();
        mapping.is_writable_or_shared = (protection & PROT_WRITE) || (flags & MAP_SHARED);
    }
    mapping.path = in.text();
    return mapping;
}

Comm parse_comm(Bytes body) {
    Parser in(body);
    return {in.get<u32>(), in.get<u32>(), std::string(in.text())};
}

u64 parse_lost(Bytes body) { return Parser(body).get<std::array<u64, 2>>()[1]; }

TextPoke parse_text_poke(Bytes body) {
    Parser in(body);
    const auto address = in.get<u64>();
    const auto old_size = in.get<u16>(), new_size = in.get<u16>();
    in.take(old_size);
    return {address, in.take(new_size)};
}

KernelSymbol parse_kernel_symbol(Bytes body) {
    Parser in(body);
    return {in.get<u64>(), in.get<u32>(),
            (in.get<u32>() >> 16 & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER) != 0,
            std::string(in.text())};
}

PtInfo parse_pt_info(Bytes body) {
    std::array<u8, sizeof(PtInfo)> bytes{};
    std::copy_n(body.begin(), std::min(body.size(), bytes.size()), bytes.begin());
    return std::bit_cast<PtInfo>(bytes);
}

Draft draft(const Record& record) {
    return {record.type, record.misc, {record.body.begin(), record.body.end()}};
}

Draft draft(const CodeMapping& mapping, u16 cpumode) {
    constexpr u32 read_and_execute = PROT_READ | PROT_EXEC, map_private = MAP_PRIVATE;
    const std::vector<u8> id = from_hex(mapping.build_id);
    const bool has_id = !id.empty() && id.size() <= build_id_size;
    Builder out;
    out.put(mapping.pid, mapping.tid, mapping.start, mapping.size, mapping.offset);
    out.put(u32(has_id ? id.size() : 0), padded(id), read_and_execute, map_private);
    return {PERF_RECORD_MMAP2, u16(cpumode | (has_id ? PERF_RECORD_MISC_MMAP_BUILD_ID : 0)),
            out.text(mapping.path).align().bytes()};
}

Draft draft(const Comm& comm) {
    return {PERF_RECORD_COMM, 0, Builder().put(comm.pid, comm.tid).text(comm.name).align().bytes()};
}

Draft draft(const TextPoke& poke) {
    return {PERF_RECORD_TEXT_POKE, PERF_RECORD_MISC_KERNEL,
            Builder()
                .put(poke.address, u16(0), u16(poke.bytes.size()))
                .append(poke.bytes)
                .align()
                .bytes()};
}

Draft draft(const KernelSymbol& symbol) {
    return {PERF_RECORD_KSYMBOL, 0,
            Builder()
                .put(symbol.address, symbol.size, u16(PERF_RECORD_KSYMBOL_TYPE_OOL),
                     u16(symbol.removed ? PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER : 0))
                .text(symbol.name)
                .align()
                .bytes()};
}

Draft draft(const BuildId& id) {
    const std::vector<u8> bytes = from_hex(id.id);
    return {record_build_id, u16(id.cpumode | build_id_has_size),
            Builder()
                .put(id.pid, padded(bytes), u32(std::min(bytes.size(), build_id_size)))
                .text(id.path)
                .align()
                .bytes()};
}

}  // namespace kvmpt::perfdata
