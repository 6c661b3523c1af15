// SPDX-License-Identifier: GPL-2.0
// Where each stored field is. A failure here means that released recordings would be misread:
// add fields and kinds, and move none.
#include "expect.h"
#include "store/layout.h"
#include "store/notes.h"

namespace kvmpt {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

template <typename... Enum>
std::vector<int> numbers(Enum... values) {
    return {int(values)...};
}

TEST(Format, NumbersStay) {
    using enum Kind;
    EXPECT_THAT(numbers(to_vmm, from_vmm, halt_sleep, wake, halt_end, page_wait, page_ready,
                        page_missing, left, gap),
                ElementsAre(3, 4, 5, 6, 7, 9, 10, 11, 14, 15));
    EXPECT_THAT(numbers(Phase::kvm, Phase::vmm, Phase::waiting, Phase::blocked, Phase::halt_poll,
                        Phase::halt_sleep),
                ElementsAre(0, 1, 2, 3, 4, 5));
    using Ending = Exit::Ending;
    EXPECT_THAT(numbers(Ending::entry, Ending::open, Ending::abandoned, Ending::lost),
                ElementsAre(0, 1, 2, 3));
    using Other = Party::Kind;
    EXPECT_THAT(numbers(Other::unknown, Other::task, Other::idle, Other::interrupt, Other::quota),
                ElementsAre(0, 1, 2, 3, 4));
    using Way = Hop::Kind;
    EXPECT_THAT(numbers(Way::unknown, Way::running, Way::interrupted, Way::ready, Way::throttled,
                        Way::asleep, Way::page, Way::stopped, Way::traced, Way::frozen, Way::signal,
                        Way::waking),
                ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11));
    using End = Hop::End;
    EXPECT_THAT(numbers(End::not_yet, End::task, End::interrupt, End::timer, End::disk, End::irq,
                        End::network, End::deadlock, End::signal),
                ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8));
    EXPECT_THAT(numbers(Hop::Sleep::plain, Hop::Sleep::io, Hop::Sleep::futex, Hop::Sleep::lock),
                ElementsAre(0, 1, 2, 3));
    using File = Limit::Kind;
    EXPECT_THAT(numbers(File::none, File::cpu, File::memory_high, File::memory_max, File::freeze),
                ElementsAre(0, 1, 2, 3, 4));
    EXPECT_THAT(numbers(Storm::Target::unknown, Storm::Target::port, Storm::Target::address),
                ElementsAre(0, 1, 2));
    EXPECT_THAT(numbers(Wait::Kind::cpu, Wait::Kind::wake_up, Wait::Kind::page),
                ElementsAre(0, 1, 2));
    EXPECT_THAT(numbers(Access::unknown, Access::read, Access::write, Access::execute),
                ElementsAre(0, 1, 2, 3));
    EXPECT_THAT(numbers(FaultKind::none, FaultKind::memory, FaultKind::mmio), ElementsAre(0, 1, 2));
    EXPECT_THAT(numbers(Stream::pt, Stream::sideband, Stream::entry, Stream::exit,
                        Stream::guest_state, Stream::fault, Stream::guest_rip),
                ElementsAre(1, 2, 3, 4, 5, 6, 7));
    EXPECT_THAT(numbers(PrivateHead::marks, PrivateHead::note, PrivateHead::attachment,
                        PrivateHead::first_part, PrivateHead::next_part, PrivateHead::last_part),
                ElementsAre(1, 2, 3, 4, 5, 6));
    EXPECT_EQ(Histogram::bucket_of(1'000'000), 509U);
    for (const PhaseInfo& info : phases) EXPECT_EQ(&info_of(info.phase), &info);
}

TEST(Format, MarksStay) {
    EXPECT_EQ(Mark::of(1, 0x12345, Kind::wake, 0xabc).packed, 0xabcULL << 26 | 6 << 22 | 0x12345);
    EXPECT_FALSE(Mark::of(1, 1, Kind(13), 0).event());
}

