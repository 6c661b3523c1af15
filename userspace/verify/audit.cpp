// SPDX-License-Identifier: GPL-2.0
// Searches packets, samples and images for anything of a guest.
#include "verify/audit.h"

#include <set>

#include "base/terminal.h"
#include "base/text.h"
#include "perfdata/tracepoints.h"
#include "pt/packets.h"
#include "store/layout.h"
#include "store/notes.h"
#include "symbols/code_paths.h"
#include "symbols/elf.h"

namespace kvmpt {
namespace {

using namespace perfdata;

constexpr const char* unparsed_trace =
    "trace that cannot be parsed, or that precedes the first PSB";

// Fields of KVM's tracepoints that hold a guest's addresses or data.
const std::set<std::string> guest_fields{
    "rip",   "guest_rip", "nested_rip", "guest_cr3",  "cr3",           "gpa",
    "gva",   "gfn",       "addr",       "address",    "fault_address", "cr2_or_gpa",
    "info1", "info2",     "exit_info1", "exit_info2", "qualification", "val",
    "data",  "insn",      "a0",         "ingpa",      "vmcb",          "nested_pgd"};

void note(Audit::Findings& findings, const std::string& what, const auto& where) {
    Audit::Evidence& evidence = findings[what];
    if (evidence.count++ == 0) evidence.first = where();
}

// As the packets do that a CPU emits before its first PSB.
bool only_keeps_time(Bytes trace) {
    constexpr std::array harmless{ppt_pad, ppt_tsc, ppt_tma, ppt_cbr, ppt_mtc, ppt_cyc};
    Packets packets(trace);
    while (const pt_packet* packet = packets.next())
        if (!std::ranges::count(harmless, packet->type)) return false;
    return packets.position() == trace.size();
}

// One CPU's or thread's packets, fed part by part.
class PacketAudit {
public:
    PacketAudit(Audit& audit, std::string name) : audit_(audit), name_(std::move(name)) {}

    void start_window(u64 offset) {
        finish();
        offset_ = offset;
    }

    void feed(Bytes bytes) {
        rest_.insert(rest_.end(), bytes.begin(), bytes.end());
        const u64 used = scan(rest_);
        rest_.erase(rest_.begin(), rest_.begin() + i64(used));
        offset_ += used;
    }

    void finish() {
        if (!synced_) skip(rest_, 0);
        rest_.clear();
        synced_ = false;
    }

    u64 next_offset = 0;

private:
    void found(Audit::Findings& findings, const std::string& what, u64 at) {
        note(findings, what,
             [&] { return fmt::format("{}, trace offset {:#x}", name_, offset_ + at); });
    }

    void skip(Bytes bytes, u64 at) {
        if (!bytes.empty() && !only_keeps_time(bytes)) found(audit_.doubts, unparsed_trace, at);
    }

    void on_packet(const pt_packet& packet, u64 at) {
        if (packet.type == ppt_psb) has_pip_ = false;
        if (packet.type == ppt_pip) has_pip_ = true;
        if (packet.type == ppt_pip && packet.payload.pip.nr)
            found(audit_.guest_trace, "PIP packets with the non-root bit", at);
        if (packet.type == ppt_psbend && !has_pip_)
            found(audit_.doubts, "trace with no PIP packets, which is what marks a guest", at);
        if (packet.type == ppt_ovf)
            found(audit_.doubts, "overflows, in which the mark of a guest could be lost", at);
    }

    // Returns how many bytes are done with.
    u64 scan(Bytes bytes) {
        for (u64 at = 0;;) {
            if (!synced_) {
                const auto psb = find_psb(bytes.subspan(at));
                const u64 end =
                    psb ? at + *psb : std::max(at, bytes.size() - std::min(bytes.size(), psb_size));
                skip(bytes.subspan(at, end - at), at);
                if (!psb) return end;
                at = end;
                synced_ = true;
            }
            Packets packets(bytes.subspan(at));
            while (const pt_packet* packet = packets.next())
                on_packet(*packet, at + packets.position());
            at += packets.position();
            if (!packets.failed()) return at;
            found(audit_.doubts, unparsed_trace, at++);
            synced_ = false;
        }
    }

