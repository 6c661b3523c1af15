// SPDX-License-Identifier: GPL-2.0
// Hosts that the emulators cannot be.
#include <bpf/btf.h>

#include "expect.h"
#include "host/checks.h"
#include "host/prototypes.h"

namespace kvmpt {
namespace {

using testing::HasSubstr;

Host ready() {
    return {.has_kvm = true,
            .module_loaded = true,
            .module = ModuleInfo{"0.1.0", KVMPT_FEATURE_PT_WITH_KVM},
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
    EXPECT_THAT(complaints([](Host& host) { host.module = ModuleInfo(); }),
                HasSubstr("while VMX is on"));
    EXPECT_THAT(complaints([](Host& host) { host.stable_tsc = false; }), HasSubstr("tsc=reliable"));
    EXPECT_THAT(complaints([](Host& host) {
                    host.pt = PtUnit{.cpus_without = {4, 5, 6}};
                }),
                HasSubstr("CPUs 4-6"));
    EXPECT_THAT(complaints([](Host& host) {
                    host.can_read_kcore = false, host.lockdown = "confidentiality";
                }),
                HasSubstr("lockdown=integrity"));
}

TEST(Checks, SayWhyThereIsNoModule) {
    EXPECT_THAT(complaints([](Host& host) {
                    host.module_loaded = false, host.kernel = "6.10.11+bpo-amd64";
                }),
                HasSubstr("supports Linux 6.1 and 6.12, not 6.10"));
    EXPECT_THAT(
        complaints([](Host& host) {
            host.module_loaded = false, host.signatures_enforced = true;
            host.kernel = "6.1.0-9-amd64", host.load_failure = "Module kvmpt not found";
        }),
        testing::AllOf(HasSubstr("linux-headers-6.1.0-9"), testing::Not(HasSubstr("mokutil"))));
}

TEST(Prototypes, ChangedTracepointIsFound) {
    const Owned<btf, btf__free> types(btf__new_empty());
    const int number = btf__add_int(types.get(), "int", 4, 0),
              function = btf__add_func_proto(types.get(), 0);
    btf__add_func_param(types.get(), "data", number);
    btf__add_func_param(types.get(), "vcpu_id", number);
    btf__add_typedef(types.get(), "btf_trace_kvm_entry", btf__add_ptr(types.get(), function));

    const TemporaryDirectory directory;
    u32 size = 0;
    const auto* bytes = static_cast<const char*>(btf__raw_data(types.get(), &size));
    write_file(directory.path() / "vmlinux", {bytes, size});
    EXPECT_THAT(compare_prototypes(directory.path()), HasSubstr("kvm_entry takes (32, "));
}

}  // namespace
}  // namespace kvmpt
