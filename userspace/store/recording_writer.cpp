// SPDX-License-Identifier: GPL-2.0
// Encodes events, notes and trace as perf records.
#include "store/recording_writer.h"

#include <x86intrin.h>

namespace kvmpt {
namespace {

using namespace perfdata;

constexpr size_t longest_run = 512;

u32 slots_for(const RecordingWriter::Setup& setup) {
    return setup.options.pipe ? pipe_slots : file_slots;
}

std::vector<Stream> labelled_streams(const Info& info) {
    if (!info.guest_state) return {Stream::entry, Stream::exit};
    return {Stream::entry, Stream::exit, Stream::guest_state, Stream::fault, Stream::guest_rip};
}

Writer make_writer(std::unique_ptr<Output> out, const RecordingWriter::Setup& setup) {
    std::vector<Attribute> attributes;
    if (setup.info.pt) {
        perf_event_attr& attr = attributes.emplace_back(describe(Stream::pt)).attr;
        attr.type = setup.pt_attr.type;
        attr.config = setup.pt_attr.config;
        attr.exclude_guest = setup.pt_attr.exclude_guest;
    }
    attributes.push_back(describe(Stream::sideband));
    for (const Stream stream : labelled_streams(setup.info))
        attributes.push_back(describe(stream, slots_for(setup)));
    Features features = setup.features;
    features[feature_event_desc] = encode_event_names(attributes);
    features[feature_tracing_data] =
        encode_tracing_data(tracepoint_formats(setup.isa, setup.info.guest_state));
    return {std::move(out), setup.options, attributes, std::move(features)};
}

template <typename Sample>
SampleHead head_of(Stream stream, u32 slot, u16 cpumode) {
    return {{PERF_RECORD_SAMPLE, cpumode, sizeof(Sample)}, event_id(stream, slot)};
}

SampleOrigin origin_of(const Event& event) { return {event.pid, event.tid, event.time}; }

template <typename Sample>
VcpuSample start_of(Stream stream, const Event& event, u32 slot,
                    u16 cpumode = PERF_RECORD_MISC_KERNEL) {
    constexpr u32 raw_size = sizeof(Sample) - offsetof(VcpuSample, type);
    return {head_of<Sample>(stream, slot, cpumode),
            origin_of(event),
            event.cpu,
            raw_size,
            stream,
            0,
            event.tid,
            event.vcpu,
            u16(event.vm)};
}

VcpuSample entry_sample(const Event& event, u32 slot) {
    return start_of<VcpuSample>(Stream::entry, event, slot);
}

ExitSample exit_sample(const Event& event, u32 slot) {
    const Reason reason = Reason::of(event);
    return {start_of<ExitSample>(Stream::exit, event, slot), reason.code,
            u16((event.value ^ reason.code) >> 16), reason.isa,
            u8((event.flags & flag_nested) != 0)};
}

// A record, as the hot loop compares it.
struct [[gnu::packed, gnu::may_alias]] Words {
    u64 time, value, thread, rest;

