// SPDX-License-Identifier: GPL-2.0
#include "sources/file_source.h"

#include "base/terminal.h"
#include "base/text.h"
#include "store/directory.h"
#include "store/layout.h"

namespace kvmpt {

using namespace perfdata;

namespace {

// Stock perf can leave rounds out. Past this many events, the earlier half counts as complete.
constexpr size_t max_unsorted = 1'500'000;
constexpr u32 first_serial_without_note = 1U << 31;

}  // namespace

std::string Facts::task(u32 tid) const {
    if (tid == 0) return "the idle task";
    const auto found = task_names.find(tid);
    return fmt::format("{} (tid {})", found == task_names.end() ? "a task" : found->second, tid);
}

const Vm& Facts::vm(u32 serial) const {
    static const Vm unknown{.command = "unknown"};
    const auto found = vms.find(serial);
    return found == vms.end() ? unknown : found->second;
}

FileSource::FileSource(Facts& facts, Handlers handlers, fs::path unpack_into)
    : facts_(facts), handlers_(std::move(handlers)), unpack_into_(std::move(unpack_into)) {}

void FileSource::learn_events(const Reader& reader) {
    header_changes_ = reader.header_changes();
    const Features& features = reader.features();
    std::map<u64, Tracepoint> tracepoints;
    if (features.contains(feature_tracing_data))
        tracepoints = parse_tracepoints(features.at(feature_tracing_data));
    if (features.contains(feature_cpuid))
        file_isa_ = contains(decode_text(features.at(feature_cpuid)), "Intel") ? KVMPT_ISA_VMX
                                                                               : KVMPT_ISA_SVM;
    meanings_.clear();
    for (const Attribute& attribute : reader.attributes()) {
        Meaning& meaning = meanings_.emplace_back();
        if (attribute.attr.type != PERF_TYPE_TRACEPOINT) continue;
        const Tracepoint& point = tracepoints[attribute.attr.config];
        meaning = {{},
                   point.system == "kvmpt" && point.name == "guest_state",
                   point.field("vcpu_id"),
                   point.field("vm"),
                   point.field("exit_reason"),
                   point.field("reason_flags"),
                   point.field("isa"),
                   point.field("nested"),
                   point.field("gpa"),
                   point.field("fault"),
                   point.field("access")};
        if (point.name == "kvm_entry") meaning.kind = Kind::entry;
        if (point.name == "kvm_exit") meaning.kind = Kind::exit, facts_.has_kvm_events = true;
    }
}

u32 FileSource::serial_of(u32 pid, u16 number) {
    u32& serial = serials_[u64(pid) << 16 | number];
    if (serial) return serial;
    serial = first_serial_without_note + u32(serials_.size());
    const auto name = facts_.task_names.find(pid);
    facts_.vms[serial] = {serial, pid, 0, "",
                          name == facts_.task_names.end() ? "VM" : name->second};
    return serial;
}

void FileSource::on_sample(const Record& record, const Reader& reader) {
    if (header_changes_ != reader.header_changes()) learn_events(reader);
    const size_t index = reader.attribute_index(record);
    const Meaning& meaning = meanings_[index];
    if (!meaning.kind && !(meaning.is_guest_state && handlers_.guest_state)) return;
    const Sample sample = parse_sample(reader.attributes()[index].attr, record.body);
    const Origin& origin = sample.origin;
    const Bytes raw = sample.raw;
    const u64 isa = meaning.isa.size ? meaning.isa.read(raw) : file_isa_;
    const Event event{origin.time,
                      meaning.reason.read(raw) | meaning.reason_flags.read(raw) << 16,
                      origin.pid,
                      origin.tid,
                      serial_of(origin.pid, meaning.vm.read(raw)),
                      meaning.vcpu.size ? u16(meaning.vcpu.read(raw)) : unknown_vcpu,
                      meaning.kind.value_or(Kind::exit),
                      u8((isa == KVMPT_ISA_VMX   ? KVMPT_F_VMX
                          : isa == KVMPT_ISA_SVM ? KVMPT_F_SVM
                                                 : 0) |
                         (meaning.nested.read(raw) ? KVMPT_F_NESTED : 0)),
                      u16(origin.cpu)};
    if (meaning.kind) return add(event);
    const u64 fault = meaning.fault.read(raw);
    handlers_.guest_state({.exit = event,
                           .has_fault = fault != 0,
                           .is_mmio = fault == 2,
                           .access = Access(meaning.access.read(raw) & 3),
                           .gpa = meaning.gpa.read(raw)});
}

void FileSource::on_note(const Note& note) {
    if (const auto* info = std::get_if<Info>(&note)) {
        facts_.info = *info;
    } else if (const auto* vm = std::get_if<Vm>(&note)) {
        facts_.vms[vm->serial] = *vm;
        serials_[u64(vm->pid) << 16 | u16(vm->serial)] = vm->serial;
    } else if (const auto* progress = std::get_if<Progress>(&note)) {
        facts_.losses.add(progress->losses);
        facts_.wall_clock_offset = progress->wall_clock - progress->time;
        facts_.first_time = std::min(facts_.first_time, progress->time);
        facts_.last_time = std::max(facts_.last_time, progress->time);
    }
    if (handlers_.note) handlers_.note(note);
}

void FileSource::unpack(Parser in) const {
    const auto offset = in.get<u64>(), size = in.get<u64>();
    const fs::path name = in.text();
    const bool is_ours =
        !name.empty() && (*name.begin() == directory::kernel || *name.begin() == directory::images);
    if (!is_ours || name != name.lexically_normal() || offset > 4 * gib)
        throw Error("it has a corrupt attachment");
    fs::create_directories((unpack_into_ / name).parent_path());
    const Fd file(check(open((unpack_into_ / name).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600),
                        "unpack it"));
    write_at(file.get(), in.take(size), offset, unpack_into_ / name);
}

void FileSource::on_private(u32 content, Bytes body) {
    Parser in(body);
    if (content == PrivateHead::note) on_note(decode_note(in.text()));
    if (content == PrivateHead::attachment && !unpack_into_.empty()) unpack(in);
    while (content == PrivateHead::marks && !in.rest().empty()) {
        const auto mark = in.get<Mark>();
        if (mark.kind() > Kind::exit)
            add({.time = mark.time,
                 .value = mark.value(),
                 .tid = mark.subject(),
                 .kind = mark.kind(),
                 .cpu = u16(mark.kind() == Kind::gap ? mark.subject() : 0)});
    }
}

void FileSource::on_other(const Record& record, Reader& reader) {
    Parser in(record.body);
    if (record.type == record_finished_round) {
        release(std::exchange(latest_at_last_round_, latest_));
    } else if (const auto ours = private_content(record)) {
        on_private(ours->first, ours->second);
    } else if (record.type == PERF_RECORD_COMM) {
        const Comm comm = parse_comm(record.body);
        facts_.task_names[comm.tid] = comm.name;
    } else if (record.type == PERF_RECORD_FORK) {
        const auto fork = in.get<Lineage>();
        if (const auto parent = facts_.task_names.find(fork.parent_tid);
            parent != facts_.task_names.end())
            facts_.task_names.try_emplace(fork.tid, std::string(parent->second));
    } else if (record.type == PERF_RECORD_EXIT) {
        add(thread_end_event(record));
    } else if (record.type == PERF_RECORD_LOST && !facts_.info) {
        facts_.losses[Loss::sideband] += parse_lost(record.body);
        add(gap_event(reader.origin_of(record)));
    }
    if (handlers_.record) handlers_.record(record, reader);
}

void FileSource::add(const Event& event) {
    facts_.first_time = std::min(facts_.first_time, event.time);
    latest_ = std::max(latest_, event.time);
    if (!handlers_.event) return;
    timeline_.add(event);
    if (timeline_.size() >= max_unsorted) release(timeline_.median_time());
}

void FileSource::release(u64 time) {
    facts_.last_time = std::max(facts_.last_time, latest_);
    timeline_.release(time, std::cref(handlers_.event));
}

void FileSource::read(Reader& reader) {
    Record record;
    for (u64 count = 1; reader.next(record); ++count) {
        if (record.type == PERF_RECORD_SAMPLE)
            on_sample(record, reader);
        else if (record.type == PERF_RECORD_SWITCH_CPU_WIDE || record.type == PERF_RECORD_SWITCH)
            add(switch_event(record, reader.origin_of(record)));
        else
            on_other(record, reader);
        if (count % 65536 == 0 && status_is_due())
            show_status(fmt::format("Reading: {}", format_size(reader.input().position())));
    }
    learn_events(reader);
    release(forever);
}

}  // namespace kvmpt
