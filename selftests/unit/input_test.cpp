// SPDX-License-Identifier: GPL-2.0
// What people type and save.
#include "base/temporary_directory.h"
#include "base/text.h"
#include "base/units.h"
#include "expect.h"
#include "report/views/json.h"
#include "sources/process_table.h"
#include "sources/vm_names.h"
#include "symbols/guest_kernel.h"

namespace kvmpt {
namespace {

using namespace std::string_literals;

TEST(Units, TimesAsTyped) {
    for (const char* text :
         {"1.5ms", "1500us", "1500µs", " 1.5 ms ", "1.5MS", "0.0015s", "1500000ns"})
        EXPECT_EQ(parse_time(text), 1500 * microsecond) << text;
    for (const char* text : {"5", "", "ms", "-1ms", "1e400s", "5 parsecs"})
        EXPECT_REFUSAL(parse_time(text), "ms");
    EXPECT_THROW(parse_time("99999999999999999999s"), Error);
}

TEST(Units, SizesAsTyped) {
    for (const char* text : {"64K", "64k", "64KiB", "64 KB", "65536"})
        EXPECT_EQ(parse_size(text), 64 * kib) << text;
    EXPECT_EQ(parse_size("1.5GiB"), 1536 * mib);
    EXPECT_THROW(parse_size("64Q"), Error);
}

TEST(Units, CpuLists) {
    EXPECT_EQ(parse_cpus("0, 2-4,3\n"), (std::set<u32>{0, 2, 3, 4}));
    for (const char* text : {"4-2", "a", "0-4000000000"})
        EXPECT_THROW(parse_cpus(text), Error) << text;
}

RC_GTEST_PROP(Units, TimestampsRoundTrip, ()) {
    const auto time = *rc::gen::inRange<u64>(0, 1ULL << 62);
    RC_ASSERT(parse_timestamp(format_timestamp(time)).value_or(0) == time);
}

TEST(Units, NoFinerThanTheResolution) {
    EXPECT_EQ(format_time(1234), "1.23us");
    EXPECT_EQ(format_time(1234, 1000), "1us");
}

RC_GTEST_PROP(Text, StaysText, (const std::string& text)) {
    for (const std::string& shown : {printable(text), json_string(text)})
        RC_ASSERT(std::ranges::none_of(shown, [](char c) { return u8(c) < 0x20; }));
    RC_ASSERT(width_of(fit(text, 12)) == 12U);
}

TEST(Text, KeepsLettersAndEscapesControls) {
    EXPECT_EQ(printable("wëb-数据"), "wëb-数据");
    EXPECT_THAT(printable("a\x1b[2J\xc2\x9b"), testing::Not(testing::ContainsRegex("[\x1b\x9b]")));
}

TEST(VmNames, FromCommandLines) {
    EXPECT_EQ(vm_name_in("qemu\0-name\0web1\0"s), "web1");
    EXPECT_EQ(vm_name_in("qemu\0-name\0guest=a,,b,debug-threads=on\0"s), "a,b");
    EXPECT_EQ(vm_name_in("firecracker\0--id\0fc-7\0"s), "fc-7");
    EXPECT_EQ(vm_name_in("firecracker\0--id=fc-7\0"s), "fc-7");
    EXPECT_EQ(vm_name_in("qemu\0-name\0"s), "");
    EXPECT_EQ(vm_name_in("kvm\0-id\0"s + "100\0-name\0web1,debug-threads=on\0"s), "web1");
    EXPECT_EQ(vm_name_in("kvm\0-id\0"s + "100\0"s), "100");
    EXPECT_EQ(vm_name_in("firecracker\0--api-sock\0/tmp/web1.socket\0"s), "web1");
    EXPECT_EQ(vm_name_in("firecracker\0--api-sock\0/run/firecracker.socket\0"s), "");
    EXPECT_EQ(vm_name_in("cloud-hypervisor\0--api-socket\0path=/run/vms/web1/api.sock\0"s), "web1");
    EXPECT_EQ(vm_name_in("cloud-hypervisor\0--api-socket=/run/libvirt/ch/web1-socket\0"s), "web1");
    EXPECT_EQ(vm_name_in("cloud-hypervisor\0--api-socket\0fd=7\0--event-monitor\0"
                         "path=/run/libvirt/ch/web1-event-monitor-fifo\0"s),
              "web1");
}

std::string kallsyms_from(std::string_view text) {
    const TemporaryDirectory directory;
    write_file(directory.path() / "saved", text);
    return GuestKernel("1=" + (directory.path() / "saved").string()).kallsyms(0);
}

TEST(GuestKernels, KallsymsAsSaved) {
    const std::string clean = "ffffffff81000000 T _text\nffffffff81000040 t idle\n";
    EXPECT_EQ(kallsyms_from(clean), clean);
    EXPECT_EQ(kallsyms_from("\xef\xbb\xbf"
                            "ffffffff81000000 T _text\r\nffffffff81000040 t idle"),
              clean);
    EXPECT_EQ(kallsyms_from("$ sudo cat /proc/kallsyms\n\nFFFFFFFF81000040\tt\tidle  "
                            "\nffffffff81000000 T _text\n$ "),
              clean);
    EXPECT_REFUSAL(kallsyms_from("0000000000000000 T _text\n"), "not read as root");
    EXPECT_REFUSAL(kallsyms_from("\x1f\x8b\x08"), "compressed");
}

}  // namespace
}  // namespace kvmpt
