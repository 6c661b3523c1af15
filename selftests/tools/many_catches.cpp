// SPDX-License-Identifier: GPL-2.0
// Usage: many_catches RECORDING CATCHES MEGABYTES
// Writes what the service would keep of a made-up host with 500 VMs, by the service's own code. The
// host's clock begins at 2026-12-28 00:00 UTC. Every ten seconds, a disk stalls two VMs at once.
#include <fmt/format.h>

#include "base/text.h"
#include "recorder/archive/archive.h"
#include "wording/names.h"
#include "wording/story.h"

using namespace kvmpt;

namespace {

constexpr u32 vm_count = 500, first_pid = 1000;
constexpr u64 midnight = 1'798'416'000 * second, step = 10 * second, threshold = 10 * millisecond;
constexpr Reason port_io{30, isa_vmx};

Stall stall_of(const Vm& vm, u64 begin, u64 length) {
    Stall stall{{.begin = begin,
                 .end = begin + length,
                 .guest_since = begin - 1,
                 .pid = vm.pid,
                 .tid = vm.pid + 1,
                 .vm = vm.serial,
                 .reason = port_io}};
    stall.split[Phase::blocked] = length;
    stall.stretches = {{stall.begin, stall.end, Phase::blocked, false}};
    return stall;
}

// The vCPU waits for a lock, whose holder waits for the disk.
Excerpt excerpt_of(const Stall& stall) {
    using Kind = ThreadEvent::Kind;
    const Resource lock{Resource::Kind::lock, 1, stall.pid}, disk{Resource::Kind::disk, 1};
    const auto sleep = [&](ThreadState state, const Resource& on, const Resource& by) {
        return Timeline::Thread{{stall.pid},
                                {{stall.begin, Kind::switch_out, state, 0, 1, {}, on},
                                 {stall.end, Kind::wake_up, state, 0, 1, {}, on, by}}};
    };
    const Timeline timeline{.threads = {{stall.tid, sleep(ThreadState::asleep_on_lock, lock,
                                                          {Resource::Kind::thread, stall.pid})},
                                        {stall.pid, sleep(ThreadState::asleep_for_io, {}, disk)}},
                            .resources = {{lock, {{stall.end, stall.pid}}}},
                            .names = {{disk, "sda"}}};
    return {{Scope{stall.tid, stall.begin, {stall.begin, stall.end}}}, timeline};
}

void add_catch(Archive& archive, const Stall& stall, const Vm& vm, u64 now) {
    const auto excerpt = std::make_shared<Excerpt>(excerpt_of(stall));
    archive.writer().introduce(stall.vm);
    archive.writer().add(Note(stall));
    archive.add_excerpt(*excerpt, {});
    archive.mark_caught();
    Facts facts{.info = archive.info(), .vms = {{vm.serial, vm}}};
    facts.wall_clock.add(stall.begin, archive.wall_time_of(stall.begin, now));
    StackNames names({}, {});
    archive.index()->add(
        catch_of(diagnose(stall, {{excerpt}}, facts, names, absence_namer(facts))));
}

void count_exits(RecordingWriter& file, u64 begin, u64 end) {
    for (u32 vm = 1; vm <= vm_count; ++vm) {
        Period period{begin, end, {vm, 0, port_io}, {.exits = 100}};
        for (u64 exit = 1; exit <= period.row.exits; ++exit)
            period.row.latency.add(exit * vm * 100);
        period.row.split[Phase::vmm] = period.row.latency.sum();
        file.introduce(vm);
        file.add(Note(period));
    }
}

}  // namespace

int main(int, char** arguments) try {
    const u64 catches = to_number(arguments[2]).value_or(0),
              size = to_number(arguments[3]).value_or(0) * mib;
    Vms vms;
    for (u32 vm = 1; vm <= vm_count; ++vm)
        vms[vm] = {vm, first_pid + 2 * vm, 0, fmt::format("web{}", vm), "qemu"};
    Losses losses;
    ProcessTable processes({}, ProcessTable::Code::of_none);
    const RecordOptions options{
        .output = arguments[1], .slower_than = threshold, .keep = size * 3 / 2 + 16 * mib};
    Archive archive({.file = {.info = {.run = midnight, .slower_than = threshold}, .isa = isa_vmx},
                     .clock = [] { return wall_clock_now() - midnight; }},
                    options, vms, processes, losses);
    // Exits around a catch are what is slowest to read.
    std::vector<Event> filler(size / catches / sizeof(ExitSample), {.pid = first_pid + 2,
                                                                    .tid = first_pid + 3,
                                                                    .vm = 1,
                                                                    .kind = Kind::exit,
                                                                    .flags = flag_vmx});

    u64 now = millisecond, counted = now;
    archive.checkpoint(now);
    for (u64 number = 0; number < catches; ++number) {
        const Stall stall =
            stall_of(vms[1 + number % vm_count], (1 + number / 2) * step + step / 20,
                     2 * threshold + number % 97 * millisecond);
        now = stall.end + second;
        for (Event& exit : filler) exit.time = stall.begin - 1;
        archive.writer().add(filler);
        add_catch(archive, stall, vms[stall.vm], now);
        if (number % 2 == 0) continue;
        const bool ends_file = archive.is_due_to_rotate() || number + 1 == catches;
        if (ends_file || now > counted + 300 * second) {
            count_exits(archive.writer(), std::exchange(counted, now), now);
            archive.set_counted_until(now);
        }
        archive.checkpoint(now);
        if (ends_file && number + 1 < catches) archive.rotate(now);
    }
    archive.finish(now);
} catch (const std::exception& error) {
    return fprintf(stderr, "%s\n", error.what()), 1;
}