    static Words of(const kvmpt_record& record) { return std::bit_cast<Words>(record); }
};

FaultKind fault_kind_of(const GuestState& state) {
    if (!state.has_fault) return FaultKind::none;
    return state.is_mmio ? FaultKind::mmio : FaultKind::memory;
}

u64 data_source_of(const GuestState& state) {
    const u64 operation = state.access == Access::read      ? PERF_MEM_S(OP, LOAD)
                          : state.access == Access::write   ? PERF_MEM_S(OP, STORE)
                          : state.access == Access::execute ? PERF_MEM_S(OP, EXEC)
                                                            : PERF_MEM_S(OP, NA);
    const u64 level =
        state.is_mmio ? PERF_MEM_S(LVL, IO) | PERF_MEM_S(LVL, HIT) : PERF_MEM_S(LVL, NA);
    return operation | level | PERF_MEM_S(SNOOP, NA) | PERF_MEM_S(LOCK, NA) | PERF_MEM_S(TLB, NA);
}

}  // namespace

RecordingWriter::RecordingWriter(std::unique_ptr<Output> out, const Setup& setup, const Vms& vms,
                                 Losses& losses)
    : labelled_(labelled_streams(setup.info)),
      writer_(make_writer(std::move(out), setup)),
      vms_(vms),
      losses_(losses),
      is_pipe_(setup.options.pipe),
      slots_(slots_for(setup)) {
    add(Note(setup.info));
    if (setup.clock) {
        constexpr u64 cycles = 0, mask = 0, has_time_zero = 1;
        writer_.add(record_time_conv, 0,
                    Builder().put(*setup.clock, cycles, mask, has_time_zero).bytes());
    }
    if (setup.info.pt) writer_.add(record_auxtrace_info, 0, bytes_of(setup.pt_info));
    // An id that no index names would show vCPU 0.
    constexpr u64 none = -1, no_machine = 0, index = 0;
    for (const Stream stream : labelled_)
        writer_.add(
            record_id_index, 0,
            Builder().put(u64(1), event_id(stream), index, none, none, no_machine, none).bytes());
}

void RecordingWriter::introduce(u32 vm) {
    if (const auto found = vms_.find(vm); found != vms_.end()) introduce(found->second);
}

void RecordingWriter::introduce(const Vm& vm) {
    if (std::exchange(vm_by_number_[u16(vm.serial)], vm.serial) != vm.serial) add(Note(vm));
}

void RecordingWriter::relabel(const Event& event) {
    introduce(event.vm);
    const auto [known, is_new] = labels_.try_emplace(key_of_vcpu(event.vm, event.vcpu));
    Label& label = known->second;
    if (is_new) label = {event.vm, 0, slots_used_ < slots_ ? ++slots_used_ : 0, event.vcpu};
    if (is_new && !label.slot) ++losses_[Loss::labels];
    if (std::exchange(label.tid, event.tid) != event.tid && label.slot) {
        constexpr u64 index = 0, any_cpu = -1;
        Builder body;
        body.put(u64(labelled_.size()));
        for (const Stream stream : labelled_)
            body.put(event_id(stream, label.slot), index, any_cpu, u64(event.tid));
        for (size_t i = 0; i < labelled_.size(); ++i) body.put(u64(event.pid), u64(event.vcpu));
        writer_.add(record_id_index, 0, body.bytes());
    }
    label_ = label;
}

void RecordingWriter::add_switch(const Event& event) {
    u16 misc = event.kind == Kind::switch_out ? PERF_RECORD_MISC_SWITCH_OUT : 0;
    if (event.flags & flag_preempted) misc |= PERF_RECORD_MISC_SWITCH_OUT_PREEMPT;
    writer_.add(
        SwitchRecord{{PERF_RECORD_SWITCH_CPU_WIDE, misc, sizeof(SwitchRecord)},
                     event.value,
                     {event.pid, event.tid, event.time, event.cpu, 0, event_id(Stream::sideband)}});
}

// The hot loop. Returns how many records it took; there must be room for as many marks.
size_t RecordingWriter::add_run(Repeats& repeats, size_t most) {
    const Event& first = repeats.exit;
    const auto like = [&](u8 type, u8 flags) {
        const bool of_vcpu = type == KVMPT_ENTRY || type == KVMPT_EXIT;
        return Words::of({0, 0, first.pid, first.tid, of_vcpu ? repeats.token : 0,
                          of_vcpu ? first.vcpu : u16(0), type, flags});
    };
    const Words is_exit = like(KVMPT_EXIT, first.flags & ~KVMPT_F_AFTER_GAP),
                is_entry = like(KVMPT_ENTRY, first.flags & flag_nested),
                is_to_vmm = like(KVMPT_TO_VMM, 0), is_from_vmm = like(KVMPT_FROM_VMM, 0);
    Event plain = first;
    plain.value = 0;
    const VcpuSample entry = entry_sample(plain, label_.slot);
    const ExitSample exit = exit_sample(plain, label_.slot);
    const u64 from_vmm = Mark::of(0, first.tid, Kind::from_vmm, 0).packed;
    const u64 to_vmm = Mark::of(0, first.tid, Kind::to_vmm, 0).packed;
    // With these, the upper half of one product is the time.
    const u64 scale = repeats.clock.mult << (60 - repeats.clock.shift), zero = repeats.clock.zero;

    u8* out = writer_.room(most * sizeof(ExitSample));
    Mark* mark = marks_.data() + mark_count_;
    const u8* const begin = repeats.records.data();
    const u8* next = begin;
    u64 exits = 0;
    for (const u8* const end = begin + most * sizeof(Words); next != end; next += sizeof(Words)) {
        const Words& record = *reinterpret_cast<const Words*>(next);
        if (record.thread != is_exit.thread) break;
        const u64 time = zero + u64(__uint128_t(record.time << 4) * scale >> 64);
        if (record.rest == is_entry.rest) {
            (new (std::exchange(out, out + sizeof(entry))) VcpuSample(entry))->origin.time = time;
        } else if (record.rest == is_exit.rest && record.value <= UINT16_MAX) {
            auto* sample = new (std::exchange(out, out + sizeof(exit))) ExitSample(exit);
            sample->common.origin.time = time;
            sample->reason = u32(record.value);
            ++exits;
        } else if (record.rest == is_to_vmm.rest) {
            *mark++ = {time, to_vmm | Mark::of(0, 0, Kind(0), u32(record.value)).packed};
        } else if (record.rest == is_from_vmm.rest) {
            *mark++ = {time, from_vmm};
        } else {
            break;
        }
    }
    writer_.fill(out);
    mark_count_ = mark - marks_.data();
    unsafe_exits_ += exits;
    repeats.exits_taken += exits;
    repeats.records = repeats.records.subspan(next - begin);
    return (next - begin) / sizeof(Words);
}

void RecordingWriter::add(Repeats& repeats) {
    // The hot loop's arithmetic has room for times below 2^60, and ticks of up to 16 ns.
    const perfdata::Clock& clock = repeats.clock;
    if (repeats.records.empty() || clock.shift > 60 || clock.mult >> clock.shift >= 16 ||
        Parser(repeats.records).get<u64>() >> 59)
        return;
    for (size_t taken = longest_run; taken == longest_run;) {
        if (mark_count_ + longest_run > marks_.size()) flush_marks();
        taken = add_run(repeats, std::min(repeats.records.size() / sizeof(Words), longest_run));
    }
}

void RecordingWriter::add_sample(const Event& event) {
    if (event.kind == Kind::entry) return writer_.add(entry_sample(event, slot_of(event)));
    writer_.add(exit_sample(event, slot_of(event)));
    ++unsafe_exits_;
}

void RecordingWriter::add_mark(u64 time, u32 subject, Kind kind, u64 value) {
    if (mark_count_ == marks_.size()) flush_marks();
    marks_[mark_count_++] = Mark::of(time, subject, kind, std::min(value, Mark::max_value));
}

void RecordingWriter::add(std::span<const Event> events) {
    for (const Event& event : events) {
        switch (storage_of(event.kind)) {
            case Storage::sample: add_sample(event); break;
            case Storage::mark: add_mark(event.time, event.tid, event.kind, event.value); break;
            case Storage::cpu_mark: add_mark(event.time, event.cpu, event.kind, 0); break;
            case Storage::switch_record: add_switch(event); break;
            case Storage::none: break;
        }
    }
}

void RecordingWriter::add(const GuestState& state) {
    const Event& exit = state.exit;
    const Reason reason = Reason::of(exit);
    const u32 slot = slot_of(exit);
    const u16 cpumode =
        state.cpl == 3 ? PERF_RECORD_MISC_GUEST_USER : PERF_RECORD_MISC_GUEST_KERNEL;
    writer_.add(
        GuestStateSample{start_of<GuestStateSample>(Stream::guest_state, exit, slot, cpumode),
                         state.rip, state.cr3, state.qualification, state.gpa, reason.code,
                         reason.isa, state.cpl, fault_kind_of(state), state.access});
    writer_.add(RipSample{head_of<RipSample>(Stream::guest_rip, slot, cpumode), state.rip,
                          origin_of(exit), exit.cpu});
    if (state.has_fault)
        writer_.add(FaultSample{head_of<FaultSample>(Stream::fault, slot, cpumode), state.rip,
                                origin_of(exit), state.gva, exit.cpu, data_source_of(state),
                                state.gpa});
}

void RecordingWriter::add(const Draft& record, Origin origin, Stream stream) {
    origin.id = event_id(stream);
    writer_.add(record.type, record.misc, record.body, bytes_of(origin));
}

void RecordingWriter::add_private(PrivateHead::Content content, Bytes body) {
    writer_.add(record_ignored, 0, bytes_of(PrivateHead{.content = content}), body);
}

void RecordingWriter::add(const Note& note) {
    constexpr size_t longest_part = 60 * kib;
    const std::string text = encode_note(note);
    if (text.size() <= longest_part) return add_private(PrivateHead::note, as_bytes(text));
    for (size_t at = 0; at < text.size(); at += longest_part) {
        const auto later_part =
            at + longest_part < text.size() ? PrivateHead::next_part : PrivateHead::last_part;
        add_private(at ? later_part : PrivateHead::first_part,
                    as_bytes(std::string_view(text).substr(at, longest_part)));
    }
}

void RecordingWriter::add(const BuildId& id) {
    const Draft record = draft(id);
    if (is_pipe_)
        writer_.add(record.type, record.misc, record.body);
    else
        build_ids_.push_back(id);
}

void RecordingWriter::add_lost(u64 count, const Origin& origin, Stream stream) {
    add({PERF_RECORD_LOST, 0, Builder().put(event_id(stream), count).bytes()}, origin, stream);
}

void RecordingWriter::add_trace(u32 cpu, u64 offset, Bytes first, Bytes rest) {
    writer_.add_trace(
        {.offset = offset, .reference = __rdtsc(), .index = cpu, .tid = u32(-1), .cpu = cpu}, first,
        rest);
    unsafe_trace_ += first.size() + rest.size();
}

void RecordingWriter::attach(const std::string& name, int file) {
    std::vector<u8> part(48 * kib);
    for (u64 offset = 0, size = 0; (size = read_at(file, part, offset)); offset += size) {
        const Bytes bytes = Bytes(part).first(size);
        if (size == part.size() && std::ranges::all_of(bytes, std::logical_not())) continue;
        add_private(PrivateHead::attachment,
                    Builder().put(offset, size).text(name).append(bytes).bytes());
    }
}

void RecordingWriter::flush_marks() {
    if (!mark_count_) return;
    // Zeros would read as damage, so a short record is filled with marks of no kind.
    constexpr size_t heads = sizeof(perf_event_header) + sizeof(PrivateHead);
    while (heads + mark_count_ * sizeof(Mark) < min_ignored_size)
        marks_[mark_count_++] = {.packed = 1};
    add_private(PrivateHead::marks, {reinterpret_cast<const u8*>(marks_.data()),
                                     std::exchange(mark_count_, 0) * sizeof(Mark)});
}

void RecordingWriter::end_round() {
    flush_marks();
    writer_.add(record_finished_round, 0, {});
}

void RecordingWriter::checkpoint() {
    flush_marks();
    writer_.checkpoint();
    if (!error()) unsafe_exits_ = unsafe_trace_ = 0;
}

void RecordingWriter::roll_back() {
    mark_count_ = 0;
    writer_.roll_back();
    losses_[Loss::unwritten_exits] += std::exchange(unsafe_exits_, 0);
    losses_[Loss::trace_unsaved] += std::exchange(unsafe_trace_, 0);
}

void RecordingWriter::finish() {
    flush_marks();
    writer_.finish({{feature_build_id, encode_build_ids(build_ids_)}});
}

}  // namespace kvmpt
