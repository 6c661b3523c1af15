// SPDX-License-Identifier: GPL-2.0
// Each kind of cause, with one other task and with several.
#include <linux/kvm.h>

#include "diagnose/own_time.h"
#include "events.h"
#include "expect.h"
#include "pt/decode/tree_builder.h"
#include "wording/names.h"

namespace kvmpt {
namespace {

using Home = Function::Home;
using Names = std::initializer_list<const char*>;
using testing::HasSubstr;
using testing::StartsWith;

// Builds a stall and its calls together. The parameter is how many other tasks take part.
class Causes : public testing::TestWithParam<u32> {
protected:
    Causes() {
        for (u32 i = 0; i < 3; ++i)
            facts_.task_names[first_other + i] = "other" + std::to_string(i);
    }

    void vmm(Names names) { enter(names, "qemu", Home::program); }
    void libc(Names names) { enter(names, "libc.so.6", Home::library); }
    void kernel(Names names) { enter(names, "kernel", Home::kernel); }
    void kvm(Names names) {
        phase_ = Phase::kvm;
        enter(names, "kvm", Home::kernel);
    }
    void leave(size_t frames) {
        for (; frames; --frames) {
            const u64 return_address = stack_.size();
            stack_.pop_back();
            tree_.apply({Step::Kind::ret, false, stall_.end, 0, return_address, 0, stack_.back()});
        }
    }
    void run(u64 time) { pass({.phase = phase_}, time); }

    // Three times 10 ms, with the other tasks in turn.
    void wait(Phase phase, bool is_for_page = false) {
        for (u32 i = 0; i < 3; ++i) {
            const Stretch stretch{.phase = phase,
                                  .on_cpu = false,
                                  .is_for_page = is_for_page,
                                  .other = Party::on_cpu(first_other + i % GetParam())};
            tree_.begin_absence({Absence::Kind::wait, stretch.wait().value()});
            pass(stretch, 10 * millisecond);
            tree_.apply({Step::Kind::resume, false, stall_.end, 0, 0, 0, stack_.back()});
        }
    }

    // A short preemption by each task, which must not change the cause.
    void be_disturbed() {
        for (u32 i = 0; i < GetParam(); ++i) {
            const Stretch stretch{
                .phase = Phase::waiting, .on_cpu = false, .other = Party::on_cpu(first_other + i)};
            tree_.begin_absence({Absence::Kind::wait, stretch.wait().value()});
            pass(stretch, millisecond);
            tree_.apply({Step::Kind::resume, false, stall_.end, 0, 0, 0, stack_.back()});
        }
    }

    void lose_trace(u64 time) {
        tree_.apply({.kind = Step::Kind::lost});
        run(time);
    }

    // Returns the text. With calls or without, the same part of the time must be to blame.
    std::string expect(OwnTime::Kind kind, Phase phase, u64 time) {
        const Call calls = tree_.finish();
        const OwnTime cause = own_time_of(stall_, &calls);
        EXPECT_EQ(cause.kind, kind);
        EXPECT_EQ(cause.phase, phase);
        EXPECT_EQ(own_time_of(stall_).phase, phase);
        EXPECT_NEAR(cause.time, time, 20 * microsecond);
        return text_of(cause, facts_);
    }

    static std::string others() {
        return GetParam() == 1 ? "other0 (tid 100)" : "other0 (tid 100) and 2 others";
    }

private:
    static constexpr u32 first_other = 100;

    void enter(Names names, const char* object, Home home) {
        for (const char* name : names) {
            const Step::Kind kind = stack_.empty() ? Step::Kind::resume : Step::Kind::call;
            stack_.push_back(&*functions_.insert(function_for(name, object, home)).first);
            tree_.apply({kind, true, stall_.end, 0, 0, stack_.size(), stack_.back()});
            run(microsecond);
        }
    }

    void pass(Stretch stretch, u64 time) {
        stretch.begin = stall_.end;
        stretch.end = stall_.end += time;
        stall_.stretches.push_back(stretch);
        stall_.split[stretch.phase] += time;
        tree_.spend(stall_.end, stretch.phase);
    }