    Audit& audit_;
    std::string name_;
    std::vector<u8> rest_;
    u64 offset_ = 0;
    bool synced_ = false, has_pip_ = false;
};

// A guest's memory can begin with an ELF file, but does not end with it.
void judge_image(const fs::path& recording, const fs::path& path, Audit& audit) {
    const auto where = [&] { return path.lexically_relative(recording).string(); };
    const ElfFile::Length length = ElfFile(try_open(path)).length();
    ++audit.images;
    if (length == ElfFile::Length::extended)
        note(audit.guest_memory, "images with more in them than a program or library", where);
    if (length == ElfFile::Length::cut_short && where() != directory::partial_image)
        note(audit.doubts, "images that are no whole program or library", where);
}

void judge_images(const fs::path& recording, Audit& audit) {
    const fs::path images = recording / directory::images;
    if (!fs::is_directory(images)) return;
    std::set<fs::path> in_order;
    for (const fs::path& path : fs::recursive_directory_iterator(images)) in_order.insert(path);
    for (const fs::path& path : in_order) {
        // The host's kernel, or one given with --guest-kernel, is there as its list of symbols.
        const bool is_symbol_list = path.filename() == "kallsyms" && !ElfFile(try_open(path));
        if (fs::is_regular_file(fs::symlink_status(path)) && !is_symbol_list)
            judge_image(recording, path, audit);
    }
}

class FileAudit {
public:
    explicit FileAudit(Reader& reader) : reader_(reader) {}

    Audit run() {
        while (!read_until_damage()) continue;
        for (auto& [index, packets] : traces_) packets.finish();
        for (const Damage& damage : reader_.damage())
            note(audit_.doubts, "parts that are cut off or corrupt",
                 [&] { return "the file: " + damage.text; });
        if (attached_) judge_images(attached_->path(), audit_);
        return audit_;
    }

private:
    // Returns whether it reached the end.
    bool read_until_damage() try {
        for (Record record; reader_.next(record); ++audit_.records) {
            if (record.type == PERF_RECORD_SAMPLE) on_sample(record);
            if (record.type == record_auxtrace) on_trace(Parser(record.body).get<AuxtraceRecord>());
            if (record.type == record_auxtrace_info) on_trace_info(record.body);
            if (const auto ours = private_content(record)) on_private(ours->first, ours->second);
        }
        return true;
    } catch (const Corruption& corruption) {
        reader_.skip_damage(corruption);
        return false;
    }

    void on_private(u32 content, Bytes body) {
        if (content == PrivateHead::note) on_note(decode_note(Parser(body).text()));
        if (content != PrivateHead::attachment) return;
        const Attachment attachment = Attachment::parse(body);
        if (*attachment.name.begin() != directory::images) return;
        if (!attached_) attached_.emplace();
        attachment.unpack_into(attached_->path());
    }

    void on_note(const Note& note) {
        if (const auto* info = std::get_if<Info>(&note)) {
            audit_.marked_guest_state = info->guest_state;
            audit_.marked_trace_guest = info->trace_guest;
        }
        const auto* stall = std::get_if<Stall>(&note);
        if (stall && stall->storm() && stall->storm()->target != Storm::Target::unknown)
            kvmpt::note(audit_.guest_state, "storms with a guest's port or address",
                        [&] { return "exit " + stall->id(); });
    }

    void on_trace_info(Bytes body) {
        if (const auto type = Parser(body).get<u32>(); type != auxtrace_intel_pt)
            throw Error("its AUX trace is of type {}; only Intel PT is supported", type);
        is_snapshot_ = parse_pt_info(body).snapshot;
    }

