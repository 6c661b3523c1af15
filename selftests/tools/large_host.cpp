// SPDX-License-Identifier: GPL-2.0
// Usage: large_host DIRECTORY
// Runs the service's own code natively, over a made-up host with 256 CPUs and 500 VMs of two vCPUs.
// Prints the percentage of one CPU that it takes, the MiB that it shares with the probes, and the
// MiB an hour that it writes.
#include <fmt/format.h>
#include <linux/kvm.h>

#include <random>

#include "../unit/fake_probes.h"
#include "recorder/recorder.h"
#include "recorder/sinks/flight_sink.h"
#include "recorder/sinks/metrics_sink.h"

using namespace kvmpt;

namespace {

constexpr u32 cpus = 256, vcpus = 1000, first_tid = 1000, hlt = 12;
constexpr u64 threshold = 10 * millisecond, poll_period = threshold / 2, duration = 240 * second;
constexpr std::array<u32, 7> reasons{1, 10, 30, 31, 32, 48, 49};

// Each vCPU is woken, makes one more exit and halts again, so that every poll finds news of all.
u64 run_vcpus(FakeProbes& probes, u64 now, std::minstd_rand& random) {
    u64 latest = now;
    for (u32 vcpu = 0; vcpu < vcpus; ++vcpu) {
        Event event{.time = now,
                    .pid = first_tid + vcpu / 2 * 2,
                    .tid = first_tid + vcpu,
                    .vm = 1 + vcpu / 2,
                    .vcpu = u16(vcpu % 2),
                    .cpu = u16(vcpu % cpus)};
        const auto add = [&](Kind kind, u64 value = 0, u8 flags = 0) {
            event.time += 300 + random() % (1000 << random() % 6);
            event.kind = kind;
            event.value = value;
            event.flags = flags;
            probes.take(event);
        };
        add(Kind::wake);
        add(Kind::switch_in);
        add(Kind::halt_end, forever);
        add(Kind::entry);
        event.time += millisecond;
        add(Kind::exit, reasons[random() % reasons.size()], flag_vmx);
        add(Kind::entry);
        add(Kind::exit, hlt, flag_vmx);
        add(Kind::switch_out, u64(Kind::halt_sleep));
        latest = std::max(latest, event.time);
    }
    return latest;
}

u64 cpu_time() {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * second + time.tv_nsec;
}

}  // namespace

int main(int, char** arguments) try {
    const fs::path directory = arguments[1];
    Losses losses;
    FakeProbes probes({threshold, Sampler::sample_after(threshold), true}, cpus, losses);
    const RecordOptions options{.output = directory / "large.data", .slower_than = threshold};
    ProcessTable processes({}, ProcessTable::Code::of_none);
    Archive archive({.file = {.info = {.slower_than = threshold}, .isa = isa_vmx}}, options,
                    probes.vms(), processes, losses);
    TraceCapture no_trace;
    FlightSink flight(probes, archive, no_trace, losses, {threshold});
    MetricsSink metrics(probes.vms(), losses,
                        {.path = directory / "large.prom", .launch = std::launch::deferred});
    Recorder recorder(probes, {&flight, &metrics});
    recorder.start();

    std::minstd_rand random(1);
    u64 spent = 0;
    for (u64 now = 100 * second; recorder.elapsed() < duration; now += poll_period) {
        probes.pass_time_until(run_vcpus(probes, now, random));
        const u64 before = cpu_time();
        recorder.step();
        spent += cpu_time() - before;
    }
    recorder.finish();
    if (losses.any() || flight.snapshots()) throw Error("the host was to have no stall");
    const kvmpt_settings& settings = probes.area().settings();
    const u64 shared =
        kvmpt_area_size(&settings, cpus) + u64(cpus) * settings.ring_slots * sizeof(kvmpt_record);
    fmt::print("{:.2f} {} {}\n", 100.0 * double(spent) / duration, shared / mib,
               archive.bytes_written() * (3600 * second / duration) / mib);
} catch (const std::exception& error) {
    return fprintf(stderr, "%s\n", error.what()), 1;
}
