// SPDX-License-Identifier: GPL-2.0
// Usage: compare_flows {clean|popping|overflows|errata|lost|corrupt SEEDS | PERF.DATA}
//
// Checks that our decoder finds the calls, returns and gaps that libipt's instruction decoder does,
// and prints how many of each it compared.
#include <fmt/format.h>

#include "base/text.h"
#include "flows/generator.h"
#include "flows/stand_in.h"
#include "flows/steps.h"

using namespace kvmpt;
using namespace kvmpt::flows;

namespace {

constexpr u64 last_transfers = 4;
// The desktop model, which has the most errata.
constexpr pt_cpu skylake{pcv_intel, 6, 94, 3};

Transfers ours(Bytes code, const std::vector<Bytes>& parts) {
    Transfers found;
    for_each_step("GenuineIntel,6,94,3", code, parts, [&](const Step& step) {
        if (step.kind == Step::Kind::overflow || step.kind == Step::Kind::mismatch)
            found.emplace_back();
        if (step.kind <= Step::Kind::far_return) found.push_back({step.from, step.to});
    });
    return found;
}

int read_code(u8* into, size_t size, const pt_asid*, u64 address, void* data) {
    const Bytes code = *static_cast<Bytes*>(data);
    if (address - code_address >= code.size()) return -pte_nomap;
    const Bytes rest = code.subspan(address - code_address);
    return int(std::copy_n(rest.begin(), std::min(size, rest.size()), into) - into);
}

Transfers libipts(Bytes code, Bytes trace) {
    pt_config config = config_for(trace);
    pt_cpu_errata(&config.errata, &skylake);
    const Owned<pt_insn_decoder, pt_insn_free_decoder> decoder(pt_insn_alloc_decoder(&config));
    pt_image_set_callback(pt_insn_get_image(decoder.get()), read_code, &code);
    Transfers found;
    pt_insn last{};
    bool is_abort = false;  // of a transaction, which is a jump
    const auto arrive = [&](u64 address) {
        if (last.iclass > ptic_other && last.iclass != ptic_jump && last.iclass != ptic_cond_jump)
            found.push_back({last.ip, address});
        last = {};
    };
    // An error can come with a PSB that is itself damaged.
    for (int status = 0; (status = pt_insn_sync_forward(decoder.get())) != -pte_eos; last = {}) {
        while (status >= 0) {
            if (pt_event event{}; status & pts_event_pending) {
                status = pt_insn_event(decoder.get(), &event, sizeof(event));
                const auto [from, to] = event.variant.async_branch;
                if (event.type == ptev_tsx) is_abort = event.variant.tsx.aborted;
                if (event.type == ptev_async_branch) arrive(from);
                if (event.type == ptev_async_branch && !std::exchange(is_abort, false))
                    found.push_back({from, to});
                if (event.type == ptev_async_disabled) arrive(event.variant.async_disabled.at);
                if (event.type == ptev_overflow) found.emplace_back();
                if (event.type == ptev_disabled || event.type == ptev_overflow) last = {};
            } else if (pt_insn next{};
                       (status = pt_insn_next(decoder.get(), &next, sizeof(next))) >= 0) {
                arrive(next.ip);
                last = next;
            }
        }
        if (status != -pte_eos) found.emplace_back();
    }
    return found;
}

class Comparer {
public:
    // libipt tells a branch's target only with the next instruction, and goes on where the trace
    // ends for as long as it needs none. So the two may differ in the last transfers before a gap.
    void expect_same(const Transfers& ours, const Transfers& theirs, size_t slack = 0) {
        auto one = ours.begin(), other = theirs.begin();
        for (;; ++one, ++other, ++gaps_) {
            const auto one_end = std::find(one, ours.end(), Transfer()),
                       other_end = std::find(other, theirs.end(), Transfer());
            const auto [one_left, other_left] = std::mismatch(one, one_end, other, other_end);
            const bool is_last = one_end == ours.end();
            const size_t left = (one_end - one_left) + (other_end - other_left);
            if (left > (is_last ? slack : last_transfers) ||
                (one_left != one_end && other_left != other_end) ||
                is_last != (other_end == theirs.end()))
                throw Error("they differ from transfer {} of our {}, and {} of the other {}",
                            one_left - ours.begin(), ours.size(), other_left - theirs.begin(),
                            theirs.size());
            transfers_ += one_left - one;
            if (is_last) return;
            one = one_end;
            other = other_end;
        }
    }

    void compare_generated(std::string_view kind, u32 seed) {
        const bool has_errata = kind == "errata";
        const PacketStream stream = Generator(seed, {.overflows = has_errata || kind == "overflows",
                                                     .errata = has_errata,
                                                     .pops_every_return = kind == "popping"})
                                        .run(200'000);
        if (kind == "lost" || kind == "corrupt")
            return compare_with_hole(stream, kind == "lost", seed);
        const Transfers found = ours(stream.code, {stream.trace});
        if (kind != "popping") expect_same(found, libipts(stream.code, stream.trace));
        if (kind == "clean" || kind == "popping") expect_same(found, stream.truth);
    }

    void compare_public(const char* path) {
        Location(path).read([&](perfdata::Reader& reader) {
            for (perfdata::Record record; reader.next(record);) {
                std::vector<u8> trace;
                for (Bytes part; !(part = reader.read_trace()).empty();)
                    trace.insert(trace.end(), part.begin(), part.end());
                if (trace.empty()) continue;
                const PacketStream stream = with_stand_in(trace);
                expect_same(ours(stream.code, {stream.trace}), libipts(stream.code, stream.trace));
            }
        });
    }

    void print() const { fmt::print("{} {}\n", transfers_, gaps_); }

private:
    // The two are the same up to the hole, and from where both have found their way again.
    void compare_with_hole(const PacketStream& stream, bool is_known, u32 seed) {
        constexpr u64 astray = 4 * kib;
        const Bytes all = stream.trace;
        std::mt19937 random(seed);
        const Bytes before = all.first(1000 + random() % (all.size() / 4));
        const Bytes after = all.subspan(before.size() + 1 + random() % 500);
        std::vector<u8> joined(before.begin(), before.end());
        joined.insert(joined.end(), after.begin(), after.end());
        const Transfers found =
            is_known ? ours(stream.code, {before, after}) : ours(stream.code, {joined});

        Transfers head = libipts(stream.code, before);
        const Transfers tail = libipts(stream.code, is_known ? after : after.subspan(astray));
        if (found.size() < tail.size()) throw Error("ours lacks some of those after the hole");
        const auto rest = found.end() - i64(tail.size());
        expect_same({rest, found.end()}, tail);
        if (is_known) return expect_same({found.begin(), rest}, head, last_transfers);
        head.resize(head.size() - last_transfers);
        expect_same({found.begin(), found.begin() + i64(head.size())}, head);
    }

    u64 transfers_ = 0, gaps_ = 0;
};

}  // namespace

int main(int count, char** arguments) {
    Comparer comparer;
    u32 seed = 1;
    try {
        if (count == 2) comparer.compare_public(arguments[1]);
        for (; count == 3 && seed <= to_number(arguments[2]); ++seed)
            comparer.compare_generated(arguments[1], seed);
        comparer.print();
    } catch (const std::exception& error) {
        return fprintf(stderr, "seed %u: %s\n", seed, error.what()), 1;
    }
}