// Each field has a value of its own, so that two cannot change places unseen.
TEST(Format, NotesStay) {
    Stall stall{{.begin = 1,
                 .end = 2,
                 .guest_since = 3,
                 .pid = 4,
                 .tid = 5,
                 .vm = 6,
                 .vcpu = 7,
                 .reason = {8, 9},
                 .nested = true,
                 .ending = Exit::Ending::open}};
    stall.split.parts = {11, 12, 13, 14, 15, 16};
    stall.stretches = {{.begin = 17,
                        .end = 18,
                        .phase = Phase::blocked,
                        .on_cpu = false,
                        .is_for_page = true,
                        .cpu = 19,
                        .other = {Party::Kind::task, 20}}};
    stall.unlisted_waits[{Wait::Kind::page, {Party::Kind::task, 21}}] = 22;
    stall.subject = Storm{10, 23, Storm::Target::port, 24};
    Excerpt excerpt{{Scope{1, 2, {3, 7}, 5, 6, 7}}};
    excerpt.timeline = {.threads = {{8,
                                     {{9, 10},
                                      {{11,
                                        ThreadEvent::Kind::wake_up,
                                        ThreadState::asleep_on_lock,
                                        12,
                                        13,
                                        {14, 15},
                                        {Resource::Kind::lock, 16, 17},
                                        {Resource::Kind::disk, 18}}},
                                      {{19, 20, {Resource::Kind::handler, 21}}},
                                      {{22, StackEvent::Kind::signal, {23, 24}}},
                                      25}}},
                        .cpus = {{26, {{{27, 28, 29, 30, 31, false, true}}, 32, 33}}},
                        .resources = {{{Resource::Kind::signal, 34, 35}, {{36, 37, 38, {39}}}}},
                        .names = {{{Resource::Kind::irq, 40}, "e"}},
                        .limits = {{{Resource::Kind::cgroup, 41}, {Limit::Kind::cpu, "f", 42, 43}}},
                        .stacks = {{{"a"}, {{0, 44}}}},
                        .files = {{"c", "d"}},
                        .known_since = 45};
    Period period{.begin = 1, .end = 2, .key = {3, 4, {5, 6}}, .row = {.exits = 7}};
    period.row.latency.add(8);
    Progress progress{.time = 1, .wall_clock = 2, .counted_until = 3};
    std::iota(progress.losses.counts.begin(), progress.losses.counts.begin() + 11, 4);

    const std::vector<std::pair<Note, std::string>> notes{
        {Info{1, "x", 2, 3, true, false, true, 4, "y"},
         R"({"info":{"format":1,"guest_state":false,"pt":true,"release":"x","run":2,"slow_io":4,"slower_than":3,"trace_guest":true,"unseen_io":"y"}})"},
        {Vm{1, 2, 3, "a", "b", "c", "d"},
         R"({"vm":{"build_id":"d","command":"b","index":3,"name":"a","path":"c","pid":2,"serial":1}})"},
        {progress,
         R"({"progress":{"counted_until":3,"losses":{"exits":4,"hotplug":11,"images":13,"labels":12,"records":5,)"
         R"("sideband":6,"trace_full":7,"trace_partial":8,"trace_unsaved":9,"triggers":14,"unwritten_exits":10},)"
         R"("time":1,"wall_clock":2}})"},
        {period,
         R"({"period":{"begin":1,"end":2,"key":{"reason":{"code":5,"isa":6},"vcpu":4,"vm":3},"row":{"exits":7,)"
         R"("latency":{"buckets":[[8,1]],"max":8,"sum":8},"split":[0,0,0,0,0,0]}}})"},
        {stall,
         R"({"caught":{"begin":1,"end":2,"ending":1,"exits":10,"guest_since":3,"nested":true,"pid":4,)"
         R"("reason":{"code":8,"isa":9},"split":[11,12,13,14,15,16],"storm":{"address":24,"guest_time":23,"target":1},)"
         R"("stretches":[[17,18,3,false,19,20,1,true]],)"
         R"("tid":5,"unlisted_waits":[[{"kind":2,"other":{"kind":1,"tid":21}},22]],"vcpu":7,"vm":6}})"},
        {excerpt,
         R"({"excerpt":{"scope":{"begin":2,"covered":[3,4],"recorder_pid":7,"snapshot_time":5,"tid":1,"unsampled_lead":6},)"
         R"("timeline":{"cpus":[[26,{"known_since":33,"running":32,"switches":[[27,28,29,30,31,false,true]]}]],)"
         R"("files":[{"build_id":"d","path":"c"}],"known_since":45,)"
         R"("limits":[[[7,41],{"amount":42,"cgroup":"f","kind":1,"period":43,"weights":[]}]],"names":[[[12,40],"e"]],)"
         R"("resources":[[[14,34,35],[[36,37,38,[39]]]]],"sightings":[],)"
         R"("stacks":[{"kernel":["a"],"memory":{"amount":0,"cgroup":"","kind":0,"period":0,"weights":[]},"user":[[0,44]]}],)"
         R"("threads":[[8,{"events":[[11,2,7,12,13,[14,15],[5,16,17],[11,18]]],"interrupts":[[19,20,[8,21]]],)"
         R"("known_since":25,"stacks":[[22,2,[23,24]]],"swapped_by":[],"task":{"pid":9,"priority":10},"weights":[]}]]}}})"}};
    for (const auto& [note, text] : notes) {
        EXPECT_EQ(encode_note(note), text);
        EXPECT_EQ(encode_note(decode_note(text)), text);
    }
}

