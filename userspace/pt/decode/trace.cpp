// SPDX-License-Identifier: GPL-2.0
// Indexes the trace in a file, and finds a time in it.
#include "pt/decode/trace.h"

#include <algorithm>

#include "base/text.h"
#include "perfdata/features.h"

namespace kvmpt {
using namespace perfdata;
namespace {

constexpr u64 search_step = 20 * kib;
// Hardware emits a PSB far more often than this.
constexpr u64 longest_piece = 64 * mib;

// From "GenuineIntel,6,85,4". libipt works around the errata of the model.
pt_cpu model_in(const std::string& cpu_id) {
    const auto fields = split(cpu_id, ",");
    if (fields.size() < 4 || fields[0] != "GenuineIntel") return {};
    const auto number = [&](size_t i) { return to_number(fields[i]).value_or(0); };
    return {pcv_intel, u16(number(1)), u8(number(2)), u8(number(3))};
}

}  // namespace

u64 Trace::Cpu::gap_after(u64 position) const {
    const auto gap = std::ranges::upper_bound(gaps, position);
    return gap == gaps.end() ? size() : *gap;
}

const Trace::Chunk* Trace::Cpu::chunk_at(u64 position) const {
    return &std::ranges::upper_bound(chunks, position, {}, &Chunk::position)[-1];
}

void Trace::Cpu::truncate(u64 size) {
    while (!chunks.empty() && chunks.back().position >= size) chunks.pop_back();
    if (!chunks.empty())
        chunks.back().size = std::min(chunks.back().size, size - chunks.back().position);
    while (!gaps.empty() && gaps.back() > size) gaps.pop_back();
}

void Trace::index(const Record& record, const Reader& reader) {
    if (record.type == record_auxtrace)
        add(Parser(record.body).get<AuxtraceRecord>(), reader.position());
    if (record.type != record_auxtrace_info) return;
    info_ = parse_pt_info(record.body);
    if (info_.type != auxtrace_intel_pt || !info_.clock.mult)
        throw Error("its trace is not Intel PT with a clock");
    was_recorded_ = true;
    for (const Attribute& attribute : reader.attributes())
        if (attribute.attr.type == info_.pmu_type) event_config_ = attribute.attr.config;
    if (reader.features().contains(feature_cpuid))
        model_ = model_in(decode_text(reader.features().at(feature_cpuid)));
}

// Drops what a snapshot repeats of the ones before it. Returns whether it continues them.
bool Trace::cut_overlap(Cpu& cpu, Chunk& next) {
    const auto first = sync_from({{{0, next.size, next.file_position, next.reference}}}, 0);
    const u64 unusable = first ? first->position : next.size;
    next.file_position += unusable;
    next.size -= unusable;
    const auto same = first ? search(cpu, first->tsc) : std::nullopt;
    if (same && same->tsc >= first->tsc) cpu.truncate(same->position);
    return same && same->tsc == first->tsc;
}

void Trace::add(const AuxtraceRecord& record, u64 file_position) {
    if (record.cpu >= max_cpus) return;  // a per-thread buffer
    Cpu& cpu = cpus_[record.cpu];
    Chunk chunk{0, record.size, file_position, record.reference};
    const u64 advance = record.offset - std::exchange(cpu.last_offset, record.offset);
    bool continues = !cpu.chunks.empty() && advance <= cpu.chunks.back().size;
    if (info_.snapshot)
        continues = cut_overlap(cpu, chunk);
    else if (continues)
        cpu.truncate(cpu.chunks.back().position + advance);  // drops the padding
    chunk.position = cpu.size();
    if (!continues) cpu.gaps.push_back(chunk.position);
    if (chunk.size) cpu.chunks.push_back(chunk);
}

pt_config Trace::config(Bytes packets) const {
    pt_config config = config_for(packets);
    config.cpu = model_;
    if (model_.vendor) pt_cpu_errata(&config.errata, &model_);
    config.cpuid_0x15_eax = info_.tsc_ratio_denominator;
    config.cpuid_0x15_ebx = info_.tsc_ratio_numerator;
    config.mtc_freq = event_config_ >> pt_mtc_period_shift & 15;
    config.nom_freq = info_.max_nonturbo_ratio;
    return config;
}

u64 Trace::resolution() const {
    // Without MTC, the only times are those of the PSBs and of each resume.
    constexpr u64 about_a_psb_period = 100 * microsecond, fewest_cycles = 16;
    const auto duration = [&](u64 ticks) {
        return std::max<u64>(clock().to_time(ticks) - clock().zero, 1);
    };
    if (event_config_ & pt_cyc)
        return duration(std::max<u64>(
            fewest_cycles, (1ULL << (event_config_ >> pt_cyc_threshold_shift & 15)) / 2));
    if (!(event_config_ & pt_mtc) || !info_.tsc_ratio_denominator) return about_a_psb_period;
    return duration((info_.tsc_ratio_numerator << (event_config_ >> pt_mtc_period_shift & 15)) /
                    info_.tsc_ratio_denominator);
}

void Trace::read(const Cpu& cpu, u64 begin, u64 end, std::vector<u8>& into) const {
    into.resize(end - begin);
    for (u64 at = begin; at < end;) {
        const Chunk& chunk = *cpu.chunk_at(at);
        const u64 size = std::min(end, chunk.position + chunk.size) - at;
        if (read_at(file_.get(), std::span(into).subspan(at - begin, size),
                    chunk.file_position + at - chunk.position) < size)
            throw Error("the recording's trace is cut off");
        at += size;
    }
}

std::optional<SyncPoint> Trace::sync_from(const Cpu& cpu, u64 position) const {
    std::vector<u8> bytes;
    while (position < cpu.size()) {
        const u64 gap = cpu.gap_after(position), end = std::min(gap, position + search_step);
        read(cpu, position, end, bytes);
        if (const auto sync = find_sync_point(bytes, 0, cpu.chunk_at(position)->reference))
            return SyncPoint{position + sync->position, sync->tsc};
        position = end == gap ? gap : end - longest_psb_header;
    }
    return {};
}

std::optional<SyncPoint> Trace::search(const Cpu& cpu, u64 tsc) const {
    std::optional<SyncPoint> best = sync_from(cpu, 0);
    if (!best) return {};
    // The answer is `best`, or lies between it and `high`.
    for (u64 high = cpu.size(); high > best->position + psb_size;) {
        const u64 low = best->position + psb_size,
                  middle = high - low > search_step ? (low + high) / 2 : low;
        if (const auto sync = sync_from(cpu, middle); sync && sync->tsc <= tsc)
            best = sync;
        else
            high = middle;
    }
    return best;
}

std::optional<SyncPoint> Trace::seek(u32 cpu, u64 tsc) const {
    return cpus_.contains(cpu) ? search(cpus_.at(cpu), tsc) : std::nullopt;
}

void Trace::read_piece(u32 number, SyncPoint start, Piece& into) const {
    const Cpu& cpu = cpus_.at(number);
    const u64 limit = std::min(cpu.gap_after(start.position), start.position + longest_piece);
    into.start = start;
    into.next = sync_from(cpu, std::min(limit, start.position + psb_size));
    into.gap_follows = !into.next || into.next->position >= limit;
    read(cpu, start.position, into.gap_follows ? limit : into.next->position, into.bytes);
}

}  // namespace kvmpt
