// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>
#include <unordered_map>

#include "model/timeline.h"
#include "perfdata/reader.h"
#include "perfdata/tracepoints.h"
#include "store/notes.h"

namespace kvmpt {

// What is known of a recording, so far or in the end.
struct Facts {
    std::optional<Info> info;  // stock perf's files have none
    bool has_kvm_events = false;
    u64 first_time = forever, last_time = 0;
    u64 wall_clock_offset = 0;  // added to a time, gives nanoseconds since 1970; 0 if unknown
    std::unordered_map<u32, Vm> vms;
    std::unordered_map<u32, std::string> task_names;
    Losses losses;

    [[nodiscard]] bool is_flight() const { return info && info->slower_than; }
    // A flight recording has such exits only where they surround one that it caught.
    [[nodiscard]] bool is_below_threshold(const Exit& exit) const {
        return is_flight() && exit.latency() <= info->slower_than;
    }
    [[nodiscard]] std::string task(u32 tid) const;
    [[nodiscard]] const Vm& vm(u32 serial) const;
};

// Reads the exits and notes in a perf.data, ours or stock perf's.
class FileSource {
public:
    // Any may be empty.
    struct Handlers {
        std::function<void(const Event&)> event;  // in time order
        std::function<void(const GuestState&)> guest_state;
        std::function<void(const Note&)> note;
        // Every record but samples and switches, in file order.
        std::function<void(const perfdata::Record&, perfdata::Reader&)> record;
    };

    // With `unpack_into`, a stream's attachments are saved there.
    FileSource(Facts& facts, Handlers handlers, fs::path unpack_into = {});

    void read(perfdata::Reader& reader);

private:
    // How one of the file's events becomes an Event.
    struct Meaning {
        std::optional<Kind> kind;
        bool is_guest_state = false;
        perfdata::Field vcpu, vm, reason, reason_flags, isa, nested, gpa, fault, access;
    };

    void learn_events(const perfdata::Reader& reader);
    void on_sample(const perfdata::Record& record, const perfdata::Reader& reader);

    void on_private(u32 content, Bytes body);
    void on_note(const Note& note);
    void on_other(const perfdata::Record& record, perfdata::Reader& reader);
    void unpack(Parser in) const;
    u32 serial_of(u32 pid, u16 number);
    void add(const Event& event);
    void release(u64 time);

    Facts& facts_;
    Handlers handlers_;
    fs::path unpack_into_;
    std::vector<Meaning> meanings_;
    u64 header_changes_ = 0;
    u8 file_isa_ = 0;
    std::unordered_map<u64, u32> serials_;  // by pid and number
    Timeline timeline_;
    u64 latest_ = 0, latest_at_last_round_ = 0;
};

}  // namespace kvmpt
