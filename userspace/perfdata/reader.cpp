// SPDX-License-Identifier: GPL-2.0
// Reads a file's header and records, and finds its way past damage.
#include "perfdata/reader.h"

#include <algorithm>

#include "base/units.h"

namespace kvmpt::perfdata {
namespace {

constexpr u64 max_attributes = 4096, max_ids = 1 << 22;

size_t body_size(const perf_event_header& header) {
    if (header.size < sizeof(header))
        throw Corruption("it is corrupt: a record has size {}", header.size);
    return header.size - sizeof(header);
}

bool has_feature(const FileHeader& header, u32 feature) {
    return header.features[feature / 64] >> feature % 64 & 1;
}

}  // namespace

Reader::Reader(Fd in) : input_(std::move(in)) {
    if (input_.at_end()) throw Corruption("it is empty");
    Parser start(input_.take(16));
    const auto signature = start.get<u64>();
    if (signature == __builtin_bswap64(magic))
        throw Error("it is from a big-endian machine, which is not supported");
    if (signature != magic)
        throw Corruption("it is not a perf.data; if it is packed, unpack it first");
    is_stream_ = start.get<u64>() == 16;
    if (!is_stream_) read_file_header();
    if (is_stream_ && input_.is_file()) file_size_ = size_of(input_.fd());
}

std::vector<u8> Reader::read_section(const Section& section) {
    input_.seek(section.offset);
    return input_.take_large(section.size);
}

void Reader::read_file_header() {
    if (!input_.is_file())
        throw Error("it is in perf's file format, which needs seeking; name it with -i");
    const auto header = Parser(read_section({0, sizeof(FileHeader)})).get<FileHeader>();
    file_size_ = size_of(input_.fd());
    if (header.data.size == 0) throw Corruption("its writer never finished it; record again");
    data_end_ = header.data.offset + header.data.size;
    if (header.attr_size < PERF_ATTR_SIZE_VER0 + sizeof(Section) || data_end_ < header.data.offset)
        throw Corruption("its header is corrupt");
    if (has_feature(header, feature_dir_format))
        throw Error("it was recorded with perf record --threads, which is not supported");
    was_finished_ = !has_feature(header, feature_reserved);

    const std::vector<u8> attrs = read_section(header.attrs);
    for (Parser in(attrs); !in.rest().empty();) {
        const Bytes attr = in.take(header.attr_size - sizeof(Section));
        add_attribute(attr, read_section(in.get<Section>()));
    }
    read_features_of_first_checkpoint(header);
    try {
        read_features(header);
    } catch (const Corruption& corruption) {
        // If records are missing too, that is told when they are reached.
        if (data_end_ <= file_size_)
            damage_.push_back({fmt::format("{} after its last record", corruption.what()), false});
    }
    input_.seek(header.data.offset);
}

// Their table follows the data.
void Reader::read_features(const FileHeader& header) {
    u64 slot = data_end_;
    for (u32 feature = 0; feature < 64 * header.features.size(); ++feature) {
        if (!has_feature(header, feature)) continue;
        const auto section = Parser(read_section({slot, sizeof(Section)})).get<Section>();
        slot += sizeof(Section);
        if (feature == feature_reserved) continue;
        input_.seek(section.offset + section.size);  // to see that it is there
        if (feature <= feature_cpuid && !features_.contains(feature))
            features_[feature] = read_section(section);
    }
}

// Our files begin with an empty record and a checkpoint, whose table outlasts a cut.
void Reader::read_features_of_first_checkpoint(const FileHeader& header) {
    std::vector<u32> features;
    for (u32 feature = feature_reserved + 1; feature < 64 * header.features.size(); ++feature)
        if (has_feature(header, feature) && feature != feature_build_id)
            features.push_back(feature);
    input_.seek(header.data.offset);
    Parser start(input_.peek(3 * sizeof(u64)));
    if (start.rest().size() < 3 * sizeof(u64)) return;
    const auto first = start.get<perf_event_header>();
    const auto second = start.get<perf_event_header>();
    const u64 size = (1 + features.size()) * sizeof(Section);
    const bool is_checkpoint =
        second.type == record_ignored && (second.size == size || second.size == 0);
    if (first.size != sizeof(first) || !is_checkpoint || start.get<u64>() != 0) return;

    const u64 body_start = header.data.offset + sizeof(first) + sizeof(second);
    checkpoint_ = read_section({body_start, size - sizeof(second)});
    Parser table(Bytes(checkpoint_).subspan(sizeof(u64)));
    for (const u32 feature : features)
        if (const auto section = table.get<Section>(); feature <= feature_cpuid)
            features_[feature] = read_section(section);
}

// Moves to the start of the next checkpoint's record, whose body is the same each time.
bool Reader::seek_checkpoint_after(u64 position) {
    position += sizeof(perf_event_header);
    while (!checkpoint_.empty() && position + checkpoint_.size() <= file_size_) {
        input_.seek(position);
        const Bytes part = input_.peek(std::min(Input::max_take, file_size_ - position));
        if (const size_t at = as_text(part).find(as_text(checkpoint_));
            at != std::string_view::npos) {
            input_.seek(position + at - sizeof(perf_event_header));
            return true;
        }
        if (part.size() < checkpoint_.size()) break;
        position += part.size() - checkpoint_.size() + 1;
    }
    return false;
}

// After a crash, the header on the disk can be older than the data.
bool Reader::find_later_checkpoint() {
    const u64 here = data_end_;
    if (was_finished_ || !seek_checkpoint_after(here + 1)) return false;
    data_end_ = input_.position();
    input_.seek(here);
    return true;
}

void Reader::skip_damage(const Corruption& corruption) {
    trace_left_ = unpacked_start_ = unpacked_end_ = 0;
    packed_ = {};
    zstd_has_more_ = false;
    zstd_.reset();
    has_ended_ = !seek_checkpoint_after(record_start_ + 1) || input_.position() > data_end_;

    const u64 end = has_ended_ ? data_end_ : input_.position();
    const std::string lost = is_stream_ ? "all" : format_size(end - std::min(end, record_start_));
    damage_.push_back({fmt::format("{}; {} from byte {} on cannot be read", corruption.what(), lost,
                                   record_start_)});
}

void Reader::add_attribute(Bytes attr, Bytes ids) {
    Attribute& attribute = attributes_.emplace_back();
    if (attributes_.size() > max_attributes || attribute_by_id_.size() + ids.size() / 8 > max_ids)
        throw Error("it has more than {} events or {} event ids", max_attributes, max_ids);
    std::copy_n(attr.begin(), std::min(attr.size(), sizeof(attribute.attr)),
                reinterpret_cast<u8*>(&attribute.attr));
    for (Parser in(ids); in.rest().size() >= 8;)
        attribute_by_id_[in.get<u64>()] = attributes_.size() - 1;
    ++header_changes_;
}

size_t Reader::attribute_index(const Record& record) const {
    if (attributes_.empty()) throw Corruption("it has a record before any event is described");
    if (attributes_.size() == 1) return 0;
    // Either every event has IDENTIFIER, or the id is in the same place in all of them.
    const perf_event_attr& first = attributes_[0].attr;
    const bool is_sample = record.type == PERF_RECORD_SAMPLE;
    u64 id = 0;
    if (is_sample && (first.sample_type & PERF_SAMPLE_IDENTIFIER)) {
        id = Parser(record.body).get<u64>();
    } else if (is_sample) {
        perf_event_attr up_to_id = first;
        up_to_id.sample_type &=
            PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_ID;
        id = parse_sample(up_to_id, record.body).origin.id;
    } else {
        id = parse_origin(first, record.body).id;
    }
    const auto found = attribute_by_id_.find(id);
    if (found != attribute_by_id_.end()) return found->second;
    if (is_sample && id != 0)
        throw Corruption("it is corrupt: a sample has the unknown event id {}", id);
    return 0;
}

bool Reader::next_unpacked(Record& record) {
    while (true) {
        Parser in(Bytes(unpacked_).subspan(unpacked_start_, unpacked_end_ - unpacked_start_));
        if (in.rest().size() >= sizeof(perf_event_header)) {
            const auto header = in.get<perf_event_header>();
            if (body_size(header) <= in.rest().size()) {
                if (header.type == record_compressed || header.type == record_compressed2 ||
                    header.type == record_auxtrace || header.type == record_tracing_data)
                    throw Corruption("it is corrupt: a record of type {} is compressed",
                                     header.type);
                record = {header.type, header.misc, in.take(body_size(header))};
                unpacked_start_ += header.size;
                return true;
            }
        }
        if (packed_.pos == packed_.size && !zstd_has_more_) return false;
        unpacked_end_ -= unpacked_start_;
        memmove(unpacked_.data(), unpacked_.data() + std::exchange(unpacked_start_, 0),
                unpacked_end_);
        ZSTD_outBuffer out{unpacked_.data(), unpacked_.size(), unpacked_end_};
        if (const size_t result = ZSTD_decompressStream(zstd_.get(), &out, &packed_);
            ZSTD_isError(result))
            throw Corruption("its compressed data is corrupt: {}", ZSTD_getErrorName(result));
        unpacked_end_ = out.pos;
        zstd_has_more_ = out.pos == out.size;
    }
}

bool Reader::next_stored(Record& record) {
    if (has_ended_) return false;
    if (trace_left_) input_.seek(input_.position() + std::exchange(trace_left_, 0));
    record_start_ = input_.position();
    has_ended_ =
        is_stream_ ? input_.at_end() : record_start_ == data_end_ && !find_later_checkpoint();
    if (has_ended_) {
        if (unpacked_start_ != unpacked_end_) throw Corruption("its compressed data is cut off");
        return false;
    }
    auto header = Parser(input_.take(sizeof(perf_event_header))).get<perf_event_header>();
    // A checkpoint gets its size later, which may not have reached the disk.
    if (header.type == record_ignored && header.size == 0 && !checkpoint_.empty())
        header.size = sizeof(header) + checkpoint_.size();
    const size_t size = body_size(header);
    // Blocks that never reached the disk read as zeros, and may begin within this record.
    if (!is_stream_ && header.type != record_auxtrace && input_.position() + size < data_end_) {
        const Bytes both = input_.peek(size + sizeof(u64));
        if (both.size() == size + sizeof(u64) && !Parser(both.subspan(size)).get<u64>())
            throw Corruption("it is corrupt: zeros take the place of records");
    }
    record = {header.type, header.misc, input_.take(size)};
    if (record.type == record_auxtrace)
        trace_left_ = Parser(record.body).get<AuxtraceRecord>().size;
    if (input_.position() > data_end_ || trace_left_ > data_end_ - input_.position())
        throw Corruption("it is corrupt: a record runs past the end of the data");
    if (input_.position() + trace_left_ > file_size_) throw Corruption("it is cut off");
    return true;
}

// Returns whether the record was about the format, and so of no interest to the caller.
bool Reader::absorb(const Record& record) {
    Parser in(record.body);
    switch (record.type) {
        case record_attr: {
            const u32 size = Parser(in.rest()).get<u64>() >> 32;
            const Bytes attr = in.take(size);
            add_attribute(attr, in.rest());
            return true;
        }
        case record_feature:
            if (const auto feature = in.get<u64>(); feature <= feature_cpuid)
                features_[feature].assign(in.rest().begin(), in.rest().end());
            ++header_changes_;
            return true;
        case record_tracing_data:
            features_[feature_tracing_data] = input_.take_large(in.get<u32>());
            ++header_changes_;
            return true;
        case record_compressed:
        case record_compressed2: {
            const Bytes packed =
                record.type == record_compressed ? in.rest() : in.take(in.get<u64>());
            if (!zstd_) zstd_.reset(ZSTD_createDCtx());
            unpacked_.resize(Input::max_take);
            packed_ = {packed.data(), packed.size(), 0};
            return true;
        }
        default:
            if (record.type == 0 || record.type > 127)
                throw Corruption("it is corrupt: a record has type {}", record.type);
            return false;
    }
}

bool Reader::next(Record& record) {
    while ((zstd_ && next_unpacked(record)) || next_stored(record))
        if (record.type == PERF_RECORD_SAMPLE || !absorb(record)) return true;
    return false;
}

Bytes Reader::read_trace() {
    const Bytes part = input_.take(std::min(trace_left_, Input::max_take));
    trace_left_ -= part.size();
    return part;
}

}  // namespace kvmpt::perfdata
