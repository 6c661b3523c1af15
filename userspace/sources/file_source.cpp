// SPDX-License-Identifier: GPL-2.0
// Turns a file's records back into events, and gathers its facts.
#include "sources/file_source.h"

#include "base/terminal.h"
#include "base/text.h"
#include "base/units.h"
#include "store/layout.h"

namespace kvmpt {
using namespace perfdata;
namespace {

// Stock perf can leave rounds out. Past this many events, the earlier half counts as complete.
constexpr size_t max_unsorted = 1'500'000;
constexpr u32 first_serial_without_note = 1U << 31;
constexpr u64 records_between_status_lines = 1 << 16;

u8 flags_of(u64 isa, bool is_nested) {
    const u8 vendor = isa == isa_vmx ? flag_vmx : isa == isa_svm ? flag_svm : 0;
    return is_nested ? vendor | flag_nested : vendor;
}

bool are_marks(const Record& record) {
    const auto ours = private_content(record);
    return ours && ours->first == PrivateHead::marks;
}

}  // namespace

FileSource::FileSource(Reader& reader, Facts& facts, Options options)
    : reader_(reader), facts_(facts), options_(std::move(options)) {}

void FileSource::learn_events() {
    header_changes_ = reader_.header_changes();
    const Features& features = reader_.features();
    std::map<u64, Tracepoint> tracepoints;
    if (features.contains(feature_tracing_data))
        tracepoints = parse_tracepoints(features.at(feature_tracing_data));
    if (features.contains(feature_cpuid))
        file_isa_ = contains(decode_text(features.at(feature_cpuid)), "Intel") ? isa_vmx : isa_svm;

    const auto text_of = [&](u32 feature) {
        return features.contains(feature) ? decode_text(features.at(feature)) : "";
    };
    facts_.host = text_of(feature_hostname);
    facts_.kernel = text_of(feature_osrelease);
    facts_.cpu = text_of(features.contains(feature_cpudesc) ? feature_cpudesc : feature_cpuid);
    meanings_.clear();
    for (const Attribute& attribute : reader_.attributes()) {
        Meaning& meaning = meanings_.emplace_back();
        if (attribute.attr.type != PERF_TYPE_TRACEPOINT) continue;
        const Tracepoint& point = tracepoints[attribute.attr.config];
        meaning = {.is_guest_state = point.system == "kvmpt" && point.name == "guest_state",
                   .vcpu = point.field("vcpu_id"),
                   .vm = point.field("vm"),
                   .reason = point.field("exit_reason"),
                   .reason_flags = point.field("reason_flags"),
                   .isa = point.field("isa"),
                   .nested = point.field("nested"),
                   .gpa = point.field("gpa"),
                   .fault = point.field("fault"),
                   .access = point.field("access")};
        if (point.name == "kvm_entry") meaning.kind = Kind::entry;
        if (point.name == "kvm_exit") meaning.kind = Kind::exit;
        facts_.has_kvm_events |= meaning.kind == Kind::exit;
    }
}

u32 FileSource::serial_of(u32 pid, u16 number) {
    const u64 key = u64(pid) << 16 | number;
    if (!last_serial_ || last_serial_->first != key)
        last_serial_ = &*serials_.try_emplace(key).first;
    u32& serial = last_serial_->second;
    if (serial) return serial;
    serial = first_serial_without_note + u32(serials_.size());
    const auto name = facts_.task_names.find(pid);
    facts_.vms[serial] = {.serial = serial,
                          .pid = pid,
                          .command = name == facts_.task_names.end() ? "VM" : name->second};
    listener_->on_vm(facts_.vms[serial]);
    return serial;
}

void FileSource::on_sample(const Record& record) {
    if (header_changes_ != reader_.header_changes()) learn_events();
    const size_t index = reader_.attribute_index(record);
    const Meaning& meaning = meanings_[index];
    if (!meaning.kind && !meaning.is_guest_state) return;

    const Sample sample = parse_sample(reader_.attributes()[index].attr, record.body);
    const Origin& origin = sample.origin;
    const Bytes raw = sample.raw;
    const u64 isa = meaning.isa.size ? meaning.isa.read(raw) : file_isa_;
    const Event event{.time = origin.time,
                      .value = meaning.reason.read(raw) | meaning.reason_flags.read(raw) << 16,
                      .pid = origin.pid,
                      .tid = origin.tid,
                      .vm = serial_of(origin.pid, meaning.vm.read(raw)),
                      .vcpu = meaning.vcpu.size ? u16(meaning.vcpu.read(raw)) : unknown_vcpu,
                      .kind = meaning.kind.value_or(Kind::exit),
                      .flags = flags_of(isa, meaning.nested.read(raw)),
                      .cpu = u16(origin.cpu)};
    if (meaning.kind) return add(event);

    const auto fault = FaultKind(meaning.fault.read(raw));
    listener_->on_guest_state({.exit = event,
                               .has_fault = fault != FaultKind::none,
                               .is_mmio = fault == FaultKind::mmio,
                               .access = Access(meaning.access.read(raw) & 3),
                               .gpa = meaning.gpa.read(raw)});
}

void FileSource::on_note(Note note) {
    if (const auto* info = std::get_if<Info>(&note)) {
        facts_.info = *info;
    } else if (const auto* vm = std::get_if<Vm>(&note)) {
        facts_.vms[vm->serial] = *vm;
        serials_[u64(vm->pid) << 16 | u16(vm->serial)] = vm->serial;
        listener_->on_vm(*vm);
    } else if (const auto* unseen = std::get_if<UnseenIo>(&note)) {
        facts_.unseen_io[unseen->vm] = unseen->why;
    } else if (const auto* progress = std::get_if<Progress>(&note)) {
        progress_time_ = progress->time;
        facts_.losses.add(progress->losses);
        facts_.wall_clock.add(progress->time, progress->wall_clock);
        facts_.first_time = std::min(facts_.first_time, progress->time);
        facts_.last_time = std::max(facts_.last_time, progress->time);
        facts_.counted_until = std::max(facts_.counted_until, progress->counted_until);
    } else if (const auto* period = std::get_if<Period>(&note)) {
        facts_.last_time = std::max(facts_.last_time, period->end);
        if (facts_.counted_until)
            facts_.counted_until = std::max(facts_.counted_until, period->end);
    }
    if (options_.on_note) options_.on_note(note);
}

void FileSource::on_private(u32 content, Bytes body) {
    Parser in(body);
    if (content == PrivateHead::note) on_note(decode_note(in.text()));
    if (content == PrivateHead::first_part) long_note_ = in.text();
    // Its start may have been in a damaged stretch.
    if ((content == PrivateHead::next_part || content == PrivateHead::last_part) &&
        !long_note_.empty())
        long_note_ += in.text();
    if (content == PrivateHead::last_part && !long_note_.empty())
        on_note(decode_note(std::exchange(long_note_, {})));
    if (content == PrivateHead::attachment && !options_.unpack_into.empty())
        Attachment::parse(body).unpack_into(options_.unpack_into);
    while (content == PrivateHead::marks && !in.rest().empty()) {
        const auto mark = in.get<Mark>();
        // A record of marks is long enough to hold a whole block that never reached the disk.
        if (!mark.packed) throw Corruption("it is corrupt: zeros take the place of records");
        if (const auto event = mark.event()) add(*event);
    }
}

void FileSource::on_other(const Record& record) {
    if (const auto ours = private_content(record)) {
        on_private(ours->first, ours->second);
    } else if (record.type == PERF_RECORD_COMM) {
        const Comm comm = parse_comm(record.body);
        facts_.task_names[comm.tid] = comm.name;
    } else if (record.type == PERF_RECORD_FORK) {
        const auto fork = Parser(record.body).get<Lineage>();
        const auto parent = facts_.task_names.find(fork.parent_tid);
        if (parent != facts_.task_names.end())
            facts_.task_names.try_emplace(fork.tid, std::string(parent->second));
    } else if (record.type == PERF_RECORD_EXIT) {
        add(thread_end_event(record));
    } else if (record.type == PERF_RECORD_LOST && !facts_.info) {
        facts_.losses[Loss::sideband] += parse_lost(record.body);
        add(gap_event(reader_.origin_of(record)));
    }
    if (options_.on_record) options_.on_record(record, reader_);
}

void FileSource::add(const Event& event) {
    // The sideband has the ends of threads from before the probes were loaded.
    if (event.kind != Kind::thread_end) facts_.first_time = std::min(facts_.first_time, event.time);
    latest_ = std::max(latest_, event.time);
    if (!options_.wants_events) return;
    queue_.add(event);
    if (queue_.size() >= max_unsorted) release(queue_.median_time());
}

void FileSource::release(u64 time) {
    facts_.last_time = std::max(facts_.last_time, latest_);
    released_ = std::max(released_, std::min(time, latest_));
    queue_.release(time, [&](std::span<const Event> events) { listener_->on_events(events); });
}

// Past the last time up to which all was written, exits may lack any of their records. Those are
// counted, but get no latency. One that was under way at that time stays as an unfinished one.
void FileSource::end_whole_part() {
    const u64 whole_until = std::max(released_, checkpoint_time_);
    release(whole_until);
    std::vector<Event> rest{{.time = whole_until, .kind = Kind::records_end}};
    queue_.release(forever, [&](std::span<const Event> events) {
        std::ranges::copy_if(events, std::back_inserter(rest),
                             [](const Event& event) { return event.kind == Kind::exit; });
    });
    rest.push_back({.time = rest.back().time, .kind = Kind::gap, .cpu = every_cpu});
    listener_->on_events(rest);
}

void FileSource::note_damage() {
    for (const Damage& damage : std::span(reader_.damage()).subspan(damage_noted_)) {
        facts_.damage.push_back(damage.text);
        ++facts_.losses[Loss::damaged];
        if (damage.lacks_records) end_whole_part();
    }
    damage_noted_ = reader_.damage().size();
}

// Returns false at the end of the file.
bool FileSource::read_round() {
    for (Record record; reader_.next(record);) {
        // A checkpoint's note is followed by its last marks, and by nothing else of it.
        if (progress_time_ > checkpoint_time_ && !are_marks(record))
            checkpoint_time_ = progress_time_;
        if (record.type == PERF_RECORD_SAMPLE) {
            on_sample(record);
        } else if (record.type == PERF_RECORD_SWITCH_CPU_WIDE ||
                   record.type == PERF_RECORD_SWITCH) {
            add(switch_event(record, reader_.origin_of(record)));
        } else if (record.type == record_finished_round) {
            // A round's end promises only that nothing earlier than the round before is to come.
            release(std::exchange(latest_at_last_round_, latest_));
            return true;
        } else {
            on_other(record);
        }
        if (++records_ % records_between_status_lines == 0 && status_is_due())
            show_status(fmt::format("Reading: {}", format_size(reader_.position())));
    }
    return false;
}

void FileSource::read_all(EventListener& listener) {
    listener_ = &listener;
    for (bool has_more = true; has_more;) {
        try {
            has_more = read_round();
        } catch (const Corruption& corruption) {
            reader_.skip_damage(corruption);
            note_damage();
        }
    }
    note_damage();
    learn_events();
    release(forever);
}

}  // namespace kvmpt
