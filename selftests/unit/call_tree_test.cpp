// SPDX-License-Identifier: GPL-2.0
#include <fmt/format.h>

#include "expect.h"
#include "pt/decode/exit_decoder.h"
#include "report/views/json_parts.h"

namespace kvmpt {
namespace {

using enum Step::Kind;

// Each step lasts 1 ns.
class Tree : public testing::Test {
protected:
    // The step goes to the function's start if it has no other address.
    void step(Step::Kind kind, const char* symbol, u64 to = 0, u64 return_address = 0) {
        const bool is_library = std::string_view(symbol).ends_with("longjmp");
        const Function* function =
            &*functions_
                  .insert(is_library ? function_for(symbol, "libc", Function::Home::library)
                                     : function_for(symbol, "kernel", Function::Home::kernel))
                  .first;
        const Step next{kind, !to, now_, 0, to ? to : 1000, return_address, function, to != 0};
        if (!lead_.empty()) return add_to_lead(lead_, next);
        builder_.apply(next);
        builder_.spend(++now_, Phase::kvm);
    }

    // The steps up to come_back() bear one timestamp, from before the thread has the CPU again.
    void wait_with_coarse_time() { wait(), lead_ = {{lost}}; }
    void timestamp() { builder_.skip(++now_); }
    void come_back() {
        for (const Step& early : std::exchange(lead_, {})) builder_.apply(early);
        builder_.spend(++now_, Phase::kvm);
    }

    void gap() {
        builder_.apply({overflow});
        builder_.spend(++now_, Phase::kvm);
    }

    void pause_trace() { builder_.apply({Step::Kind::pause}); }

    void wait(Wait::Kind kind = Wait::Kind::cpu) {
        builder_.begin_absence({Absence::Kind::wait, {kind}});
    }

    std::string shape() { return shape_of(builder_.finish().children); }

private:
    static std::string shape_of(const std::vector<Call>& calls) {
        std::string text;
        for (const Call& one : calls)
            text += fmt::format("{}{}:{}({})", one.kind == Call::Kind::interrupt ? "!" : "",
                                one.name, one.total, shape_of(one.children));
        return text;
    }

