// SPDX-License-Identifier: GPL-2.0
// What an excerpt stores of a chain, and what it leaves out.
#include "chains.h"

namespace kvmpt {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

TEST_F(Chains, AreStoredWithNoAddress) {
    constexpr u64 futex = 987'654'321'000, handler = 876'543'210'000;
    user_site = 765'432'100;
    kernel_site = 654'321'000;
    switch_on(first, 100, 0, PROBE_READY, first);
    sleep(vcpu, 1000, PROBE_ASLEEP_ON_LOCK, futex);
    take_stack(vcpu, 1000, handler);
    probes.events.push_back({.time = 4000,
                             .standing = {handler},
                             .tid = first,
                             .detail = 3,
                             .type = PROBE_LONG_HANDLER});
    wake(vcpu, 5000, first);
    EXPECT_THAT(told(), HasSubstr("in a host interrupt, in slow_handler"));
    for (const u64 address : {futex, handler, u64(user_site), u64(kernel_site)})
        EXPECT_THAT(note, Not(HasSubstr(std::to_string(address / 1000))));
}

TEST_F(Chains, StoreNothingOfThreadsThatTheStallDoesNotReach) {
    sleep(vcpu, 1000);
    sleep(bystander, 2000);
    wake(bystander, 3000, 0, PROBE_BY_TIMER);
    wake(vcpu, 5000, 0, PROBE_BY_TIMER);
    diagnose_until(5000);
    EXPECT_THAT(stored.excerpts.at(0)->timeline.threads, ElementsAre(testing::Key(vcpu)));
}

TEST_F(Chains, OfOneIncidentShareAnExcerpt) {
    sleep(first, 500, PROBE_ASLEEP_FOR_IO);
    std::vector<Stall> stalls;
    for (const u32 tid : {vcpu, third, bystander}) {
        stalls.push_back({{.begin = 1000, .end = 5000, .pid = pid_of(tid), .tid = tid}});
        sleep(tid, 1000);
    }
    wake(first, 4000, 0, PROBE_BY_DISK);
    for (const u32 tid : {vcpu, third}) wake(tid, 5000, first);
    wake(bystander, 5000, 0, PROBE_BY_TIMER);
    probes.source.read_events(0);
    std::vector<WantedExcerpt> wanted;
    wanted.reserve(stalls.size());
    for (const Stall& stall : stalls) wanted.push_back({stall, {stall.tid, 1000, {1000, 5000}}});
    const std::vector<RawExcerpt> cut = cut_excerpts(wanted, probes.source);
    ASSERT_EQ(cut.size(), 2U);
    EXPECT_EQ(cut[0].excerpt.scopes.size(), 2U);
    EXPECT_FALSE(cut[0].excerpt.timeline.threads.contains(bystander));
}

TEST_F(Chains, OfTooManyEventsKeepTheLongestPartThatFits) {
    sleep(vcpu, 1000, PROBE_ASLEEP_FOR_IO);
    wake(vcpu, second, 0, PROBE_BY_DISK);
    const u64 end = retry(second, most_excerpt_events, 10, 10, 1);
    EXPECT_EQ(told(end), "disk: waiting for disk sda");
    const Timeline::Thread& kept = stored.excerpts.at(0)->timeline.thread(vcpu);
    EXPECT_LE(kept.events.size(), most_excerpt_events);
    EXPECT_LT(diagnosis.explained_time(), end - 1000);
}

TEST_F(Chains, OfAHangWithTooManyEventsKeepTheLastPart) {
    sleep(vcpu, 1000, PROBE_ASLEEP_FOR_IO);
    wake(vcpu, second, 0, PROBE_BY_DISK);
    const u64 end = retry(second, most_excerpt_events, 10, 0, 1);
    EXPECT_THAT(told(end, true), HasSubstr("timer: "));
    EXPECT_EQ(stored.excerpts.at(0)->scopes.at(0).covered.end, end);
}

}  // namespace
}  // namespace kvmpt
