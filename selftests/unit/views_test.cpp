// SPDX-License-Identifier: GPL-2.0
// The text that a terminal gets, with names and counts as long as real hosts have them.
#include "base/text.h"
#include "expect.h"
#include "report/views/text.h"
#include "wording/names.h"

namespace kvmpt {
namespace {

using testing::HasSubstr;

constexpr u64 a_year = 31'536'000 * second, highest_tid = 4'194'303;

Vm vm_with_long_name() {
    return {.pid = highest_tid, .name = "shoot--production--eu-central-1-worker-7d9c5b8f64-x2x7k"};
}

Finding hang_in(const Facts& facts) {
    Stall stall{{.begin = a_year,
                 .end = a_year + second,
                 .pid = highest_tid,
                 .tid = highest_tid,
                 .reason = {1, isa_vmx},
                 .ending = Exit::Ending::open}};
    stall.split[Phase::blocked] = second;
    StackNames names({}, {});
    return {diagnose(stall, {}, facts, names, absence_namer(facts))};
}

Summary crowded_summary(const Facts& facts) {
    Summary summary{.vms = {facts.vms.at(0)}, .slowest = {hang_in(facts)}};
    summary.is_ours = true;
    summary.total.exits = 1;
    summary.rows[{}] = summary.total;
    summary.waited_behind["kworker/127:1-events_power_efficient (tid 4194303)"] = millisecond;
    summary.pages[{0, 0x1000}] = {.reads = 1, .total = 1};
    summary.days = {{a_year, 2 * a_year}, {3 * a_year, 4 * a_year}};
    summary.losses.counts.fill(123'456'789);
    return summary;
}

std::string printed(const Summary& summary, size_t width) {
    testing::internal::CaptureStdout();
    print_summary(summary, false, width);
    return testing::internal::GetCapturedStdout();
}

TEST(Views, ReportFitsATerminal) {
    Facts facts;
    facts.vms[0] = vm_with_long_name();
    const std::string text = printed(crowded_summary(facts), 80);
    for (const std::string_view line : split(text, "\n")) EXPECT_LE(width_of(line), 80U) << line;
    for (const char* kept : {"behind kworker/127:1", "unfinished", "record.", "may hold a guest"})
        EXPECT_THAT(text, HasSubstr(kept));
}

TEST(Views, ReportIsNotCutInAPipe) {
    Facts facts;
    facts.vms[0] = vm_with_long_name();
    const std::string text = printed(crowded_summary(facts), 0);
    EXPECT_THAT(text, HasSubstr("behind kworker/127:1-events_power_efficient (tid 4194303)\n"));
    EXPECT_THAT(text, HasSubstr(" of " + facts.vms[0].label() + " vCPU 0, unfinished\n"));
}

}  // namespace
}  // namespace kvmpt
