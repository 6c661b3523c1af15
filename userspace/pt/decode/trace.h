// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <map>
#include <vector>

#include "base/files.h"
#include "perfdata/reader.h"
#include "pt/packets.h"

namespace kvmpt {

// Finds each CPU's trace in a perf.data. A position counts the bytes of one CPU's trace.
class Trace {
public:
    // Packets from one PSB up to the next, or up to a gap. Each gets a new libipt decoder: where
    // tracing resumes with a PSB, one that went on would take the pause for a few slow cycles.
    struct Piece {
        std::vector<u8> bytes;
        SyncPoint start;
        std::optional<SyncPoint> next;  // empty at the end of the trace
        bool gap_follows = false;
    };

    explicit Trace(Fd file) : file_(std::move(file)) {}
    // Takes every record in file order.
    void index(const perfdata::Record& record, const perfdata::Reader& reader);

    // These may be called from several threads.
    // Also if all of the trace was lost.
    [[nodiscard]] bool was_recorded() const { return was_recorded_; }
    [[nodiscard]] const perfdata::Clock& clock() const { return info_.clock; }
    [[nodiscard]] pt_config config(Bytes packets) const;
    // The shortest time that the timing packets can tell.
    [[nodiscard]] u64 resolution() const;
    // The last PSB at or before `tsc`, or else the first.
    [[nodiscard]] std::optional<SyncPoint> seek(u32 cpu, u64 tsc) const;
    [[nodiscard]] std::optional<SyncPoint> sync_after(u32 cpu, u64 position) const {
        return sync_from(cpus_.at(cpu), position);
    }
    void read_piece(u32 cpu, SyncPoint start, Piece& into) const;

private:
    struct Chunk {
        u64 position, size, file_position, reference;
    };
    struct Cpu {
        std::vector<Chunk> chunks;
        std::vector<u64> gaps;  // the positions that do not continue what is before them
        u64 last_offset = 0;

        [[nodiscard]] u64 size() const {
            return chunks.empty() ? 0 : chunks.back().position + chunks.back().size;
        }
        [[nodiscard]] u64 gap_after(u64 position) const;
        [[nodiscard]] const Chunk* chunk_at(u64 position) const;
        void truncate(u64 size);
    };

    void add(const perfdata::AuxtraceRecord& record, u64 file_position);
    bool cut_overlap(Cpu& cpu, Chunk& next);
    void read(const Cpu& cpu, u64 begin, u64 end, std::vector<u8>& into) const;
    [[nodiscard]] std::optional<SyncPoint> sync_from(const Cpu& cpu, u64 position) const;
    [[nodiscard]] std::optional<SyncPoint> search(const Cpu& cpu, u64 tsc) const;

    Fd file_;
    bool was_recorded_ = false;
    perfdata::PtInfo info_;
    u64 event_config_ = 0;
    pt_cpu model_{};
    std::map<u32, Cpu> cpus_;
};

}  // namespace kvmpt
