// SPDX-License-Identifier: GPL-2.0
// Hosts that the emulators cannot be.
#include "host/host.h"

#include <bpf/btf.h>

#include "base/temporary_directory.h"
#include "expect.h"
#include "host/checks.h"
#include "recorder/placement.h"
#include "sources/cpus.h"

namespace kvmpt {
namespace {

using testing::HasSubstr;

Host ready() {
    return {.kernel = "6.12.1-amd64",
            .has_kvm = true,
            .module_loaded = true,
            .module = ModuleInfo{KVMPT_RELEASE, KVMPT_FEATURE_PT_WITH_KVM},
            .can_monitor = true,
            .is_admin = true,
            .can_lock_memory = true,
            .cpus = 2,
            .pt = PtUnit{},
            .can_read_kcore = true,
            .sees_kernel_addresses = true};
}

std::string complaints(void (*change)(Host&)) {
    Host host = ready();
    change(host);
    std::string text;
    for (const std::vector<Check>& checks : {check_basics(host), check_pt(host, mib)})
        for (const Check& one : checks)
            if (one.grade != Check::Grade::ok) text += one.message() + "\n";
    return text;
}

TEST(Checks, NameTheCauseAndTheRemedy) {
    EXPECT_EQ(complaints([](Host&) {}), "");
    EXPECT_THAT(complaints([](Host& host) { host.has_kvm = false; }),
                HasSubstr("modprobe kvm_intel"));
    EXPECT_THAT(complaints([](Host& host) { host.pt_for_guests = true; }), HasSubstr("pt_mode=0"));
    EXPECT_THAT(complaints([](Host& host) { host.module->features = 0; }),
                HasSubstr("while VMX is on"));
    EXPECT_THAT(complaints([](Host& host) { host.stable_tsc = false; }), HasSubstr("tsc=reliable"));
    EXPECT_THAT(complaints([](Host& host) { host.pt = PtUnit{.cpus_without = {4, 5, 6}}; }),
                HasSubstr("CPUs 4-6"));
    EXPECT_THAT(complaints([](Host& host) {
                    host.can_read_kcore = false, host.lockdown = "confidentiality";
                }),
                HasSubstr("lockdown=integrity"));
}

TEST(Checks, SayWhyThereIsNoModule) {
    EXPECT_THAT(
        complaints([](Host& host) { host.module_loaded = false, host.kernel = "5.10.0-9-amd64"; }),
        HasSubstr("needs Linux 6.1 or later, not 5.10"));
    EXPECT_THAT(
        complaints([](Host& host) {
            host.module_loaded = false, host.signatures_enforced = true;
            host.kernel = "6.1.0-9-amd64", host.load_failure = "Module kvmpt not found";
        }),
        testing::AllOf(HasSubstr("linux-headers-6.1.0-9"), testing::Not(HasSubstr("mokutil"))));
}

TEST(Checks, CallAKernelUntestedButLetItRecord) {
    const auto verdict_on = [](const char* release) {
        Host host = ready();
        host.kernel = release;
        const std::vector<Check> checks = check_basics(host);
        require(checks);
        return std::ranges::find(checks, "kernel", &Check::name)->text;
    };
    EXPECT_THAT(verdict_on("6.1.0-40-amd64"), HasSubstr("is of a tested series"));
    EXPECT_THAT(verdict_on("6.14.8-2-pve"), testing::EndsWith("is untested"));
    EXPECT_THAT(verdict_on("10.0.1"), HasSubstr("is untested, and newer"));
}

TEST(Checks, RefuseTheModuleOfAnotherRelease) {
    Host host = ready();
    host.module->release = "0.2.0";
    EXPECT_REFUSAL(require(check_basics(host)), "module is of kvmpt 0.2.0");
    EXPECT_REFUSAL(require(check_basics(host)), "sudo modprobe -r kvmpt");
}

TEST(Checks, SayThatSkylakeSharesPtWithLbr) {
    Host host = ready();
    const auto advice = [&] {
        const std::vector<Check> checks = check_pt(host, mib);
        return std::ranges::find(checks, "pt_free", &Check::name)->message();
    };
    host.cpu = {.family = 6, .model = 0x55};
    EXPECT_THAT(advice(), HasSubstr("guests get no LBR"));
    host.cpu = {.family = 6, .model = 0x6a};
    EXPECT_THAT(advice(), testing::Not(HasSubstr("LBR")));
}

TEST(Cpus, IsolatedOnesComeFromEachMechanism) {
    const TemporaryDirectory sysfs;
    fs::create_directories(sysfs.path() / "devices/system/cpu");
    fs::create_directories(sysfs.path() / "fs/cgroup");
    write_file(sysfs.path() / "devices/system/cpu/nohz_full", "(null)\n");
    EXPECT_THAT(isolated_cpus(sysfs.path()), testing::IsEmpty());
    write_file(sysfs.path() / "devices/system/cpu/nohz_full", "2-3\n");
    write_file(sysfs.path() / "devices/system/cpu/isolated", "3,5\n");
    write_file(sysfs.path() / "fs/cgroup/cpuset.cpus.isolated", "7\n");
    EXPECT_THAT(isolated_cpus(sysfs.path()), testing::ElementsAre(2, 3, 5, 7));
}

TEST(Placement, AvoidsPinnedCpusWhereThereAreOthers) {
    using Cpus = std::set<u32>;
    EXPECT_EQ(cpus_to_use({0, 1, 2, 3}, {Cpus{1}, Cpus{2, 3}}), Cpus{0});
    EXPECT_EQ(cpus_to_use({0, 1, 2}, {Cpus{0}, Cpus{1, 2}}), (Cpus{1, 2}));
    EXPECT_EQ(cpus_to_use({0, 1}, {Cpus{0}, Cpus{1}}), (Cpus{0, 1}));
}

void save_as_vmlinux(const btf* types, const TemporaryDirectory& directory) {
    u32 size = 0;
    const auto* bytes = static_cast<const char*>(btf__raw_data(types, &size));
    write_file(directory.path() / "vmlinux", {bytes, size});
}

TEST(Prototypes, RingLockThatCanSleepKeepsStacksOff) {
    const auto stacks_with = [](const char* kind_of_lock) {
        const Owned<btf, btf__free> types(btf__new_empty());
        const int inner = btf__add_struct(types.get(), kind_of_lock, 0);
        const int lock = btf__add_struct(types.get(), "spinlock", 0);
        btf__add_field(types.get(), "lock", inner, 0, 0);
        const int alias = btf__add_typedef(types.get(), "spinlock_t", lock);
        btf__add_struct(types.get(), "bpf_ringbuf", 0);
        btf__add_field(types.get(), "spinlock", alias, 0, 0);
        const TemporaryDirectory directory;
        save_as_vmlinux(types.get(), directory);
        Host host = ready();
        host.has_btf = true;
        host.ring_lock_can_sleep = can_ring_lock_sleep(directory.path());
        return check_stacks(host);
    };
    EXPECT_EQ(stacks_with("qspinlock").grade, Check::Grade::ok);
    EXPECT_THAT(stacks_with("rt_mutex_base").message(), HasSubstr("real-time kernel can hang"));
}

TEST(Prototypes, ChangedTracepointIsFound) {
    const Owned<btf, btf__free> types(btf__new_empty());
    const int number = btf__add_int(types.get(), "int", 4, 0),
              function = btf__add_func_proto(types.get(), 0);
    btf__add_func_param(types.get(), "data", number);
    btf__add_func_param(types.get(), "vcpu_id", number);
    btf__add_typedef(types.get(), "btf_trace_kvm_entry", btf__add_ptr(types.get(), function));

    const TemporaryDirectory directory;
    save_as_vmlinux(types.get(), directory);
    EXPECT_THAT(compare_prototypes(directory.path()), HasSubstr("kvm_entry takes (32)"));
}

}  // namespace
}  // namespace kvmpt