    void on_trace(const AuxtraceRecord& record) {
        if (record.index >= max_cpus) throw Error("it has more than {} trace buffers", max_cpus);
        const std::string name = record.cpu == u32(-1) ? fmt::format("thread {}", record.tid)
                                                       : fmt::format("CPU {}", record.cpu);
        PacketAudit& packets = traces_.try_emplace(record.index, audit_, name).first->second;
        if (is_snapshot_ || record.offset > packets.next_offset)
            packets.start_window(record.offset);
        packets.next_offset = record.offset + record.size;
        for (Bytes part; !(part = reader_.read_trace()).empty();) packets.feed(part);
        audit_.trace_bytes += record.size;
        if (status_is_due())
            show_status(fmt::format("Checking: {} of trace", format_size(audit_.trace_bytes)));
    }

    void on_sample(const Record& record) {
        const perf_event_attr& attr = reader_.attributes()[reader_.attribute_index(record)].attr;
        const Sample sample = parse_sample(attr, record.body);
        const auto where = [&] {
            return fmt::format("tid {} at {}", sample.origin.tid,
                               format_timestamp(sample.origin.time));
        };
        ++audit_.samples;
        const u16 cpumode = record.misc & PERF_RECORD_MISC_CPUMODE_MASK;
        if ((cpumode == PERF_RECORD_MISC_GUEST_KERNEL || cpumode == PERF_RECORD_MISC_GUEST_USER) &&
            (sample.ip || sample.address || sample.physical_address))
            note(audit_.guest_state, "samples with a guest's instruction or data address", where);
        if (!sample.aux.empty()) {
            PacketAudit packets(audit_, "the sample of " + where());
            packets.feed(sample.aux);
            packets.finish();
            audit_.trace_bytes += sample.aux.size();
        }
        if (attr.type != PERF_TYPE_TRACEPOINT) return;
        if (std::exchange(header_changes_, reader_.header_changes()) != reader_.header_changes())
            learn_fields();
        const auto known = sensitive_.find(attr.config);
        if (known == sensitive_.end())
            return note(audit_.doubts, "tracepoint samples with no format", where);
        for (const auto& [what, field] : known->second)
            if (field.read(sample.raw)) note(audit_.guest_state, what, where);
    }

    void learn_fields() {
        if (!reader_.features().contains(feature_tracing_data)) return;
        for (const auto& [id, point] :
             parse_tracepoints(reader_.features().at(feature_tracing_data))) {
            auto& fields = sensitive_[id] = {};
            for (const auto& [name, field] : point.fields)
                if (point.system.starts_with("kvm") && guest_fields.contains(name))
                    fields.emplace_back(
                        fmt::format("{}:{} samples with {}", point.system, point.name, name),
                        field);
        }
    }

    Reader& reader_;
    Audit audit_;
    std::optional<TemporaryDirectory> attached_;  // a stream's images
    bool is_snapshot_ = false;
    u64 header_changes_ = 0;
    std::map<u32, PacketAudit> traces_;
    std::map<u64, std::vector<std::pair<std::string, Field>>> sensitive_;
};

}  // namespace

void Audit::add(const Audit& other) {
    for (const auto findings :
         {&Audit::guest_trace, &Audit::guest_state, &Audit::guest_memory, &Audit::doubts})
        for (const auto& [what, evidence] : other.*findings)
            (this->*findings).try_emplace(what, Evidence{0, evidence.first}).first->second.count +=
                evidence.count;
    records += other.records;
    samples += other.samples;
    trace_bytes += other.trace_bytes;
    images += other.images;
    marked_guest_state |= other.marked_guest_state;
    marked_trace_guest |= other.marked_trace_guest;
}

Audit audit(const Location& recording) {
    Audit found;
    recording.read([&](Reader& reader) { found = FileAudit(reader).run(); });
    if (!recording.directory().empty()) judge_images(recording.directory(), found);
    return found;
}

}  // namespace kvmpt
