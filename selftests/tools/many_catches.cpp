// SPDX-License-Identifier: GPL-2.0
// Usage: many_catches RECORDING CATCHES MEGABYTES
// Writes what the service would keep of a made-up host with 500 VMs, by the service's own code. The
// host's clock begins at 2026-12-28 00:00 UTC. Every ten seconds, a disk stalls two VMs at once.
#include <fmt/format.h>

#include "base/text.h"
#include "recorder/verdicts/verdicts.h"

using namespace kvmpt;

namespace {

constexpr u32 vm_count = 500, first_pid = 1000;
constexpr u64 midnight = 1'798'416'000 * second, step = 10 * second, threshold = 10 * millisecond;
constexpr Reason port_io{30, isa_vmx};

Stall stall_of(const Vm& vm, u64 begin, u64 length) {
    Stall stall{.begin = begin,
                .end = begin + length,
                .guest_since = begin - 1,
                .pid = vm.pid,
                .tid = vm.pid + 1,
                .vm = vm.serial,
                .reason = port_io};
    stall.split[Phase::blocked] = length;
    stall.stretches = {{stall.begin, stall.end, Phase::blocked, false}};
    return stall;
}

Chain chain_of(const Stall& stall) {
    const u64 time = stall.latency();
    const std::vector<Interval> spans{{stall.begin, stall.end}};
    const Hop read{.kind = Hop::Kind::asleep,
                   .tid = stall.pid,
                   .time = time,
                   .count = 1,
                   .sleep = Hop::Sleep::io,
                   .end = Hop::End::disk,
                   .name = "sda",
                   .spans = spans};
    const Hop lock{.kind = Hop::Kind::asleep,
                   .tid = stall.tid,
                   .time = time,
                   .count = 1,
                   .sleep = Hop::Sleep::lock,
                   .end = Hop::End::task,
                   .behind = {read},
                   .spans = spans};
    return {.tid = stall.tid, .begin = stall.begin, .hops = {lock}};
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
    Verdicts verdicts(archive, vms, processes, true, [](const Catch&) {});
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
        archive.writer().introduce(stall.vm);
        archive.writer().add(Note(stall));
        archive.mark_caught();
        verdicts.on_catch(stall, now);
        verdicts.on_chain({chain_of(stall)});
        archive.add_chain(chain_of(stall), {});
        if (number % 2 == 0) continue;
        const bool ends_file = archive.is_due_to_rotate() || number + 1 == catches;
        if (ends_file || now > counted + 300 * second) {
            count_exits(archive.writer(), std::exchange(counted, now), now);
            archive.set_counted_until(now);
            verdicts.finish();
        }
        archive.checkpoint(now);
        if (ends_file && number + 1 < catches) archive.rotate(now);
    }
    archive.finish(now);
} catch (const std::exception& error) {
    return fprintf(stderr, "%s\n", error.what()), 1;
}