    Facts facts_;
    Stall stall_;
    Phase phase_ = Phase::vmm;
    std::set<Function> functions_;
    std::vector<const Function*> stack_;
    std::vector<Slice> slices_;
    AbsenceNamer namer_ = absence_namer(facts_);
    TreeBuilder tree_{0, forever, slices_, namer_};
};

INSTANTIATE_TEST_SUITE_P(OtherTasks, Causes, testing::Values(1, 3));

constexpr u64 thirty = 30 * millisecond;

TEST_P(Causes, Preempted) {
    kvm({"kvm_arch_vcpu_ioctl_run"});
    kernel({"xfer_to_guest_mode_handle_work", "schedule", "__schedule"});
    wait(Phase::waiting);
    EXPECT_EQ(expect(OwnTime::Kind::waiting, Phase::waiting, thirty),
              "waiting for a CPU behind " + others());
}

TEST_P(Causes, Lock) {
    vmm({"kvm_cpu_exec", "prepare_mmio_access", "qemu_mutex_lock_iothread_impl"});
    libc({"pthread_mutex_lock"});
    kernel({"__x64_sys_futex", "futex_wait", "schedule", "__schedule"});
    wait(Phase::blocked);
    EXPECT_EQ(expect(OwnTime::Kind::lock, Phase::blocked, thirty),
              "on a lock in the VMM, in prepare_mmio_access, blocked until woken by " + others());
}

TEST_P(Causes, BlockedInTheVmm) {
    vmm({"kvm_cpu_exec", "serial_write"});
    kernel({"__x64_sys_write", "pipe_write", "schedule", "__schedule"});
    wait(Phase::blocked);
    EXPECT_EQ(expect(OwnTime::Kind::blocked, Phase::blocked, thirty),
              "in the VMM, in serial_write, blocked until woken by " + others());
}

TEST_P(Causes, BlockedInKvm) {
    vmm({"kvm_cpu_exec"});
    kvm({"kvm_arch_vcpu_ioctl_run", "kvm_io_bus_register_dev"});
    kernel({"wait_for_completion", "schedule", "__schedule"});
    wait(Phase::blocked);
    EXPECT_THAT(expect(OwnTime::Kind::blocked, Phase::blocked, thirty),
                StartsWith("in KVM, in kvm_io_bus_register_dev, "));
}

TEST_P(Causes, PageFaultThatSleeps) {
    kvm({"kvm_arch_vcpu_ioctl_run", "kvm_mmu_page_fault"});
    kernel({"handle_userfault", "schedule", "__schedule"});
    wait(Phase::blocked);
    EXPECT_THAT(expect(OwnTime::Kind::page_fault, Phase::blocked, thirty),
                HasSubstr("guest memory, in handle_userfault"));
}

TEST_P(Causes, FetchedPageThatIsGoneAgain) {
    kvm({"kvm_arch_vcpu_ioctl_run", "kvm_arch_async_page_ready", "direct_page_fault"});
    kernel({"handle_userfault", "schedule", "__schedule"});
    wait(Phase::blocked);
    EXPECT_THAT(expect(OwnTime::Kind::page_fault, Phase::blocked, thirty),
                HasSubstr("guest memory, in handle_userfault"));
}

TEST_P(Causes, PageThatKvmFetches) {
    kvm({"kvm_arch_vcpu_ioctl_run", "kvm_vcpu_block"});
    wait(Phase::blocked, true);
    EXPECT_EQ(expect(OwnTime::Kind::page_fault, Phase::blocked, thirty),
              "in a host page fault on guest memory, waiting for the page");
}

TEST_P(Causes, PageFaultOfTheVmm) {
    vmm({"kvm_cpu_exec", "virtio_queue_notify"});
    kernel({"asm_exc_page_fault", "do_swap_page", "schedule", "__schedule"});
    wait(Phase::blocked);
    EXPECT_THAT(expect(OwnTime::Kind::vmm_exception, Phase::blocked, thirty),
                HasSubstr("of the VMM, in virtio_queue_notify"));
}

TEST_P(Causes, WorkInTheVmm) {
    vmm({"kvm_cpu_exec", "disk_write"});
    libc({"memcpy"});
    run(thirty);
    be_disturbed();
    EXPECT_EQ(expect(OwnTime::Kind::vmm, Phase::vmm, thirty), "in the VMM, in disk_write");
}

TEST_P(Causes, WorkInKvm) {
    kvm({"kvm_arch_vcpu_ioctl_run", "kvm_mmu_page_fault", "x86_emulate_instruction"});
    run(thirty);
    be_disturbed();
    EXPECT_EQ(expect(OwnTime::Kind::kvm, Phase::kvm, thirty), "in KVM, in x86_emulate_instruction");
}

TEST_P(Causes, InterruptInManyPlaces) {
    vmm({"kvm_cpu_exec"});
    for (const char* place : {"one", "two", "three", "four", "five", "six"}) {
        vmm({place});
        kernel({"asm_common_interrupt", "nic_poll"});
        run(thirty / 6);
        leave(3);
    }
    be_disturbed();
    EXPECT_EQ(expect(OwnTime::Kind::interrupt, Phase::vmm, thirty),
              "in a host interrupt, in nic_poll");
}

TEST_P(Causes, Spread) {
    vmm({"one"});
    for (const char* root : {"two", "three", "four", "five"}) {
        run(thirty / 4);
        be_disturbed();
        lose_trace(0);
        vmm({root});
    }
    EXPECT_EQ(expect(OwnTime::Kind::spread, Phase::vmm, thirty),
              "in the VMM, spread over many functions");
}

TEST_P(Causes, GapInTheTrace) {
    vmm({"kvm_cpu_exec"});
    be_disturbed();
    lose_trace(thirty);
    EXPECT_EQ(expect(OwnTime::Kind::vmm, Phase::vmm, thirty),
              "in the VMM, in a gap: trace lost or overwritten");
}

TEST(CausesFromEvents, IdleCpuIsNotBlamed) {
    const Stall stall =
        stalls_of({at(1, Kind::entry), at(10, Kind::exit),
                   at(20, Kind::switch_out, 0, flag_preempted), at(20, Kind::switch_in, 0, 0, 0),
                   at(90 * millisecond, Kind::switch_in), at(90 * millisecond + 10, Kind::entry)})
            .at(0);
    EXPECT_EQ(text_of(own_time_of(stall), {}), "waiting for a CPU that stayed idle");
}

TEST(CausesFromEvents, ThousandsOfWaitsKeepTheirTasks) {
    std::vector<Event> events{at(1, Kind::entry), at(2, Kind::exit)};
    for (u64 i = 1; i <= 3000; ++i)
        events.insert(events.end(), {at(100 * i, Kind::switch_out, 0, flag_preempted),
                                     at(100 * i, Kind::switch_in, 0, 0, 100 + i % 3),
                                     at(100 * i + 90, Kind::switch_in)});
    const OwnTime cause = own_time_of(stalls_of(events).at(0));
    ASSERT_EQ(cause.others.size(), 3U);
    for (const Share& share : cause.others) EXPECT_EQ(share.time, 1000U * 90);
}

}  // namespace
}  // namespace kvmpt
