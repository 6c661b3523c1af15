// SPDX-License-Identifier: GPL-2.0
// Usage: feed exits|shared|trace|write COUNT FILE
// Feeds the recorder's parser and writer natively, and prints exits or bytes a second.
// "exits" sends netlink batches with one vCPU a CPU, which the writer's hot loop takes. In "shared"
// the vCPU changes at every exit, so that it takes none.
// "trace" copies COUNT MiB of PT; "write" is plain write() of them.
#include <fmt/format.h>
#include <kvmpt.h>
#include <linux/genetlink.h>
#include <linux/kvm.h>
#include <sys/socket.h>

#include <random>

#include "base/text.h"
#include "base/units.h"
#include "perfdata/features.h"
#include "sources/exits/record_translator.h"
#include "store/recording_writer.h"

using namespace kvmpt;

namespace {

constexpr u32 cpus = 4, exits_per_batch = 250, first_tid = 100;

struct ToFile : EventListener {
    explicit ToFile(const char* path)
        : output(std::make_unique<perfdata::FileOutput>(
                     Fd(open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600))),
                 {.isa = KVMPT_ISA_VMX,
                  .features = {{perfdata::feature_arch, perfdata::encode_text("x86_64")},
                               {perfdata::feature_cpuid,
                                perfdata::encode_text("GenuineIntel,6,85,4")}}},
                 vms, losses) {}
    void on_events(std::span<const Event> events) override { output.add(events); }
    void take_repeats(Repeats& repeats) override { output.add(repeats); }

    Vms vms{{1, {1, first_tid, 0, "bench"}}};
    Losses losses;
    RecordingWriter output;
};

// Every exit goes to the VMM, which makes the most records.
std::vector<u8> batch_for(u32 cpu, u64 number, bool is_shared, std::minstd_rand& random) {
    std::array<kvmpt_record, 4 * exits_per_batch> records{};
    u64 time = (number + 1) * millisecond;
    for (size_t i = 0; i < records.size(); ++i) {
        const u8 type = i % 4 + 1;
        const u32 vcpu = is_shared && (i + 3) / 4 % 2 ? cpu + cpus : cpu;
        const u64 value =
            type == KVMPT_EXIT ? std::array{1, 10, 30, 48, 49}[random() % 5] : KVM_EXIT_IO;
        records[i] = {time += random() % 1000,
                      value,
                      first_tid,
                      first_tid + vcpu,
                      type <= KVMPT_EXIT,
                      u16(type <= KVMPT_EXIT ? vcpu : 0),
                      type,
                      u8(type == KVMPT_EXIT ? KVMPT_F_VMX : 0)};
    }
    Builder body;
    const auto attribute = [&](u16 name, const auto& value) {
        body.put(nlattr{sizeof(nlattr) + sizeof(value), name}, value);
    };
    body.put(genlmsghdr{KVMPT_CMD_READ, KVMPT_GENL_VERSION});
    attribute(KVMPT_A_CPU, cpu), attribute(KVMPT_A_SEQUENCE, number * records.size());
    attribute(KVMPT_A_DROPPED, u64(0)), attribute(KVMPT_A_DROPPED_EXITS, u64(0)),
        attribute(KVMPT_A_RECORDS, records);
    return Builder()
        .put(nlmsghdr{u32(sizeof(nlmsghdr) + body.bytes().size())})
        .append(body.bytes())
        .bytes();
}

// Returns the time taken, that of making up the batches aside. A socket pair stands in for the
// dump, which also allocates each message and copies it twice in the recorder's own time.
u64 feed_exits(u64 count, bool is_shared, ToFile& file) {
    std::array<int, 2> ends{};
    check(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends.data()), "make a socket pair");
    const Fd sender(ends[0]), receiver(ends[1]);
    std::vector<u8> reply(32 * kib);
    RecordTranslator translator(file, file.losses, [](u32, u32) { return 1; }, {});
    std::minstd_rand random(1);
    u64 spent = 0;
    for (u64 i = 0; translator.exits() < count; ++i) {
        const std::vector<u8> message = batch_for(i % cpus, i / cpus, is_shared, random);
        const u64 start = monotonic_now();
        check(send(sender.get(), message.data(), message.size(), 0), "send");
        const auto size = check(recv(receiver.get(), reply.data(), reply.size(), 0), "receive");
        translator.translate(parse_batch(Bytes(reply).first(size)));
        if (i % 512 == 511) file.output.end_round(), file.output.checkpoint();
        spent += monotonic_now() - start;
    }
    return spent;
}

u64 copy_trace(u64 count, ToFile& file, const Fd& plain) {
    const std::vector<u8> ring(16 * mib, 1);
    const u64 start = monotonic_now();
    for (u64 at = 0; at < count * mib; at += 2 * mib) {
        const Bytes part = Bytes(ring).subspan(at % ring.size(), 2 * mib);
        if (plain)
            check(write_all(plain.get(), part) ? 0 : -1, "write");
        else
            file.output.add_trace(0, at, part, {});
        if (!plain && at % ring.size() == 0) file.output.checkpoint();
    }
    return monotonic_now() - start;
}

}  // namespace

int main(int, char** arguments) try {
    const std::string_view mode = arguments[1];
    const u64 count = to_number(arguments[2]).value();
    ToFile file(mode == "write" ? "/dev/null" : arguments[3]);
    const Fd plain(mode == "write" ? open(arguments[3], O_WRONLY | O_CREAT | O_TRUNC, 0600) : -1);
    const u64 time = mode == "exits" || mode == "shared" ? feed_exits(count, mode == "shared", file)
                                                         : copy_trace(count, file, plain);
    file.output.finish();
    if (file.output.error()) throw Error("cannot write: {}", strerror(file.output.error()));
    fmt::print("{:.0f}\n", double(count) * second / double(time));
} catch (const std::exception& error) {
    return fprintf(stderr, "%s\n", error.what()), 1;
}