TEST(Format, SumsFoundStallsAndSharedExcerptsStay) {
    Stall stall{{.found = Stall::Found::after_signal}};
    stall.sum = StallSum{1, 2, 3, 4, {{5, 6, 7, 8, 9, 10}}};
    const std::vector<std::pair<Note, std::string>> parts{
        {stall, R"("found":2)"},
        {stall, R"("sum":{"begin":3,"end":4,"latency":2,"split":[5,6,7,8,9,10],"stalls":1})"},
        {Excerpt{{Scope{1}, Scope{2, 3}}}, R"("more_scopes":[{"begin":3,)"}};
    for (const auto& [note, part] : parts) {
        EXPECT_THAT(encode_note(note), testing::HasSubstr(part));
        EXPECT_EQ(encode_note(decode_note(encode_note(note))), encode_note(note));
    }
}

TEST(Format, SlowIoStays) {
    using On = IoWait::On;
    EXPECT_THAT(numbers(On::unseen, On::vmm, On::thread, On::disk, On::io_limit, On::frozen_files,
                        On::throttle, On::server),
                ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
    DiskPeriod period{1, 2, {3, "a", "b"}, {.oldest = 4}};
    period.row.latency.add(5);
    const std::vector<std::pair<Note, std::string>> parts{
        {Stall{{}, SlowIo{"a", "b", "c", {{On::server, "d", 1, 2, {3, 7}}}}},
         R"("io":{"backing":"b","device":"a","operation":"c",)"
         R"("waits":[{"fd":null,"name":"d","on":7,"pid":1,"tid":2,"when":[3,4]}]})"},
        {period, R"({"disk_period":{"begin":1,"end":2,"key":{"backing":"b","device":"a","vm":3},)"
                 R"("row":{"latency":{"buckets":[[5,1]],"max":5,"sum":5},"oldest":4}}})"},
        {UnseenIo{1, "a"}, R"({"unseen_io":{"vm":1,"why":"a"}})"}};
    for (const auto& [note, part] : parts) {
        EXPECT_THAT(encode_note(note), testing::HasSubstr(part));
        EXPECT_EQ(encode_note(decode_note(encode_note(note))), encode_note(note));
    }
}

TEST(Format, SightingsStay) {
    using enum Blocker::Kind;
    EXPECT_THAT(numbers(none, kernel_lock, pipe, unix_socket, tcp, fuse, userfault, work, journal,
                        writeback, frozen_files, dirty_limit, disk, suspended_disk, disk_queue,
                        io_limit, snapshot_copy, full_thin_pool, failed_request, saving),
                ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19));
    EXPECT_THAT(numbers(Limit::Kind::cpu_weight, Limit::Kind::host_memory, Limit::Kind::reclaimer),
                ElementsAre(5, 6, 7));
    EXPECT_THAT(
        numbers(Resource::Kind::kernel_lock, Resource::Kind::frozen_files, Resource::Kind::file),
        ElementsAre(15, 16, 17));
    EXPECT_THAT(numbers(ThreadState::asleep_on_kernel_lock, ThreadState::asleep_on_frozen_files),
                ElementsAre(11, 12));
    Excerpt excerpt{{Scope()}};
    excerpt.timeline.sightings[{Resource::Kind::file, 1, 2}] = {
        {3, 4, ThreadState::asleep, 5, {6, 7}, {tcp, "a", "b", {8, "c"}, 9, 10, true}}};
    const std::string text = encode_note(excerpt);
    EXPECT_THAT(
        text,
        testing::HasSubstr(
            R"("sightings":[[[17,1,2],[[3,4,4,5,[6,7],{"actor":{"name":"c","pid":8},"detail":"b",)"
            R"("holder":9,"holder_has_siblings":true,"holder_pid":10,"kind":4,"name":"a"}]]]])"));
    EXPECT_EQ(encode_note(decode_note(text)), text);
}

