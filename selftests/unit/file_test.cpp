// SPDX-License-Identifier: GPL-2.0
// What is written is read back.
#include "detect/exit_tracker.h"
#include "expect.h"
#include "sources/file_source.h"
#include "store/location.h"
#include "store/recording_writer.h"

namespace kvmpt {
namespace {

struct File {
    explicit File(perfdata::Writer::Options options, Info info = {})
        : output(std::make_unique<perfdata::FileOutput>(create_private(path)),
                 {.info = std::move(info), .isa = isa_vmx, .options = options}, vms, losses) {}

    [[nodiscard]] std::vector<Event> read() const {
        struct : EventListener {
            void on_events(std::span<const Event> more) override {
                events.insert(events.end(), more.begin(), more.end());
            }
            std::vector<Event> events;
        } listener;
        Facts facts;
        Location(path).read(
            [&](perfdata::Reader& reader) { FileSource(reader, facts, {}).read_all(listener); });
        return listener.events;
    }

    TemporaryDirectory directory;
    fs::path path = directory.path() / "file";
    Vms vms{{1, {1, 100}}, {2, {2, 100, 1}}};
    Losses losses;
    RecordingWriter output;
};

std::vector<Event> some_exits(u64 from, size_t count) {
    std::vector<Event> events(count);
    for (Event& event : events)
        event = {++from,
                 *rc::gen::arbitrary<u32>(),
                 100,
                 *rc::gen::inRange(1U, 1U << 22),
                 *rc::gen::element(1U, 2U),
                 *rc::gen::inRange<u16>(0, 4096),
                 Kind::exit,
                 *rc::gen::element(u8(flag_vmx), u8(flag_vmx | flag_nested)),
                 *rc::gen::inRange<u16>(0, 512)};
    return events;
}

bool same(const std::vector<Event>& a, const std::vector<Event>& b) {
    const auto fields = [](const Event& e) {
        return std::tie(e.time, e.value, e.pid, e.tid, e.vm, e.vcpu, e.cpu, e.flags);
    };
    return std::ranges::equal(a, b, {}, fields, fields);
}

RC_GTEST_PROP(File, RoundTrips, (bool pipe, bool compress, u8 count)) {
    File file({pipe, compress});
    const std::vector<Event> events = some_exits(0, count);
    file.output.add(events);
    file.output.finish();
    RC_ASSERT(same(file.read(), events));
}

RC_GTEST_PROP(File, SurvivesItsWriterAtAnyByte, (bool compress)) {
    File file({.compress = compress});
    const std::vector<Event> events = some_exits(0, 20);
    file.output.add(events);
    file.output.checkpoint();
    const u64 safe = fs::file_size(file.path);
    file.output.add(some_exits(20, 20));
    file.output.add_trace(0, 0, as_bytes("trace"), {});
    fs::resize_file(file.path, *rc::gen::inRange(safe, fs::file_size(file.path) + 1));
    RC_ASSERT(same(file.read(), events));
}

RC_GTEST_PROP(File, CheckpointWhoseSizeNeverReachedTheDiskLosesNothing, ()) {
    File file({});
    const std::vector<Event> events = some_exits(0, 40);
    file.output.add(std::span(events).first(events.size() / 2));
    file.output.checkpoint();
    const std::string earlier = *read_file(file.path);
    file.output.add(std::span(events).subspan(events.size() / 2));
    file.output.checkpoint();
    const std::string later = *read_file(file.path);
    constexpr size_t header = sizeof(perfdata::FileHeader);
    const Bytes stale = as_bytes(earlier).subspan(header);
    RC_ASSERT(later.substr(header, stale.size()) != earlier.substr(header));

    const Fd out(open(file.path.c_str(), O_WRONLY));
    RC_ASSERT(pwrite(out.get(), stale.data(), stale.size(), header) == ssize_t(stale.size()));
    RC_ASSERT(same(file.read(), events));
}

TEST(File, HaltOfAnHourIsNoStall) {
    constexpr u64 hour = 3600 * second;
    std::vector<Event> events;
    for (const auto& [time, kind] : {std::pair<u64, Kind>(1, Kind::entry),
                                     {10, Kind::exit},
                                     {20, Kind::halt_sleep},
                                     {hour + 10, Kind::halt_end},
                                     {hour + 15, Kind::entry}})
        events.push_back({time, kind == Kind::halt_end ? hour : 0, 100, 7, 1, 0, kind});
    File file({});
    file.output.add(events);
    file.output.finish();
    u64 latency = 0;
    ExitTracker tracker([&](const Exit& exit) { latency = exit.latency(); });
    for (const Event& event : file.read()) tracker.add(event);
    EXPECT_EQ(latency, 5U);
}

TEST(File, LaterFormatAsksForAnUpgrade) {
    File file({}, {.format = format_version + 1});
    file.output.finish();
    EXPECT_REFUSAL(file.read(), "upgrade kvmpt");
}

}  // namespace
}  // namespace kvmpt
