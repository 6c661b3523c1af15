// SPDX-License-Identifier: GPL-2.0
// Writes a file that is valid at each checkpoint, or a stream.
#include "perfdata/writer.h"

namespace kvmpt::perfdata {
namespace {

constexpr int zstd_level = 1;
constexpr u64 buffer_size = 256 * kib;
// Even if it does not shrink, this much fits a record.
constexpr u64 compressed_part = 60 * kib;

}  // namespace

Writer::Writer(std::unique_ptr<Output> out, Options options,
               const std::vector<Attribute>& attributes, Features features)
    : out_(std::move(out)),
      pipe_(options.pipe),
      features_(std::move(features)),
      buffer_(buffer_size) {
    if (options.compress) {
        constexpr u32 version = 0, zstd = 1, ratio = 1;
        features_[feature_compressed] =
            Builder().put(version, zstd, u32(zstd_level), ratio, u32(buffer_size)).bytes();
        zstd_.reset(ZSTD_createCCtx());
        packed_.resize(max_record_size - sizeof(perf_event_header));
    }
    pipe_ ? start_pipe(attributes) : start_file(attributes);
    checkpoint();
}

void Writer::start_file(const std::vector<Attribute>& attributes) {
    header_ = {.magic = magic, .size = sizeof(header_), .attr_size = attr_size + sizeof(Section)};
    Builder out, table;
    out.put(header_);
    for (const Attribute& attribute : attributes) {
        table.append(bytes_of(attribute.attr).first(attr_size))
            .put(Section{out.bytes().size(), attribute.ids.size() * sizeof(u64)});
        for (const u64 id : attribute.ids) out.put(id);
    }
    header_.attrs = {out.bytes().size(), table.bytes().size()};
    out.append(table.bytes());
    // An empty index makes perf scan for the trace, where a partial one would hide some.
    features_[feature_auxtrace] = Builder().put(u64(0)).bytes();
    for (const auto& [feature, body] : features_) {
        early_features_[feature] = {out.bytes().size(), body.size()};
        out.append(body).align();
    }
    header_.data.offset = out.bytes().size();
    write(out.bytes());
    write_record(record_finished_round, {});  // perf refuses a file with no data
}

void Writer::start_pipe(const std::vector<Attribute>& attributes) {
    write(Builder().put(magic, u64(16)).bytes());
    for (const Attribute& attribute : attributes) {
        Builder body;
        body.append(bytes_of(attribute.attr).first(attr_size));
        for (const u64 id : attribute.ids) body.put(id);
        write_record(record_attr, body.bytes());
    }
    for (const auto& [feature, body] : features_)
        if (feature != feature_tracing_data && feature != feature_build_id)
            write_record(record_feature, Builder().put(u64(feature)).append(body).align().bytes());
    if (const auto formats = features_.find(feature_tracing_data); formats != features_.end()) {
        write_record(record_tracing_data, bytes_of(u64(formats->second.size())));
        write(formats->second);
    }
}

void Writer::write(Bytes bytes) {
    if (error_ || bytes.empty()) return;
    error_ = out_->append(bytes);
    if (!error_) position_ += bytes.size();
}

void Writer::write_record(u32 type, Bytes body) {
    write(Builder().put(perf_event_header{type, 0, u16(8 + body.size())}).append(body).bytes());
}

// A frame for each part, so that a roll-back leaves nothing that later frames depend on.
void Writer::compress(Bytes records) {
    while (!records.empty()) {
        const Bytes part = records.first(std::min(records.size(), compressed_part));
        const size_t size = ZSTD_compressCCtx(zstd_.get(), packed_.data(), packed_.size(),
                                              part.data(), part.size(), zstd_level);
        if (ZSTD_isError(size)) throw Error("cannot compress: {}", ZSTD_getErrorName(size));
        write_record(record_compressed, Bytes(packed_).first(size));
        records = records.subspan(part.size());
    }
}

void Writer::flush() {
    const Bytes records = Bytes(buffer_).first(std::exchange(used_, 0));
    zstd_ ? compress(records) : write(records);
}

void Writer::add(u32 type, u16 misc, Bytes body, Bytes tail) {
    size_t size = sizeof(perf_event_header) + round_up(body.size() + tail.size(), 8);
    if (type == record_ignored) size = std::max(size, min_ignored_size);
    if (size > max_record_size)
        throw Error("a record of type {} is too large: {} bytes", type, size);
    u8* const start = reserve(size);
    u8* at = start;
    const perf_event_header header{type, misc, u16(size)};
    for (const Bytes part : {bytes_of(header), body, tail})
        at = std::copy(part.begin(), part.end(), at);
    std::fill(at, start + size, 0);
}

void Writer::add_trace(AuxtraceRecord record, Bytes first, Bytes rest) {
    constexpr u64 padding = 0;
    const u64 size = first.size() + rest.size();
    record.size = round_up(size, 8);
    flush();  // perf does not see trace in a compressed record
    if (!pipe_) trace_index_.push_back({position_, sizeof(perf_event_header) + sizeof(record)});
    write_record(record_auxtrace, bytes_of(record));
    write(first);
    write(rest);
    write(bytes_of(padding).first(record.size - size));
}

// Gives the last checkpoint's record its size, so that perf skips the table in it.
void Writer::close_checkpoint() {
    if (error_) return;
    const u16 size = (1 + early_features_.size()) * sizeof(Section);
    error_ = out_->overwrite(bytes_of(size), checkpoint_at_ + offsetof(perf_event_header, size));
}

// One write makes the data up to `data_end`, and the table that follows it, the file's content.
void Writer::commit(u64 data_end, const std::map<u32, Section>& table) {
    if (checkpoint_at_) close_checkpoint();
    if (error_) return;
    header_.data.size = data_end - header_.data.offset;
    header_.features = {};
    for (const auto& [feature, section] : table)
        header_.features[feature / 64] |= 1ULL << feature % 64;
    error_ = out_->overwrite(bytes_of(header_), 0);
    if (!error_) safe_position_ = position_;
}

// The reserved feature's slot in the table holds a record header, so that the table can become a
// record when more data follows. Till then its size is 0: perf 7.3 reads the slot as an offset, and
// refuses one beyond the file.
void Writer::checkpoint() {
    flush();
    if (pipe_) return;
    const u64 data_end = position_;
    Builder out;
    out.put(perf_event_header{record_ignored, 0, 0}, u64(0));
    for (const auto& [feature, section] : early_features_) out.put(section);
    write(out.bytes());
    std::map<u32, Section> table = early_features_;
    table[feature_reserved] = {};
    commit(data_end, table);
    if (!error_) checkpoint_at_ = data_end;
}

void Writer::roll_back() {
    used_ = 0;
    if (pipe_ || out_->truncate(safe_position_)) return;
    position_ = safe_position_;
    std::erase_if(trace_index_, [&](const Section& entry) { return entry.offset >= position_; });
    error_ = 0;
}

void Writer::finish(const Features& more) {
    checkpoint();
    if (pipe_) return;
    for (const auto& [feature, body] : more) features_[feature] = body;
    Builder index;
    index.put(u64(trace_index_.size()));
    for (const Section& entry : trace_index_) index.put(entry);
    features_[feature_auxtrace] = index.bytes();

    const u64 data_end = position_, bodies_start = data_end + features_.size() * sizeof(Section);
    std::map<u32, Section> table;
    Builder out, bodies;
    for (const auto& [feature, body] : features_) {
        out.put(table[feature] = {bodies_start + bodies.bytes().size(), body.size()});
        bodies.append(body);
    }
    write(out.append(bodies.bytes()).bytes());
    commit(data_end, table);
}

}  // namespace kvmpt::perfdata
