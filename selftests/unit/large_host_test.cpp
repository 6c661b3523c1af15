// SPDX-License-Identifier: GPL-2.0
// What goes wrong only on hosts that are large, or newer than the emulator.
#include <linux/kvm.h>

#include "events.h"
#include "expect.h"
#include "fake_probes.h"
#include "recorder/recorder.h"
#include "recorder/sink.h"

namespace kvmpt {
namespace {

TEST(LargeHosts, KeepCountingInTheKernelAfterEveryVcpuHasBooted) {
    constexpr u32 cpus = 64, vcpus = 12 * cpus, reasons_of_a_boot = 17;
    Losses losses;
    FakeProbes probes({10 * millisecond, millisecond}, cpus, losses);
    Recorder recorder(probes, {});
    recorder.start();
    u64 now = 100 * second;
    const auto add_exit = [&](u32 vcpu, u32 reason) {
        for (Event event : {at(++now, Kind::exit, reason, flag_vmx), at(++now, Kind::entry)}) {
            event.tid = event.vm = 1 + vcpu;
            probes.take(event);
        }
        now += millisecond;
    };
    const auto run_all = [&](u32 booted) {
        for (u32 vcpu = 0; vcpu < booted; ++vcpu) add_exit(vcpu, 1);
        recorder.step();
        probes.report_counts();
    };
    for (u32 vcpu = 0; vcpu < vcpus; ++vcpu) {
        for (u32 reason = 0; reason < reasons_of_a_boot; ++reason) add_exit(vcpu, 28 + reason);
        if (vcpu % 16 == 0) run_all(vcpu);
    }
    for (int round = 0; round < 5; ++round) run_all(vcpus);
    const u64 sent = probes.records_sent();
    run_all(vcpus);
    EXPECT_EQ(probes.records_sent(), sent);
}

TEST(LargeHosts, PinNoMoreForCpusThatCouldCome) {
    kvmpt_settings settings = settings_for(0, Counting{millisecond}, {}, 32);
    share_rings(settings, 32, 448);
    EXPECT_LE(448 * settings.ring_slots * sizeof(kvmpt_record), 128 * mib);
}

TEST(LargeHosts, HaltWithAmdsIdleHlt) { EXPECT_TRUE((Reason{0xa6, isa_svm}).is_halt()); }

TEST(FoundVcpus, AreThoseWhoseGuestWantsToRun) {
    const std::vector<found_vcpu> all{
        {.tid = 1, .reason_for_vmm = KVM_EXIT_IO, .is_asleep = true},
        {.tid = 2, .is_in_guest = true, .is_in_kvm = true, .is_on_cpu = true},
        {.tid = 3, .is_in_kvm = true, .is_blocking = true, .is_asleep = true},
        {.tid = 4, .reason_for_vmm = KVM_EXIT_HLT, .is_asleep = true},
        {.tid = 5, .is_in_kvm = true, .is_blocking = true, .awaits_page = true, .is_asleep = true},
        {.tid = 6, .is_in_kvm = true, .is_blocking = true},  // woken, and waiting for a CPU
        {.left_kvm = 1, .tid = 7, .reason_for_vmm = KVM_EXIT_IO},
        {.left_kvm = 2, .tid = 7, .reason_for_vmm = KVM_EXIT_HLT}};
    std::vector<u32> tids;
    for (const found_vcpu& vcpu : kept_waiting(all)) tids.push_back(vcpu.tid);
    EXPECT_THAT(tids, testing::ElementsAre(1, 5, 6));
}

}  // namespace
}  // namespace kvmpt
