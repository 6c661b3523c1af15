// SPDX-License-Identifier: GPL-2.0
// The recording's disk: its limit, its clock, and its bad days.
#include "expect.h"
#include "full_disk.h"
#include "recordings.h"
#include "store/directory.h"

namespace kvmpt {
namespace {

u64 disk_space_of(const fs::path& folder) { return directory::Usage({folder}).total(); }

TEST_F(Recordings, SecondRecorderLeavesTheFirstOnesFolderAlone) {
    options.keep = gib;
    open_archive(source.vms()).rotate(origin);
    EXPECT_REFUSAL(Folders(options.output, gib), "another kvmpt is recording");
    EXPECT_EQ(directory::rotated(options.output).size(), 1U);
    const Folders beside(options.output + "2", gib);
    archive.reset();
    const Folders later(options.output, gib);
}

TEST_F(Recordings, DropTheOldestFilesAfterTheClockWentBack) {
    options.keep = 3 * mib;
    open_archive(source.vms()).finish(origin);
    archive.reset();
    const fs::path from_the_future = options.output + ".20991231T000000.000000Z";
    fs::rename(options.output, from_the_future);
    source.add_exits(40'000, 5 * microsecond, 100 * microsecond);
    record_all();
    EXPECT_FALSE(fs::exists(from_the_future));
    EXPECT_EQ(report({.time = format_timestamp(origin + 4 * second) + ","}).total.exits, 1905U);
}

TEST_F(Recordings, CountTheirImagesInTheirLimit) {
    options.keep = 4 * mib;
    ProcessTable own({}, ProcessTable::Code::of_all);
    own.scan();
    Archive& open = open_archive(source.vms());
    u64 offered = 0, most_used = 0;
    for (const auto& [start, mapping] : own[getpid()].code) {
        if (!fs::exists(mapping.path)) continue;
        offered += fs::file_size(mapping.path);
        open.add_excerpt({{Scope()}}, {mapping});
        open.rotate(origin);
        most_used = std::max(most_used, disk_space_of(directory.path()));
    }
    EXPECT_GT(offered, 2 * options.keep);
    EXPECT_GT(most_used, options.keep / 4);
    EXPECT_LE(most_used, options.keep);
}

TEST_F(Recordings, StartOnAFullDiskLeavesTheEarlierFilesAsTheyWere) {
    options.keep = gib;
    source.add_exits(1, 300 * millisecond, millisecond);
    record_flight(100 * millisecond);
    for (int restart = 0; restart < 3; ++restart) {
        Worker worker(std::launch::deferred);
        const FullDisk full;
        open_archive(source.vms(), &worker).watch_disk(forever);
        worker.wait();
        archive->watch_disk(forever);
        archive->finish(origin);
        EXPECT_EQ(archive->bytes_written(), 0U);
        archive.reset();
    }
    EXPECT_EQ(std::distance(fs::directory_iterator(directory.path()), {}), 1);
    EXPECT_EQ(incidents().size(), 1U);
    EXPECT_THAT(query->damage(), testing::IsEmpty());
}

TEST_F(Recordings, QueueOfADiskThatHangsIsBounded) {
    options.keep = gib;
    Worker worker(std::launch::deferred);
    Archive& open = open_archive(source.vms(), &worker);
    const std::vector<Event> exits(mib / sizeof(ExitSample), at(origin, Kind::exit, 30, flag_vmx));
    for (u64 now = origin; now < origin + 200 * second; now += second) {
        open.writer().add(exits);
        open.checkpoint(now);
        open.watch_disk(now);
    }
    EXPECT_LE(worker.backlog(), Disk::longest_backlog + 2 * mib);
    EXPECT_THAT(told, testing::Contains(testing::HasSubstr("hangs; watching goes on")));
    EXPECT_TRUE(open.is_down());
    archive.reset();
}

TEST(UnsavedNotes, AreSummedPastTheirLimitAndLoseNoTime) {
    Unsaved unsaved;
    const Cases cases(millisecond);
    unsaved.on_failure(origin);
    constexpr u64 count = 2 * Unsaved::most_notes, vms = 10;
    for (u64 number = 1; number <= count; ++number) {
        const u64 begin = origin + number * second;
        unsaved.put({{{.begin = begin, .end = begin + 20 * millisecond, .vm = u32(number % vms)}}});
        if (number % 512 == 0) unsaved.trim(cases, [](const Unsaved::Note&) { return Catch(); });
    }
    EXPECT_LE(unsaved.size(), Unsaved::most_notes + vms);
    StallSum all;
    for (const Unsaved::Note* note : unsaved.unwritten(count)) all.add(note->stall.total());
    EXPECT_EQ(all.stalls, count);
    EXPECT_EQ(all.latency, count * 20 * millisecond);
}

}  // namespace
}  // namespace kvmpt
