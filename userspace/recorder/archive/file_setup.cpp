// SPDX-License-Identifier: GPL-2.0
#include "recorder/archive/file_setup.h"

#include "sources/cpus.h"

namespace kvmpt {
using namespace perfdata;
namespace {

// perf kvm stat names exits by this vendor, so it follows KVM and not the CPU.
std::string cpu_id(const CpuModel& cpu, u8 isa) {
    return fmt::format("{},{},{},{}", isa == isa_vmx ? "GenuineIntel" : "AuthenticAMD", cpu.family,
                       cpu.model, cpu.stepping);
}

}  // namespace

RecordingWriter::Setup describe_file(const RecordOptions& options, const Host& host, u8 isa,
                                     std::optional<Clock> clock) {
    RecordingWriter::Setup setup{.info = {.run = wall_clock_now(),
                                          .slower_than = options.slower_than,
                                          .pt = host.pt.has_value(),
                                          .guest_state = options.guest_state,
                                          .trace_guest = options.trace_guest},
                                 .isa = isa,
                                 .clock = clock};
    if (host.pt && clock) {
        setup.pt_attr = host.pt->attr(options.trace_guest);
        setup.pt_info = host.pt->info(*clock, options.snapshot || options.slower_than);
    }
    const u32 cpu_count = *possible_cpus().rbegin() + 1;
    setup.features = {{feature_hostname, encode_text(read_line("/proc/sys/kernel/hostname"))},
                      {feature_osrelease, encode_text(host.kernel)},
                      {feature_arch, encode_text("x86_64")},
                      {feature_nrcpus, Builder().put(cpu_count, u32(host.cpus)).bytes()},
                      {feature_cpudesc, encode_text(cpu_name())},
                      {feature_cpuid, encode_text(cpu_id(host.cpu, isa))}};
    return setup;
}

}  // namespace kvmpt
