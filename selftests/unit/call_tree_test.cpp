// SPDX-License-Identifier: GPL-2.0
#include <fmt/format.h>

#include "expect.h"
#include "pt/decode/tree_builder.h"

namespace kvmpt {
namespace {

using enum Step::Kind;

// Each step lasts 1 ns.
class Tree : public testing::Test {
protected:
    void step(Step::Kind kind, const char* symbol, u64 to = 0, u64 return_address = 0) {
        const Function* function =
            &*functions_.insert(function_for(symbol, "kernel", Function::Home::kernel)).first;
        builder_.apply({kind, true, now_, 0, to, return_address, function});
        builder_.spend(++now_, Phase::kvm);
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
    std::vector<Slice> slices_;
    u64 now_ = 0;
    AbsenceNamer namer_;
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

}  // namespace
}  // namespace kvmpt
