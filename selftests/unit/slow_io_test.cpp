// SPDX-License-Identifier: GPL-2.0
// From samples of a VM's I/O to stalls. The replays have the cases that real QEMU gives.
#include <random>

#include "detect/io/io_tracker.h"
#include "expect.h"
#include "sources/io/qemu/devices.h"
#include "sources/io/qemu/drives.h"
#include "sources/io/qemu/search.h"
#include "sources/io/turns.h"

namespace kvmpt {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;

class SlowRequests : public testing::Test {
protected:
    static constexpr u64 threshold = 500 * millisecond, period = 100 * millisecond;
    static constexpr u32 image = 7, loop = 11;

    SlowRequests() {
        sample.devices = {{"vda", false, {{}}, {{"vda", {{image, "/image"}}}}}};
        pass(second);
    }

    void pass(u64 time, const std::function<void()>& each_period = [] {}) {
        for (const u64 end = sample.time + time; sample.time < end;) {
            sample.time += period;
            each_period();
            tracker.add(sample);
        }
    }
    QueueCounts& queue() { return sample.devices[0].queues[0]; }
    void end_all() {
        queue() = {u16(queue().finished + queue().in_use)};
        sample.requests.clear();
        sample.threads.clear();
        pass(second);
    }
    void starve(IoThread::Role role) { sample.threads = {{1, loop, role, IoThread::State::ready}}; }
    HostRequest& submit(u32 fd) {
        return sample.requests.emplace_back(HostRequest{.when = {sample.time, forever},
                                                        .submitted = sample.time,
                                                        .fd = fd,
                                                        .file = "/image",
                                                        .disk = "sda"});
    }
    [[nodiscard]] std::vector<IoWait::On> places() const {
        std::vector<IoWait::On> all;
        all.reserve(stalls.size());
        for (const Stall& stall : stalls)
            all.push_back(std::ranges::max(stall.io()->waits, {}, [](const IoWait& one) {
                              return one.when.length();
                          }).on);
        return all;
    }

