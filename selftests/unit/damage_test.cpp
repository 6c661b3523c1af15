// SPDX-License-Identifier: GPL-2.0
// What is read of a recording that a crash or a power cut has damaged.
#include "recordings.h"
#include "store/directory.h"

namespace kvmpt {
namespace {

TEST_F(Recordings, CutAnywhereInventNoStallAndKeepWhatIsWhole) {
    source.add_exits(3000, 5 * microsecond, millisecond);
    record_all();
    const fs::path data = fs::path(options.output) / directory::data;
    const u64 whole = fs::file_size(data);
    constexpr u64 bytes_an_exit = 152, odd_step = 4099;
    u64 last_count = 3000;
    for (u64 size = whole - 1; size > whole - 2900 * bytes_an_exit; size -= odd_step) {
        fs::resize_file(data, size);
        const Summary summary = report();
        EXPECT_EQ(summary.losses[Loss::damaged], 1U) << size;
        EXPECT_LE(summary.total.exits, std::exchange(last_count, summary.total.exits)) << size;
        EXPECT_GE(summary.total.exits + (whole - size) / 120 + 1, 3000U) << size;
        for (const Finding& one : summary.slowest)
            EXPECT_LE(one.stall.latency(), 5 * microsecond) << size;
    }
}

TEST_F(Recordings, ReadOnAfterAHoleOfZeros) {
    source.add_exits(3000, 5 * microsecond, millisecond);
    record_all();
    const fs::path data = fs::path(options.output) / directory::data;
    const std::string whole = read_file(data).value_or("");
    // The header and the event ids come before these, and the last feature table after them.
    for (u64 page = 40; page + 2 < whole.size() / page_size; ++page) {
        write_file(data, std::string(whole).replace(page * page_size, page_size, page_size, '\0'));
        const Summary summary = report();
        EXPECT_EQ(summary.losses[Loss::damaged], 1U) << page;
        // At most two checkpoints' worth is lost.
        EXPECT_GE(summary.total.exits, 2200U) << page;
        EXPECT_LE(summary.slowest.at(0).stall.latency(), 5 * microsecond) << page;
    }
}

TEST_F(Recordings, ReadPastAHeaderThatIsOlderThanTheData) {
    source.add_exits(3000, 5 * microsecond, millisecond);
    FullSink sink(open_archive(source.vms()), trace, 0, false);
    const fs::path data = fs::path(options.output) / directory::data;
    const std::string first_page = read_file(data).value_or("").substr(0, page_size);
    run(source, sink, true);
    const u64 written = report().total.exits;
    write_at(Fd(open(data.c_str(), O_WRONLY)).get(), as_bytes(first_page), 0, data);
    EXPECT_EQ(report().total.exits, written);
    EXPECT_GT(written, 2500U);
}

}  // namespace
}  // namespace kvmpt
