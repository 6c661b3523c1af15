// SPDX-License-Identifier: GPL-2.0
// Describes our events to stock perf.
#include "store/layout.h"

#include "base/binary.h"
#include "model/reasons.h"
#include "symbols/code_paths.h"

namespace kvmpt {
namespace {

constexpr u64 raw_fields = perfdata::origin_fields | PERF_SAMPLE_RAW;

std::string field(std::string_view name, size_t offset, size_t size) {
    return fmt::format("\tfield:u{} {};\toffset:{};\tsize:{};\tsigned:0;\n", 8 * size, name, offset,
                       size);
}

#define FIELD(Sample, member, name) \
    field(name, offsetof(Sample, member) - offsetof(VcpuSample, type), sizeof(Sample::member))

std::string format(Stream stream, std::string_view name, std::string_view fields,
                   std::string_view print) {
    return fmt::format("name: {}\nID: {}\nformat:\n{}{}{}{}\n{}\nprint fmt: {}\n", name,
                       int(stream), field("common_type", 0, 2), field("common_flags", 2, 1),
                       field("common_preempt_count", 3, 1), field("common_pid", 4, 4), fields,
                       print);
}

constexpr bool marks_have_room_for_their_kinds() {
    for (u32 kind = 1 << Mark::kind_bits; kind <= UINT8_MAX; ++kind)
        if (storage_of(Kind(kind)) == Storage::mark || storage_of(Kind(kind)) == Storage::cpu_mark)
            return false;
    return true;
}
static_assert(marks_have_room_for_their_kinds());

}  // namespace

std::optional<std::pair<u32, Bytes>> private_content(const perfdata::Record& record) {
    if (record.type != perfdata::record_ignored || record.body.size() < sizeof(PrivateHead))
        return {};
    Parser in(record.body);
    if (in.get<u32>() != PrivateHead::signature) return {};
    const auto content = in.get<u32>();
    return std::pair(content, in.rest());
}

Event switch_event(const perfdata::Record& record, const perfdata::Origin& origin) {
    return {
        .time = origin.time,
        .value = record.type == PERF_RECORD_SWITCH_CPU_WIDE ? Parser(record.body).get<u64>() : 0,
        .pid = origin.pid,
        .tid = origin.tid,
        .kind = record.misc & PERF_RECORD_MISC_SWITCH_OUT ? Kind::switch_out : Kind::switch_in,
        .flags = u8(record.misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ? flag_preempted : 0),
        .cpu = u16(origin.cpu)};
}

Event thread_end_event(const perfdata::Record& record) {
    const auto end = Parser(record.body).get<perfdata::Lineage>();
    return {.time = end.time, .pid = end.pid, .tid = end.tid, .kind = Kind::thread_end};
}

Event gap_event(const perfdata::Origin& origin) {
    return {.time = origin.time, .kind = Kind::gap, .cpu = u16(origin.cpu)};
}

perfdata::Attribute describe(Stream stream, u32 slots) {
    perfdata::Attribute out;
    perf_event_attr& attr = out.attr;
    attr = {.type = PERF_TYPE_TRACEPOINT,
            .size = perfdata::attr_size,
            .config = u64(stream),
            .sample_period = 1,
            .sample_type = raw_fields,
            .sample_id_all = 1};
    const auto make_software = [&](const char* name, perf_sw_ids config, u64 fields) {
        out.name = name;
        attr.type = PERF_TYPE_SOFTWARE;
        attr.config = config;
        attr.sample_type = perfdata::origin_fields | fields;
    };
    switch (stream) {
        case Stream::pt:
            out.name = "intel_pt//";
            attr.sample_type = perfdata::origin_fields | PERF_SAMPLE_IP;
            break;
        case Stream::sideband:
            make_software("dummy:HG", PERF_COUNT_SW_DUMMY, 0);
            attr.mmap = attr.mmap2 = attr.comm = attr.comm_exec = attr.task = 1;
            attr.context_switch = attr.ksymbol = attr.text_poke = 1;
            break;
        case Stream::entry: out.name = "kvm:kvm_entry"; break;
        case Stream::exit: out.name = "kvm:kvm_exit"; break;
        case Stream::guest_state: out.name = "kvmpt:guest_state"; break;
        case Stream::guest_rip:
            make_software("guest-rips", PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_SAMPLE_IP);
            break;
        case Stream::fault:
            make_software(
                "guest-faults", PERF_COUNT_SW_PAGE_FAULTS,
                PERF_SAMPLE_IP | PERF_SAMPLE_ADDR | PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_PHYS_ADDR);
            break;
    }
    // perf's hash chains start with the id that came last, and the low slots are the ones in use.
    for (u32 slot = slots + 1; slot-- > 0;) out.ids.push_back(event_id(stream, slot));
    return out;
}

std::vector<perfdata::TracepointFormat> tracepoint_formats(u8 isa, bool guest_state) {
    std::string reason = "__print_symbolic(REC->exit_reason";
    for (const Reason& known : Reason::all(isa))
        reason += fmt::format(R"(, {{ {}, "{}" }})", known.code, known.name());
    reason += ")";
    const std::string vcpu = FIELD(VcpuSample, vcpu, "vcpu_id") + FIELD(VcpuSample, vm, "vm");

    std::vector<perfdata::TracepointFormat> formats{
        {"kvm", format(Stream::entry, "kvm_entry", vcpu, R"("vcpu %u", REC->vcpu_id)")},
        {"kvm", format(Stream::exit, "kvm_exit",
                       vcpu + FIELD(ExitSample, reason, "exit_reason") +
                           FIELD(ExitSample, reason_flags, "reason_flags") +
                           FIELD(ExitSample, isa, "isa") + FIELD(ExitSample, nested, "nested"),
                       R"("vcpu %u reason %s%s%s", REC->vcpu_id, )" + reason +
                           R"(, REC->reason_flags & 0x8000 ? " FAILED_VMENTRY" : "")"
                           R"(, REC->nested ? " nested" : "")")}};
    if (!guest_state) return formats;
    using State = GuestStateSample;
    formats.push_back(
        {"kvmpt",
         format(Stream::guest_state, "guest_state",
                vcpu + FIELD(State, rip, "rip") + FIELD(State, cr3, "cr3") +
                    FIELD(State, qualification, "qualification") + FIELD(State, gpa, "gpa") +
                    FIELD(State, reason, "exit_reason") + FIELD(State, isa, "isa") +
                    FIELD(State, cpl, "cpl") + FIELD(State, fault, "fault") +
                    FIELD(State, access, "access"),
                R"("vcpu %u reason %s rip 0x%llx cr3 0x%llx cpl %u qualification 0x%llx", )"
                "REC->vcpu_id, " +
                    reason + ", REC->rip, REC->cr3, REC->cpl, REC->qualification")});
    return formats;
}

Attachment Attachment::parse(Bytes body) {
    Parser in(body);
    const auto offset = in.get<u64>();
    const auto size = in.get<u64>();
    const fs::path name = in.text();
    const bool is_ours =
        !name.empty() && (*name.begin() == directory::kernel || *name.begin() == directory::images);
    if (!is_ours || name != name.lexically_normal() || offset > 4 * gib)
        throw Corruption("an attachment has a name or an offset that none of ours has");
    return {name, offset, in.take(size)};
}

void Attachment::unpack_into(const fs::path& directory) const {
    const fs::path path = directory / name;
    fs::create_directories(path.parent_path());
    const Fd file(check(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600), "unpack it"));
    write_at(file.get(), bytes, offset, path);
}

}  // namespace kvmpt
