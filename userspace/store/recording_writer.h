// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <unordered_map>

#include "perfdata/writer.h"
#include "store/layout.h"
#include "store/notes.h"
#include "store/repeats.h"

namespace kvmpt {

// Encodes what was captured into one perf.data file or stream.
class RecordingWriter {
public:
    struct Setup {
        Info info;
        u8 isa = 0;
        perfdata::Writer::Options options;
        std::optional<perfdata::Clock> clock;
        perf_event_attr pt_attr{};  // these two count if info.pt is set
        perfdata::PtInfo pt_info;
        perfdata::Features features;
    };

    // `vms` must have each VM by the time its first event is added.
    RecordingWriter(std::unique_ptr<perfdata::Output> out, const Setup& setup, const Vms& vms,
                    Losses& losses);

    void add(std::span<const Event> events);
    // Their exit must be the last that was added.
    void add(Repeats& repeats);
    void add(const GuestState& state);
    void add(const perfdata::Draft& record, perfdata::Origin origin,
             Stream stream = Stream::sideband);
    void add(const Note& note);
    void add(const perfdata::BuildId& id);
    // As a LOST record, which makes stock perf warn.
    void add_lost(u64 count, const perfdata::Origin& origin, Stream stream);
    void add_trace(u32 cpu, u64 offset, Bytes first, Bytes rest);
    // For a stream, which has no directory around it.
    void attach(const std::string& name, int file);
    // Writes the VM's note, unless the file has it.
    void introduce(u32 vm);
    void introduce(const Vm& vm);

    // Tells readers that all that is still to come is later than what preceded the last round.
    void end_round();
    // Makes all that was added survive the recorder's death.
    void checkpoint();
    // After a failed write: goes back to the last checkpoint, and counts what that loses.
    void roll_back();
    void finish();

    [[nodiscard]] int error() const { return writer_.error(); }
    [[nodiscard]] u64 size() const { return writer_.size(); }

private:
    struct Label {
        u32 vm = 0, tid = 0, slot = 0;
        u16 vcpu = 0;

        [[nodiscard]] bool is_of(const Event& event) const {
            return event.tid == tid && event.vm == vm && event.vcpu == vcpu;
        }
    };

    u32 slot_of(const Event& event) {
        if (!label_.is_of(event)) relabel(event);
        return label_.slot;
    }
    void relabel(const Event& event);
    size_t add_run(Repeats& repeats, size_t most);
    void add_sample(const Event& event);
    void add_mark(u64 time, u32 subject, Kind kind, u64 value);
    void add_switch(const Event& event);
    void add_private(PrivateHead::Content content, Bytes body);
    void flush_marks();

    std::vector<Stream> labelled_;
    perfdata::Writer writer_;
    const Vms& vms_;
    Losses& losses_;
    bool is_pipe_;
    std::vector<perfdata::BuildId> build_ids_;

    std::unordered_map<u16, u32> vm_by_number_;
    std::unordered_map<u64, Label> labels_;
    Label label_;
    u32 slots_, slots_used_ = 0;
    std::array<Mark, 2048> marks_{};
    size_t mark_count_ = 0;
    u64 unsafe_exits_ = 0, unsafe_trace_ = 0;  // added since the last checkpoint
};

}  // namespace kvmpt
