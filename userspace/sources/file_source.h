// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>

#include "model/event_queue.h"
#include "perfdata/reader.h"
#include "perfdata/tracepoints.h"
#include "sources/event_source.h"
#include "store/facts.h"

namespace kvmpt {

// The exits in a perf.data, ours or stock perf's. Its events come in time order.
class FileSource {
public:
    // For what only a file has. Either function may be empty.
    struct Options {
        bool wants_events = true;
        std::function<void(Note&)> on_note;
        // Every record but samples and switches, in file order.
        std::function<void(const perfdata::Record&, perfdata::Reader&)> on_record;
        fs::path unpack_into;  // for a stream's attachments
    };

    // Fills `facts` as it goes.
    FileSource(perfdata::Reader& reader, Facts& facts, Options options);

    void read_all(EventListener& listener);

private:
    // How the samples of one of the file's events become Events.
    struct Meaning {
        std::optional<Kind> kind;
        bool is_guest_state = false;
        perfdata::Field vcpu, vm, reason, reason_flags, isa, nested, gpa, fault, access;
    };

    bool read_round();
    void learn_events();
    void on_sample(const perfdata::Record& record);
    void on_private(u32 content, Bytes body);
    void on_note(Note note);
    void on_other(const perfdata::Record& record);
    void end_whole_part();
    void note_damage();
    u32 serial_of(u32 pid, u16 number);
    void add(const Event& event);
    void release(u64 time);

    perfdata::Reader& reader_;
    Facts& facts_;
    Options options_;
    EventListener* listener_ = nullptr;
    std::vector<Meaning> meanings_;
    u64 header_changes_ = 0, records_ = 0;
    u8 file_isa_ = 0;
    std::unordered_map<u64, u32> serials_;              // by pid and number
    std::pair<const u64, u32>* last_serial_ = nullptr;  // samples come in long runs of one VM
    EventQueue queue_;
    std::string long_note_;  // its parts so far
    u64 latest_ = 0, latest_at_last_round_ = 0, released_ = 0;
    u64 progress_time_ = 0, checkpoint_time_ = 0;
    size_t damage_noted_ = 0;
};

}  // namespace kvmpt
