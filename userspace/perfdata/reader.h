// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <zstd.h>

#include <unordered_map>

#include "perfdata/input.h"
#include "perfdata/records.h"

namespace kvmpt::perfdata {

// A part of a file that could not be read.
struct Damage {
    std::string text;  // worded to follow the file's name
    bool lacks_records = true;
};

// Streams the records of a perf.data file or pipe, in file order and bounded memory.
// It throws an Error, worded to follow the file's name, at anything it cannot read.
class Reader {
public:
    explicit Reader(Fd in);

    // The record stays valid until the next call. In a stream, attributes and features arrive as
    // records; they are taken in here, and counted by header_changes().
    bool next(Record& record);
    // Call it if next() threw this, or its record made no sense. Reading goes on at the next
    // checkpoint, or else ends.
    void skip_damage(const Corruption& corruption);
    [[nodiscard]] const std::vector<Damage>& damage() const { return damage_; }

    // After an AUXTRACE record, its trace begins here, and read_trace() gives it part by part.
    [[nodiscard]] u64 position() const { return input_.position(); }
    Bytes read_trace();

    [[nodiscard]] const std::vector<Attribute>& attributes() const { return attributes_; }
    // Of a kernel record.
    [[nodiscard]] size_t attribute_index(const Record& record) const;
    [[nodiscard]] Origin origin_of(const Record& record) const {
        return parse_origin(attributes_[attribute_index(record)].attr, record.body);
    }
    [[nodiscard]] const Features& features() const { return features_; }
    [[nodiscard]] u64 header_changes() const { return header_changes_; }

private:
    std::vector<u8> read_section(const Section& section);
    void read_file_header();
    void read_features(const FileHeader& header);
    void read_features_of_first_checkpoint(const FileHeader& header);
    bool find_later_checkpoint();
    bool seek_checkpoint_after(u64 position);
    void add_attribute(Bytes attr, Bytes ids);
    bool next_unpacked(Record& record);
    bool next_stored(Record& record);
    bool absorb(const Record& record);

    Input input_;
    bool is_stream_ = false;
    u64 data_end_ = forever, trace_left_ = 0, header_changes_ = 0;
    u64 file_size_ = forever, record_start_ = 0;
    std::vector<u8> checkpoint_;  // the body of each one's record; empty in others' files
    bool was_finished_ = true, has_ended_ = false;
    std::vector<Damage> damage_;
    std::vector<Attribute> attributes_;
    std::unordered_map<u64, u32> attribute_by_id_;
    Features features_;

    Owned<ZSTD_DCtx, ZSTD_freeDCtx> zstd_;
    ZSTD_inBuffer packed_{};
    bool zstd_has_more_ = false;
    std::vector<u8> unpacked_;
    size_t unpacked_start_ = 0, unpacked_end_ = 0;
};

}  // namespace kvmpt::perfdata
