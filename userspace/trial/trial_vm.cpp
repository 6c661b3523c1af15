// SPDX-License-Identifier: GPL-2.0
#include "trial/trial_vm.h"

#include <immintrin.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/files.h"
#include "base/units.h"

// The program exports these two, so that they keep their names when it is stripped.
extern "C" {

[[gnu::noinline]] void kvmpt_planted_step() {
    using namespace kvmpt;
    // Pausing keeps the trace small.
    for (const u64 end = monotonic_now() + 500 * microsecond; monotonic_now() < end;)
        for (int i = 0; i < 16; ++i) _mm_pause();
}

[[gnu::noinline]] kvmpt::u64 kvmpt_planted_stall() {
    using namespace kvmpt;
    const u64 began = monotonic_now();
    for (u64 step = 0; step < trial::planted_steps; ++step) kvmpt_planted_step();
    return monotonic_now() - began;
}
}

namespace kvmpt::trial {
namespace {

// In real mode. Its branches would fill a trace that was not paused.
constexpr auto guest_code = std::to_array<u8>({
    0xb9, port_writes % 256, port_writes / 256,  // mov cx, port_writes
    0xb3, 200,                                   // again: mov bl, 200
    0xfe, 0xcb,                                  // spin: dec bl
    0x75, 0xfc,                                  // jnz spin
    0xe6, 0x10,                                  // out 0x10, al
    0xe2, 0xf6,                                  // loop again
    0xf4,                                        // hlt
});
// A CPU starts 16 bytes below 4 GiB.
constexpr u64 last_page = 4 * gib - page_size, reset_offset = page_size - 16;
constexpr u64 task_segment = 0xfffbd000;
static_assert(guest_code.size() <= page_size - reset_offset);

int control(const Fd& object, unsigned long request, auto argument) {
    return check(ioctl(object.get(), request, argument), "set up a VM");
}

Mapping map(const Fd& file, u64 size) {
    Mapping mapping(file.get(), size, PROT_READ | PROT_WRITE);
    check(mapping ? 0 : -1, "map a VM's memory");
    return mapping;
}

}  // namespace

u64 run_vm() {
    const Fd kvm(check(open("/dev/kvm", O_RDWR | O_CLOEXEC), "open /dev/kvm"));
    const Fd vm(control(kvm, KVM_CREATE_VM, 0));
    const Fd backing(check(memfd_create("guest", MFD_CLOEXEC), "make a VM's memory"));
    check(ftruncate(backing.get(), page_size), "make a VM's memory");
    const Mapping memory = map(backing, page_size);
    std::ranges::copy(guest_code, &memory.bytes()[reset_offset]);
    const kvm_userspace_memory_region region{.guest_phys_addr = last_page,
                                             .memory_size = page_size,
                                             .userspace_addr = u64(memory.bytes().data())};
    control(vm, KVM_SET_TSS_ADDR, task_segment);
    control(vm, KVM_SET_USER_MEMORY_REGION, &region);
    const Fd vcpu(control(vm, KVM_CREATE_VCPU, 0));
    const Mapping shared = map(vcpu, control(kvm, KVM_GET_VCPU_MMAP_SIZE, 0));
    const auto& run = *reinterpret_cast<const kvm_run*>(shared.bytes().data());

    u64 stall = 0;
    for (u64 writes = 0;; ++writes) {
        check(TEMP_FAILURE_RETRY(ioctl(vcpu.get(), KVM_RUN, 0)), "run a VM");
        if (run.exit_reason == KVM_EXIT_HLT) return stall;
        if (run.exit_reason != KVM_EXIT_IO)
            throw Error("the VM stopped with KVM's exit reason {}", run.exit_reason);
        if (writes == port_writes / 2) stall = kvmpt_planted_stall();
    }
}

}  // namespace kvmpt::trial