    std::set<Function> functions_;
    std::vector<Step> lead_;
    std::vector<Slice> slices_;
    u64 now_ = 0;
    AbsenceNamer namer_ = [](const Absence&) { return "gap"; };
    TreeBuilder builder_{0, forever, slices_, namer_};
};

TEST_F(Tree, LearnsCallersFromReturns) {
    step(resume, "inner"), step(ret, "outer.cold", 1), step(call, "next", 0, 2),
        step(ret, "outer", 2);
    EXPECT_EQ(shape(), "outer:4(inner:1()next:1())");
}

TEST_F(Tree, SeesThroughRetpolinesAndReturnThunks) {
    step(resume, "caller"), step(call, "__x86_indirect_thunk_rax", 0, 10),
        step(call, "__x86_indirect_thunk_rax", 0, 20);
    step(ret, "handler", 30), step(jump, "__x86_return_thunk"), step(ret, "caller", 10);
    EXPECT_EQ(shape(), "caller:6(handler:2())");
}

TEST_F(Tree, MarksInterrupts) {
    step(resume, "busy"), step(interrupt, "asm_sysvec_reschedule_ipi", 0, 5),
        step(far_return, "busy", 5);
    EXPECT_EQ(shape(), "busy:3(!asm_sysvec_reschedule_ipi:1())");
}

TEST_F(Tree, IgnoresCallsThatClearThePredictor) {
    step(resume, "entry"), step(call, "clear_bhb_loop", 0, 1), step(call, "clear_bhb_loop", 7, 2);
    step(jump, "its_return_thunk"), step(ret, "clear_bhb_loop", 2), step(ret, "entry", 1);
    EXPECT_EQ(shape(), "entry:6(clear_bhb_loop:4())");
}

TEST_F(Tree, StaysWholeAcrossAGap) {
    step(resume, "main"), step(call, "a", 0, 1), step(call, "b", 0, 2), gap();
    step(resume, "d", 9), step(ret, "c", 8), step(ret, "a", 7), step(ret, "main", 1);
    EXPECT_EQ(shape(), "main:8(a:6(b:2(gap:1())c:2(d:1())))");
}

TEST_F(Tree, StaysWholeWhenTheTraceIsStoppedAndStarted) {
    step(resume, "main"), step(call, "flush", 0, 1), step(call, "stop", 0, 2);
    step(call, "write_msr", 0, 3), pause_trace(), step(resume, "write_msr", 4);
    step(ret, "start", 5), step(ret, "main", 1);
    EXPECT_EQ(shape(), "main:7(flush:3(stop:2(write_msr:1()))start:2(write_msr:1()))");
}

TEST_F(Tree, StaysInAnInterruptOfTheCodeThatStartsTheTrace) {
    step(resume, "start"), step(call, "write_msr", 0, 1), step(interrupt, "nmi", 0, 2);
    step(call, "write_msr", 0, 3), pause_trace(), step(resume, "write_msr", 4);
    step(ret, "start", 5), step(ret, "nmi", 6), step(far_return, "write_msr", 2);
    step(ret, "start", 1);
    EXPECT_EQ(shape(), "start:9(write_msr:7(!nmi:5(write_msr:1()start:2(write_msr:1()))))");
}

TEST_F(Tree, LeavesAnInterruptWhoseEndIsInAGap) {
    step(resume, "main"), step(call, "work", 0, 1), step(interrupt, "tick", 0, 2), gap();
    step(resume, "next", 3), step(ret, "main", 4);
    EXPECT_EQ(shape(), "main:6(work:3(!tick:2(gap:1()))next:1())");
}

TEST_F(Tree, DoubtsTheCallersOfWhatReturnsElsewhereAfterAGap) {
    step(resume, "main"), step(call, "halt", 0, 1), step(call, "schedule", 0, 2), gap();
    step(resume, "schedule", 3), step(ret, "yield", 4), step(ret, "work", 5), step(ret, "main", 6);
    EXPECT_EQ(shape(), "main:8(halt:4(schedule:3(gap:1()))work:2(yield:1()))");
}

TEST_F(Tree, TakesAnotherSystemCallAfterAGapForNoFixUp) {
    step(resume, "main"), step(call, "unlock", 0, 1), step(far_call, "syscall", 0, 2), gap();
    step(resume, "syscall", 3), step(far_return, "ioctl", 4), step(ret, "main", 5);
    EXPECT_EQ(shape(), "main:7(unlock:4(syscall:3(gap:1()))ioctl:1())");
}

TEST_F(Tree, BeginsInAnInterruptOfAThunk) {
    step(resume, "nmi"), step(far_return, "__x86_return_thunk", 1), step(ret, "main", 2);
    EXPECT_EQ(shape(), "main:3(nmi:2())");
}

TEST_F(Tree, LeavesTheSchedulerBeforeItsCallers) {
    step(resume, "iterate"), step(call, "__schedule", 0, 1), wait(), step(resume, "clock", 2);
    step(ret, "iterate", 3), step(ret, "__schedule", 4), step(ret, "iterate", 1);
    EXPECT_EQ(shape(), "iterate:6(__schedule:4(gap:0()iterate:2(clock:1())))");
}

TEST_F(Tree, GrowsNoDeeperWithEachPreemptionUnderCoarseTimestamps) {
    step(resume, "work");
    for (int i = 0; i < 3; ++i) {
        step(interrupt, "tick", 0, 1), step(call, "__schedule", 0, 2), wait_with_coarse_time();
        step(resume, "start", 3), step(ret, "__schedule", 4), step(ret, "tick", 2);
        step(far_return, "work", 1), come_back();
    }
    EXPECT_EQ(shape(), "work:10(!tick:6(__schedule:3(gap:0())))");
}

TEST_F(Tree, KeepsTheCallsThatCoarseTimestampsPutBeforeASwitch) {
    step(resume, "run"), step(call, "__schedule", 0, 1), wait_with_coarse_time();
    step(ret, "__schedule", 2), step(jump, "__x86_return_thunk"), step(ret, "run", 1);
    step(call, "next", 0, 3), come_back(), step(ret, "run", 3);
    EXPECT_EQ(shape(), "run:4(__schedule:1(gap:0())next:1())");
}

TEST_F(Tree, TakesNoStepsOfTheTaskBeforeASwitch) {
    step(resume, "run"), step(call, "__schedule", 0, 1), wait_with_coarse_time();
    step(ret, "__schedule", 2), step(ret, "stranger", 3), step(call, "__schedule", 0, 4);
    step(call, "__switch_to_asm", 0, 5), step(ret, "__schedule", 5), step(ret, "run", 1);
    come_back();
    EXPECT_EQ(shape(), "run:3(__schedule:1(gap:0()))");
}

TEST_F(Tree, TakesNoStepsFromBeforeALaterTimestamp) {
    step(resume, "run"), step(call, "__schedule", 0, 1), wait_with_coarse_time();
    step(ret, "__schedule", 2), step(ret, "stranger", 3), timestamp();
    step(call, "__schedule", 0, 4), come_back(), step(ret, "run", 1);
    EXPECT_EQ(shape(), "run:4(__schedule:2(gap:0()))");
}

TEST_F(Tree, BlamesNoFunctionForAPageWaitBetweenExits) {
    step(resume, "run"), step(call, "enter", 0, 1), wait(Wait::Kind::page);
    EXPECT_EQ(shape(), "run:2(enter:1())gap:0()");
}

TEST_F(Tree, GuessesNoCallerAfterAGap) {
    step(resume, "inner"), step(ret, "main", 5), step(call, "a", 0, 1), gap();
    step(resume, "stranger", 9), gap(), step(resume, "main", 6), step(call, "a", 0, 1), gap();
    step(resume, "inner", 9);
    EXPECT_EQ(shape(), "main:8(inner:2()a:4(gap:2()))stranger:2(gap:1())");
}

TEST_F(Tree, PutsASignalsHandlerUnderWhatItInterrupted) {
    step(resume, "main"), step(call, "work", 0, 1), step(interrupt, "tick", 0, 2);
    step(far_return, "handler"), step(ret, "restorer", 3), step(far_call, "sigreturn", 0, 4);
    step(far_return, "work", 2), step(ret, "main", 1);
    EXPECT_EQ(shape(), "main:8(work:6(!tick:1()handler:3(restorer:2(sigreturn:1()))))");
}

TEST_F(Tree, GuessesNoPlaceForASignalsHandlerAfterAGap) {
    step(resume, "unlock"), step(far_call, "syscall", 0, 1), gap();
    step(resume, "syscall", 2), step(far_return, "handler");
    EXPECT_EQ(shape(), "unlock:4(syscall:3(gap:1()))handler:1()");
}

TEST_F(Tree, PutsACoroutineUnderWhatEnteredIt) {
    const auto switch_stacks = [&](u64 return_address) {
        step(call, "switch", 0, return_address), step(call, "longjmp", 0, 50),
            step(jump, "switch", 51);
    };
    step(resume, "poll"), step(call, "enter", 0, 1), switch_stacks(2);
    // Its own stack has a "poll" too.
    step(ret, "yield", 3), step(ret, "poll", 4), step(call, "yield", 0, 4), switch_stacks(3);
    step(ret, "enter", 2), step(ret, "poll", 1);
    EXPECT_EQ(shape(),
              "poll:13(enter:11(switch:3(longjmp:1())poll:6(yield:5(switch:3(longjmp:1())))))");
}

TEST_F(Tree, FollowsALongJump) {
    step(resume, "loop"), step(call, "fail", 0, 1), step(call, "longjmp", 0, 2);
    step(jump, "loop", 3), step(call, "next", 0, 4);
    EXPECT_EQ(shape(), "loop:5(fail:2(longjmp:1())next:1())");
}

TEST(TreeAsJson, CountsCallsTooDeepForJqAsTheirCallersOwnTime) {
    Call tree{.total = 7, .self = 7};
    for (int i = 0; i < 400; ++i) {
        Call caller{.total = 7};
        caller.add_child(std::exchange(tree, {}));
        tree = std::move(caller);
    }
    const Json described = describe(tree);
    const Json* call = &described;
    int depth = 0;
    for (; !call->at("children").empty(); ++depth) call = &call->at("children").front();
    EXPECT_EQ(depth, 80);
    EXPECT_EQ(call->at("self_ns"), 7);
}

}  // namespace
}  // namespace kvmpt