TEST(Format, ChainsThatWereStoredStay) {
    const auto chain = std::get<Chain>(decode_note(
        R"({"chain":{"begin":2,"files":[{"build_id":"d","path":"c"}],"hops":[{"behind":[{"count":0,"kind":0,)"
        R"("tid":0,"time":0}],"count":11,"end":4,"kind":5,"limit":{"amount":0,"cgroup":"","kind":1,"period":0},)"
        R"("name":"e","other":12,"runs":[[14,15,16]],"samples":[[0,13]],"sleep":3,"spans":[[17,18]],"tid":9,"time":10}],)"
        R"("kicks":[],"stacks":[{"kernel":["a"],"memory":{"amount":7,"cgroup":"b","kind":2,"period":8},)"
        R"("user":[[0,6]]}],"tasks":[[3,{"pid":4,"priority":5}]],"threads":[],"tid":1}})"));
    EXPECT_THAT(std::tie(chain.tid, chain.begin), FieldsAre(1, 2));
    EXPECT_THAT(chain.task(3), FieldsAre(4, 5, Limit(), Limit()));
    EXPECT_THAT(chain.files, ElementsAre(FieldsAre("c", "d")));
    EXPECT_EQ(chain.stacks.at(0), (Stack{{"a"}, {{0, 6}}, {Limit::Kind::memory_high, "b", 7, 8}}));
    EXPECT_THAT(chain.hops.at(0),
                FieldsAre(Hop::Kind::asleep, 9, 10, 11, Hop::Sleep::lock, Hop::End::disk, 12, "e",
                          Limit{Limit::Kind::cpu}, ElementsAre(FieldsAre(0, 13)),
                          ElementsAre(FieldsAre(14, 15, 16)), testing::SizeIs(1),
                          ElementsAre(FieldsAre(17, 35)), 0, IoWait::On::unseen, Blocker()));
}

TEST(Format, CatchThatPointsOutsideItselfIsRefused) {
    for (const char* timeline :
         {R"({"threads":[[1,{"stacks":[[1,0,[],5]]}]]})", R"({"stacks":[{"user":[[3,1]]}]})",
          R"({"threads":[[1,{"events":[[2],[1]]}]]})"})
        EXPECT_REFUSAL(decode_note(std::string(R"({"excerpt":{"timeline":)") + timeline + "}}"),
                       "corrupt catch");
}

// That is how today's notes will look to a release that has more phases and fields.
TEST(Format, NoteWithFewerPhasesAndFieldsIsWhole) {
    const auto stall =
        std::get<Stall>(decode_note(R"({"caught":{"begin":1,"end":9,"split":[3,5]}})"));
    EXPECT_EQ(stall.split[Phase::vmm], 5U);
    EXPECT_EQ(stall.split.total(), stall.latency());
    EXPECT_EQ(stall.exits(), 1U);
}

}  // namespace
}  // namespace kvmpt
