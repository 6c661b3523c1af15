// SPDX-License-Identifier: GPL-2.0
// What stacks add to a tree whose trace was lost.
#include "diagnose/stack_trees.h"
#include "expect.h"

namespace kvmpt {
namespace {

using testing::ElementsAre;

constexpr u32 sleeper = 101;

class LostSleep : public testing::Test {
protected:
    void add_hop(Hop::Kind kind, u64 time, const char* function, u32 tid = sleeper) {
        const u32 stack = paths_.size();
        paths_.push_back({{.name = "kvm_cpu_exec"}, {.name = function}});
        chain_.hops.push_back({.kind = kind, .tid = tid, .time = time, .samples = {{stack, time}}});
    }

    // The names from the root down to a wait of a second that the trace has no callers for.
    [[nodiscard]] std::vector<std::string> path_to_wait(Phase phase = Phase::blocked) const {
        Call wait{.name = "wait", .kind = Call::Kind::blocked, .total = second, .self = second};
        wait.self_split[phase] = second;
        Call tree{.total = second, .children = {wait}};
        add_callers(tree, sleeper, {std::make_shared<Chain>(chain_), paths_});

        std::vector<std::string> names;
        for (const Call* call = &tree; !call->children.empty();) {
            call = &call->children.front();
            EXPECT_EQ(call->total, second);
            names.push_back(call->name);
        }
        return names;
    }

private:
    Chain chain_;
    std::vector<CallPath> paths_;
};

TEST_F(LostSleep, GoesUnderItsStack) {
    add_hop(Hop::Kind::running, 2 * second, "compute");
    add_hop(Hop::Kind::asleep, 3 * second, "poll", sleeper + 1);
    add_hop(Hop::Kind::asleep, millisecond, "g_usleep");
    add_hop(Hop::Kind::asleep, second, "pread");
    EXPECT_THAT(path_to_wait(), ElementsAre("kvm_cpu_exec", "pread", "wait"));
}

TEST_F(LostSleep, IsNotGivenToOneOfTwo) {
    add_hop(Hop::Kind::asleep, 2 * second, "pread");
    add_hop(Hop::Kind::asleep, second, "g_usleep");
    EXPECT_THAT(path_to_wait(), ElementsAre("wait"));
}

TEST_F(LostSleep, IsNotGivenToAShorterSleep) {
    add_hop(Hop::Kind::asleep, second / 2, "pread");
    EXPECT_THAT(path_to_wait(), ElementsAre("wait"));
}

TEST_F(LostSleep, MayHaveBeenInUnknownTime) {
    add_hop(Hop::Kind::asleep, second, "pread");
    add_hop(Hop::Kind::unknown, second, "");
    EXPECT_THAT(path_to_wait(), ElementsAre("wait"));
}

TEST_F(LostSleep, IsNoWaitForAPage) {
    add_hop(Hop::Kind::page, second, "vcpu_enter_guest");
    EXPECT_THAT(path_to_wait(), ElementsAre("wait"));
}

TEST_F(LostSleep, IsNoHalt) {
    add_hop(Hop::Kind::asleep, second, "pread");
    EXPECT_THAT(path_to_wait(Phase::halt_sleep), ElementsAre("wait"));
}

}  // namespace
}  // namespace kvmpt
