// SPDX-License-Identifier: GPL-2.0
// Opens and controls one CPU's PT events.
#include "pt/pt_events.h"

#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/error.h"
#include "base/text.h"

namespace kvmpt {

using namespace perfdata;

namespace {

enum AuxAction : u8 { start_paused = 1, pauses = 2, resumes = 4 };

// Debian 12's headers call the field reserved.
perf_event_attr with_action(perf_event_attr attr, u32 action) {
    memcpy(reinterpret_cast<u8*>(&attr) + offsetof(perf_event_attr, aux_sample_size) + 4, &action,
           sizeof(action));
    return attr;
}

std::optional<perf_event_attr> tracepoint(const char* name) {
    const auto id = to_number(read_line(fmt::format("/sys/kernel/tracing/events/kvm/{}/id", name)));
    if (!id) return {};
    // With this period, perf never throttles it.
    return perf_event_attr{.type = PERF_TYPE_TRACEPOINT, .config = *id, .sample_period = 1};
}

Fd join(const Fd& pt, u32 cpu, const char* name, AuxAction action) {
    const auto attr = tracepoint(name);
    Fd event = attr ? open_event(with_action(*attr, action), -1, int(cpu), pt.get()) : Fd();
    check(event.get(), "have {} steer Intel PT on CPU {} (--no-pt does without)", name, cpu);
    control_event(event, PERF_EVENT_IOC_ENABLE);
    return event;
}

// If the kernel will not say, there may be some.
bool has_programs(const Fd& tracepoint) {
    perf_event_query_bpf query{};
    if (ioctl(tracepoint.get(), PERF_EVENT_IOC_QUERY_BPF, &query) < 0) return errno != EOPNOTSUPP;
    return query.prog_cnt;
}

// Where a pause is a stop, each one makes a record. A buffer that overwrites itself needs none of
// them, so its ring is tiny: once that is full, the kernel spends nothing on writing them.
u64 ring_size(bool overwrite) { return overwrite ? page_size : PtEvents::record_ring_size; }

perf_event_attr attr_of(const PtSetup& setup) {
    perf_event_attr attr = setup.attr;
    attr.aux_watermark = setup.overwrite ? 0 : std::min(setup.size / 8, 1 * gib);
    attr.sample_id_all = !setup.overwrite;
    return attr;
}

bool is_out_of_reach(const PtSetup& setup) {
    return errno == ENODEV || (errno == EBUSY && setup.may_be_busy);
}

}  // namespace

std::string obstacle_to_steering(const PtUnit& unit) {
    if (!open_event(with_action(unit.attr(true), start_paused), 0, -1) && errno != EBUSY)
        return "this kernel cannot pause Intel PT by itself";
    const auto entry = tracepoint("kvm_entry");
    if (!entry) return "tracefs is not mounted at /sys/kernel/tracing";
    if (has_programs(open_event(*entry, 0, -1)))
        return "a BPF program on kvm_entry could undo the kernel's own pause of Intel PT";
    return "";
}

Steering::Steering(const Fd& pt, u32 cpu)
    : pause_(join(pt, cpu, "kvm_entry", pauses)), resume_(join(pt, cpu, "kvm_exit", resumes)) {}

bool Steering::is_sure() const { return !has_programs(pause_); }

PtEvents::PtEvents(const PtSetup& setup, u32 cpu, const std::vector<u32>* threads, u64 first_offset)
    : setup_(setup), cpu_(cpu), is_per_task_(threads != nullptr), offset_(first_offset) {
    if (threads) {
        for (const u32 tid : *threads) follow(tid);
    } else if (Fd event = open_event(attr_of(setup), -1, int(cpu));
               event || !is_out_of_reach(setup)) {
        check(event.get(), "open Intel PT on CPU {} (kvmpt doctor may say why)", cpu);
        if (setup.is_steered) steering_.emplace(event, cpu);
        events_.push_back(std::move(event));
    }
    if (events_.empty()) return;
    perf_event_mmap_page& page =
        records_.emplace(events_[0], ring_size(setup.overwrite), !setup.overwrite).page();
    page.aux_offset = page.data_offset + page.data_size;
    page.aux_size = setup.size;
    // A buffer whose reader cannot move the tail overwrites itself.
    trace_ = map_event(events_[0], setup.size, PROT_READ | (setup.overwrite ? 0 : PROT_WRITE),
                       page.aux_offset);
    for (size_t i = 1; i < events_.size(); ++i)
        control_event(events_[i], PERF_EVENT_IOC_SET_OUTPUT, fd());
}

// Closing the siblings first would leave it tracing with nothing to pause it.
PtEvents::~PtEvents() {
    if (steering_) ioctl(fd(), PERF_EVENT_IOC_DISABLE, 0);
}

void PtEvents::follow(u32 tid) {
    perf_event_attr attr = attr_of(setup_);
    attr.inherit = 1;
    Fd event = open_event(attr, int(tid), int(cpu_));
    if (!event &&
        (errno == ESRCH || is_out_of_reach(setup_) || (errno == EBUSY && !events_.empty())))
        return;
    check(event.get(), "open Intel PT for thread {} (try -a, which needs less)", tid);
    if (trace_) control_event(event, PERF_EVENT_IOC_SET_OUTPUT, fd());
    events_.push_back(std::move(event));
}

void PtEvents::enable() {
    if (!setup_.attr.enable_on_exec)
        for (const Fd& event : events_) control_event(event, PERF_EVENT_IOC_ENABLE);
    is_enabled_ = true;
}

// A full buffer can turn one task's event off, and a task that is being forked can miss enable().
// The kernel tells of neither, and the other tasks keep the head moving.
void PtEvents::revive_tasks() {
    if (is_per_task_ && is_enabled_) enable();
}

void PtEvents::disable() {
    for (const Fd& event : events_) control_event(event, PERF_EVENT_IOC_DISABLE);
    is_enabled_ = false;
}

u64 PtEvents::head() const {
    return std::atomic_ref(records_->page().aux_head).load(std::memory_order_acquire);
}

// The head moves only when the driver stops. The module touches only exclude_guest events.
u64 PtEvents::flush() {
    if (is_enabled_ && setup_.attr.exclude_guest) {
        setup_.flush(cpu_);
    } else if (is_enabled_ && setup_.overwrite) {
        disable();
        enable();
    }
    return head();
}

u64 PtEvents::drain_records() {
    u64 cut = forever;
    records_->drain([&](const Record& record, Origin origin) {
        origin.cpu = cpu_;
        Parser in(record.body);
        if (record.type == PERF_RECORD_ITRACE_START) {
            origin.pid = in.get<u32>();
            origin.tid = in.get<u32>();
            setup_.on_record(record, origin);
            has_begun_ = true;
        }
        if (record.type != PERF_RECORD_AUX) return;
        const auto update = in.get<AuxUpdate>();
        if (update.flags & PERF_AUX_FLAG_TRUNCATED)
            cut = std::min(cut, update.offset + update.size);
        if (update.flags & PERF_AUX_FLAG_PARTIAL) {
            ++setup_.losses[Loss::trace_partial];
            setup_.on_record(record, origin);
        }
    });
    return cut;
}

}  // namespace kvmpt
