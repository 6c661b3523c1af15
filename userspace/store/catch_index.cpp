// SPDX-License-Identifier: GPL-2.0
// The index is lines of JSON. The first has a fixed size, and is rewritten at each checkpoint.
#include "store/catch_index.h"

#include <fmt/format.h>
#include <sys/file.h>

#include "base/text.h"
#include "store/directory.h"
#include "store/json.h"

namespace kvmpt {

STORE_BY_NAME(Catch::Verdict, kind, text, subject, share, is_from_chain, is_pending)
STORE_BY_NAME(Catch, run, tid, begin, end, latency, wall_time, is_finished, vm, vcpu, reason, cause,
              was_found, is_sum, stalls, total, from, until)

namespace {

constexpr u64 head_size = 2 * kib, largest_index = 1 * gib;

template <typename T>
T note_in(const json& head, const char* key) {
    return std::get<T>(decode_note(head.at(key).dump()));
}

Catch catch_in(const json& stored) {
    Catch one = stored;
    if (stored.contains("total")) return one;
    // As 0.2.0 wrote it.
    one.total = one.latency;
    one.from = one.wall_time;
    one.until = one.wall_time + one.end - one.begin;
    return one;
}

void take_line(const json& line, CatchIndex& index) {
    Facts& facts = index.facts;
    if (line.contains("catch")) {
        index.catches.push_back(catch_in(line["catch"]));
    } else if (line.contains("vm")) {
        const Vm vm = line["vm"];
        facts.vms[vm.serial] = vm;
        facts.vm_lives[vm.serial] = {line.at("since"), forever};
    } else if (line.contains("gone")) {
        facts.vm_lives[line["gone"]].end = line.at("since");
    } else if (line.contains("unseen_io")) {
        const UnseenIo unseen = line["unseen_io"];
        facts.unseen_io[unseen.vm] = unseen.why;
    } else if (line.contains("clock")) {
        for (const json& reading : line["clock"])
            facts.wall_clock.add(reading.at(0), reading.at(1));
    }
}

}  // namespace

CatchIndexWriter::CatchIndexWriter(std::unique_ptr<perfdata::Output> file, Info info)
    : file_(std::move(file)), info_(std::move(info)) {
    append(std::string(head_size - 1, ' '));
}

void CatchIndexWriter::give_up_if(int error) {
    if (!error) return;
    file_->truncate(0);
    file_ = std::make_unique<perfdata::Output>();
}

void CatchIndexWriter::append(std::string line) {
    line += '\n';
    size_ += line.size();
    give_up_if(file_->append(as_bytes(line)));
}

void CatchIndexWriter::add(const Vm& vm) { append(line_of({{"vm", vm}, {"since", last_.time}})); }

void CatchIndexWriter::add_end_of(const Vm& vm) {
    append(line_of({{"gone", vm.serial}, {"since", last_.time}}));
}

void CatchIndexWriter::add(const Catch& one) { append(line_of({{"catch", one}})); }

void CatchIndexWriter::add(const UnseenIo& one) { append(line_of({{"unseen_io", one}})); }

void CatchIndexWriter::reach(const Progress& progress, u64 data_size) {
    if (!first_) first_ = {.time = progress.time, .wall_clock = progress.wall_clock};
    if (wall_clock_.add(progress.time, progress.wall_clock) && last_.time)
        append(
            line_of({{"clock", json::array({json::array({last_.time, last_.wall_clock}),
                                            json::array({progress.time, progress.wall_clock})})}}));
    const Losses earlier = std::exchange(last_, progress).losses;
    last_.losses.add(earlier);
    write_head(data_size);
}

void CatchIndexWriter::write_head(u64 data_size) {
    if (!first_) return;
    const std::string head =
        fmt::format(R"({{"data_size":{},"size":{},"info":{},"first":{},"last":{}}})", data_size,
                    size_, encode_note(info_), encode_note(*first_), encode_note(last_));
    give_up_if(file_->overwrite(as_bytes(fmt::format("{:{}}\n", head, head_size - 1)), 0));
}

std::optional<CatchIndex> read_catch_index(const fs::path& recording) try {
    const fs::path path = recording / directory::catches;
    if (fs::file_size(path) > largest_index) return {};
    const Fd file = open_to_read(path);
    const bool is_growing = flock(file.get(), LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK;
    const std::string text = read_file(path).value_or("");
    const json head = json::parse(text.substr(0, head_size));
    const bool fits_data = head.at("data_size") == fs::file_size(recording / directory::data);
    if (head.at("size") > text.size() || !(is_growing || (fits_data && text.ends_with('\n'))))
        return {};

    CatchIndex index;
    Facts& facts = index.facts;
    const auto first = note_in<Progress>(head, "first"), last = note_in<Progress>(head, "last");
    facts = {.info = note_in<Info>(head, "info"),
             .first_time = first.time,
             .last_time = last.time,
             .losses = last.losses};
    facts.wall_clock.add(first.time, first.wall_clock);
    const std::string_view lines =
        std::string_view(text).substr(head_size, text.rfind('\n') + 1 - head_size);
    for (const std::string_view line : split(lines, "\n")) take_line(json::parse(line), index);
    facts.wall_clock.add(last.time, last.wall_clock);
    return index;
} catch (const std::exception&) {
    return {};
}

}  // namespace kvmpt