    IoSample sample{
        .time = 100 * second, .vm = 1, .pid = 1, .has_details = true, .has_all_disks = true};
    std::vector<Stall> stalls;
    IoTracker tracker{threshold, period, [this](const Stall& stall) { stalls.push_back(stall); }};
};

TEST_F(SlowRequests, AreNoneOnAFullQueueThatMovesAndWraps) {
    queue().in_use = 256;
    pass(100 * second, [&] { queue().finished += 9000; });
    end_all();
    EXPECT_THAT(stalls, IsEmpty());
}

TEST_F(SlowRequests, AreNoneWhereTheCounterWrapsBetweenLateSamples) {
    queue().in_use = 256;
    pass(period);
    sample.time += 5 * second;
    queue().finished += 1;
    pass(period);
    end_all();
    EXPECT_THAT(stalls, IsEmpty());
}

TEST_F(SlowRequests, AreNoneWhereEachIsJustBelowTheThreshold) {
    queue().in_use = 1;
    for (int i = 0; i < 20; ++i) {
        submit(image);
        pass(4 * period);
        sample.requests.clear();
        ++queue().finished;
    }
    end_all();
    EXPECT_THAT(stalls, IsEmpty());
}

TEST_F(SlowRequests, CountNoTimeTwice) {
    queue().in_use = 1;
    submit(image);
    pass(second);
    queue().in_use = 2;
    submit(image);
    pass(second);
    sample.requests.erase(sample.requests.begin());
    ++queue().finished;
    --queue().in_use;
    pass(second);
    end_all();
    ASSERT_EQ(stalls.size(), 2U);
    EXPECT_EQ(stalls[0].end, stalls[1].begin);
    EXPECT_EQ(stalls[0].latency() + stalls[1].latency(), 3 * second);
}

TEST_F(SlowRequests, AreAllKeptForARecorderThatIsLate) {
    for (int i = 0; i < 3; ++i) {
        const u64 begin = sample.time + millisecond;
        submit(image).when = {begin, begin + second};
        sample.time += 2 * second;
    }
    pass(period);
    end_all();
    EXPECT_THAT(stalls, testing::SizeIs(3));
    EXPECT_THAT(stalls, testing::Each(testing::Property(&Stall::latency, second)));
}

TEST_F(SlowRequests, LeaveOutWhatNoGuestAwaits) {
    submit(image);
    submit(image + 1);
    pass(5 * second);
    end_all();
    EXPECT_THAT(stalls, IsEmpty());
}

TEST_F(SlowRequests, TakeAnyFileWhereTheDisksAreUnknown) {
    sample.has_all_disks = false;
    submit(image + 1);
    pass(2 * second);
    end_all();
    EXPECT_THAT(places(), ElementsAre(IoWait::On::disk));
}

TEST_F(SlowRequests, AreNoneForAStarvedLoopThatNothingWaitsFor) {
    sample.has_all_disks = false;
    starve(IoThread::Role::event_loop);
    pass(5 * second);
    end_all();
    EXPECT_THAT(stalls, IsEmpty());
}

TEST_F(SlowRequests, AreNoneForALoopThatSleepsAfterItsResult) {
    sample.has_all_disks = false;
    sample.threads = {{1, loop, IoThread::Role::event_loop, IoThread::State::blocked}};
    sample.last_completion = sample.time + period;
    pass(5 * second);
    end_all();
    EXPECT_THAT(stalls, IsEmpty());
}

TEST_F(SlowRequests, WaitForAStarvedLoopOfAnyVmmOnceItIsKicked) {
    sample.has_all_disks = false;
    starve(IoThread::Role::event_loop);
    pass(5 * second);
    sample.is_kicked = true;
    pass(second + period);
    end_all();
    EXPECT_THAT(places(), ElementsAre(IoWait::On::thread));
    EXPECT_EQ(stalls.at(0).latency(), second);
}

TEST_F(SlowRequests, SpareAThreadThatStoodStillWhileTheDeviceWorked) {
    starve(IoThread::Role::event_loop);
    pass(second, [&] { ++queue().finished; });
    queue().in_use = 1;
    pass(2 * second);
    end_all();
    EXPECT_THAT(places(), ElementsAre(IoWait::On::vmm));
}

TEST_F(SlowRequests, SpareTheDiskWhenIoUringsResultWaitsForItsThread) {
    queue().in_use = 1;
    HostRequest& request = submit(image);
    request.tid = loop;
    request.ends_in_vmm = true;
    starve(IoThread::Role::event_loop);
    pass(2 * second);
    end_all();
    EXPECT_THAT(places(), ElementsAre(IoWait::On::thread));
}

TEST_F(SlowRequests, WaitForTheirDiskIfTheyBeganBeforeTheRecorder) {
    ++sample.vm;
    queue().in_use = 1;
    sample.devices[0].disks[0].files[0].request = {IoWait::On::disk, "sda"};
    pass(2 * second);
    end_all();
    EXPECT_THAT(places(), ElementsAre(IoWait::On::disk));
    EXPECT_EQ(stalls.at(0).found, Stall::Found::yes);
}

TEST_F(SlowRequests, BlameNobodyForALaterOneThatNoProbeHasSeen) {
    queue().in_use = 1;
    sample.devices[0].disks[0].files[0].request = {IoWait::On::disk, "sda"};
    pass(2 * second);
    end_all();
    EXPECT_THAT(places(), ElementsAre(IoWait::On::unseen));
}

TEST_F(SlowRequests, WaitForOneOfTheServersOfAController) {
    sample.devices[0].disks = {{.reply = IoWait{IoWait::On::server, "rbd:a"}},
                               {.reply = IoWait{IoWait::On::server, "rbd:b"}}};
    queue().in_use = 1;
    pass(2 * second);
    end_all();
    ASSERT_THAT(places(), ElementsAre(IoWait::On::server));
    EXPECT_EQ(stalls[0].io()->waits[0].name, "rbd:a or rbd:b");
}

TEST_F(SlowRequests, BlameNobodyWhereTheDisksOfTheirDeviceAreUnknown) {
    sample.devices[0].disks.clear();
    queue().in_use = 1;
    pass(2 * second);
    end_all();
    EXPECT_THAT(places(), ElementsAre(IoWait::On::unseen));
}

TEST_F(SlowRequests, EndWithTheirVm) {
    queue().in_use = 1;
    pass(2 * second);
    tracker.add({.time = sample.time + period, .vm = 1, .has_ended = true});
    EXPECT_THAT(stalls, ElementsAre(Field(&Stall::ending, Stall::Ending::abandoned)));
    EXPECT_THAT(tracker.suspects(), IsEmpty());
}

TEST(Turns, ComeToEachVmBesideOneThatIsAlwaysAskedFor) {
    constexpr u32 vms = 500, suspect = 7, gone = 8;
    Turns turns;
    for (u32 pid = 1; pid <= vms; ++pid) turns.add(pid);
    std::set<u32> sampled;
    for (int period = 0; period < 3; ++period) {
        turns.begin_period();
        turns.remove(gone);
        for (size_t i = 0; i <= Turns::most_in_a_period && !turns.is_empty(); ++i) {
            turns.ask_for(suspect);
            sampled.insert(turns.take());
        }
    }
    EXPECT_EQ(sampled.size(), vms - 1);
    EXPECT_FALSE(sampled.contains(gone));
}

TEST(QemuHeap, IsReadOnlyOutsideTheGuestsRam) {
    // The VGA window hides the RAM between the first two.
    const std::array<io_memory_slot, 3> slots{{{gib, 0xa0000, 0},
                                               {gib + mib, 255 * mib, mib},
                                               {2 * gib, 256 * kib, 4 * gib - 256 * kib}}};
    std::vector<std::pair<u64, u64>> gaps;
    for (const auto& [begin, end] : qemu::outside_guest(slots)) gaps.emplace_back(begin, end);
    EXPECT_THAT(gaps, ElementsAre(std::pair(0, gib), std::pair(gib + 256 * mib, 2 * gib),
                                  std::pair(2 * gib + 256 * kib, 1ULL << 47)));
    EXPECT_THAT(qemu::outside_guest({}), IsEmpty());

    const std::vector<Interval> heap = qemu::outside_guest(slots);
    EXPECT_TRUE(qemu::is_within(heap, gib - 8, 8));
    for (const u64 address : {gib - 7, gib + 0xa0000, gib + 256 * mib - 1, forever - 3})
        EXPECT_FALSE(qemu::is_within(heap, address, 8));
}

TEST(QemuHeap, YieldsNoDeviceFromATangleOfPointers) {
    constexpr u64 base = gib, size = 64 * kib;
    std::minstd_rand random(1);
    std::vector<u64> words(size / sizeof(u64));
    for (u64& word : words) word = base + random() % 64 * sizeof(u64);
    const qemu::Heap heap([&](u64 address, std::span<u8> into) {
        if (address < base || address - base > size - into.size()) return false;
        memcpy(into.data(), reinterpret_cast<const u8*>(words.data()) + (address - base),
               into.size());
        return true;
    });
    for (u64 address = base; address < base + 512; address += sizeof(u64)) {
        EXPECT_FALSE(qemu::device_of(heap, address));
        const auto drives = qemu::Drives::find(heap, address);
        EXPECT_FALSE(drives && drives->read(heap, second));
    }
}

TEST(QemuHeap, GivesNoKeyOrPasswordInAServersName) {
    EXPECT_EQ(qemu::server_name("rbd", "rbd:vms/web1:id=admin:key=c2VjcmV0"), "rbd:vms/web1");
    EXPECT_EQ(
        qemu::server_name("rbd", R"(json:{"pool": "vms", "image": "web1", "key-secret": "k"})"),
        "rbd:vms/web1");
    EXPECT_EQ(qemu::server_name("iscsi", "iscsi://user%secret@host/target/0"), "iscsi");
    EXPECT_EQ(qemu::server_name("nbd", "nbd://store:10809/web1"), "nbd://store:10809/web1");
}

}  // namespace
}  // namespace kvmpt
