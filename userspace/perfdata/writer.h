// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <zstd.h>

#include "perfdata/output.h"
#include "perfdata/records.h"

namespace kvmpt::perfdata {

// Writes a perf.data file or stream. A file is valid as of its last checkpoint at every moment.
// A failed write does not throw: error() reports it, and later output is discarded.
class Writer {
public:
    struct Options {
        bool pipe = false, compress = false;
    };

    Writer(std::unique_ptr<Output> out, Options options, const std::vector<Attribute>& attributes,
           Features features);

    // Adds a record that has its header in it.
    template <typename Whole>
    void add(const Whole& record) {
        memcpy(reserve(sizeof(record)), &record, sizeof(record));
    }
    // For building many in place: room() has `size` bytes, and fill() says how far they were used.
    u8* room(size_t size) {
        if (used_ + size > buffer_.size()) flush();
        return &buffer_[used_];
    }
    void fill(const u8* end) { used_ = end - buffer_.data(); }
    void add(u32 type, u16 misc, Bytes body, Bytes tail = {});
    // The trace may be in two parts, as in a ring that has wrapped.
    void add_trace(AuxtraceRecord record, Bytes first, Bytes rest = {});

    void checkpoint();
    // After an error, drops what came after the last checkpoint, and tries to go on.
    void roll_back();
    // Ends a file with an ordinary feature table, which includes `more`.
    void finish(const Features& more);

    [[nodiscard]] int error() const { return error_; }
    [[nodiscard]] u64 size() const { return position_ + (zstd_ ? 0 : used_); }

private:
    u8* reserve(size_t size) {
        u8* const start = room(size);
        used_ += size;
        return start;
    }
    void flush();
    void compress(Bytes records);
    void write(Bytes bytes);
    void write_record(u32 type, Bytes body);
    void start_file(const std::vector<Attribute>& attributes);
    void start_pipe(const std::vector<Attribute>& attributes);
    void close_checkpoint();
    void commit(u64 data_end, const std::map<u32, Section>& table);

    std::unique_ptr<Output> out_;
    bool pipe_;
    Features features_;
    std::map<u32, Section> early_features_;
    FileHeader header_;
    std::vector<Section> trace_index_;

    std::vector<u8> buffer_, packed_;
    size_t used_ = 0;
    Owned<ZSTD_CCtx, ZSTD_freeCCtx> zstd_;
    u64 position_ = 0, safe_position_ = 0, checkpoint_at_ = 0;
    int error_ = 0;
};

}  // namespace kvmpt::perfdata
