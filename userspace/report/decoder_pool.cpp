// SPDX-License-Identifier: GPL-2.0
#include "report/decoder_pool.h"

#include <sched.h>

#include <future>

#include "base/terminal.h"
#include "base/text.h"

namespace kvmpt {
namespace {

constexpr int most_threads = 16;  // each has a cache of some megabytes
constexpr size_t exits_a_flush_and_thread = 2048, exits_a_turn = 256;

}  // namespace

size_t DecoderPool::threads() {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof(allowed), &allowed) < 0) return most_threads;
    return std::min(CPU_COUNT(&allowed), most_threads);
}

DecoderPool::DecoderPool(const Recording& recording, Take take) : take_(std::move(take)) {
    for (size_t i = 0; i < threads(); ++i)
        decoders_.emplace_back(new ExitDecoder(recording.decoder()));
}

void DecoderPool::add(const std::string& group, const Exit& exit) {
    waiting_.emplace_back(group, exit);
    if (waiting_.size() >= exits_a_flush_and_thread * decoders_.size()) flush();
}

void DecoderPool::decode_share(size_t thread, std::atomic<size_t>& next) {
    for (size_t from = next.fetch_add(exits_a_turn); from < waiting_.size();
         from = next.fetch_add(exits_a_turn)) {
        const size_t count = std::min(exits_a_turn, waiting_.size() - from);
        for (const auto& [group, exit] : std::span(waiting_).subspan(from, count))
            take_(thread, group, decoders_[thread]->decode(exit).tree);
    }
}

void DecoderPool::flush() {
    // Neighbours on a CPU share a walk through its trace.
    std::ranges::sort(waiting_, {}, [](const auto& job) {
        const Exit& exit = job.second;
        return std::pair(exit.stretches.empty() ? 0 : exit.stretches[0].cpu, exit.begin);
    });
    std::atomic<size_t> next = 0;
    std::vector<std::future<void>> threads;
    threads.reserve(decoders_.size());
    for (size_t thread = 0; thread < decoders_.size(); ++thread)
        threads.push_back(
            std::async(std::launch::async, [&, thread] { decode_share(thread, next); }));
    for (std::future<void>& thread : threads) thread.get();
    done_ += std::exchange(waiting_, {}).size();
    if (status_is_due()) show_status(fmt::format("Decoding: {}", count_of(done_, "exit")));
}

}  // namespace kvmpt
