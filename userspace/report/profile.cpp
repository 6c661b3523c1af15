// SPDX-License-Identifier: GPL-2.0
// Adds the call trees of many exits up, and compares slow ones with typical ones.
#include "report/profile.h"

#include <sched.h>

#include <atomic>
#include <future>

#include "base/terminal.h"
#include "base/text.h"

namespace kvmpt {
namespace {

constexpr int most_threads = 16;  // each has a cache of some megabytes
constexpr size_t exits_a_flush_and_thread = 2048, exits_a_batch = 256;

using Profiles = std::map<std::string, Profile>;

size_t decoding_threads() {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof(allowed), &allowed) < 0) return most_threads;
    return std::min(CPU_COUNT(&allowed), most_threads);
}

// Decodes many exits of a loaded recording. Each of its threads adds to its own profiles.
class DecoderPool {
public:
    DecoderPool(const Recording& recording, std::span<Profiles> by_thread) : by_thread_(by_thread) {
        for (size_t i = 0; i < by_thread.size(); ++i)
            decoders_.emplace_back(new ExitDecoder(recording.decoder()));
    }

    void add(const std::string& group, const Exit& exit) {
        waiting_.emplace_back(group, exit);
        if (waiting_.size() >= exits_a_flush_and_thread * decoders_.size()) flush();
    }

    void flush() {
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

private:
    void decode_share(size_t thread, std::atomic<size_t>& next) {
        for (size_t from = next.fetch_add(exits_a_batch); from < waiting_.size();
             from = next.fetch_add(exits_a_batch)) {
            const size_t count = std::min(exits_a_batch, waiting_.size() - from);
            for (const auto& [group, exit] : std::span(waiting_).subspan(from, count))
                by_thread_[thread][group].add(decoders_[thread]->decode(exit).tree);
        }
    }

    std::span<Profiles> by_thread_;
    std::vector<std::unique_ptr<ExitDecoder>> decoders_;
    std::vector<std::pair<std::string, Exit>> waiting_;
    u64 done_ = 0;
};

void add_self_times(const Call& call, std::map<std::string, u64>& times) {
    if (call.self) times[call.name] += call.self;
    for (const Call& child : call.children) add_self_times(child, times);
}

}  // namespace

void Profile::add(Call exit_tree, u64 count) {
    exits += count;
    tree.name = exit_tree.name;
    tree.merge(std::move(exit_tree));
}

std::map<std::string, u64> Profile::self_times() const {
    std::map<std::string, u64> times;
    add_self_times(tree, times);
    return times;
}

std::map<std::string, Profile> profile(Query& query, const GroupOf& group_of) {
    std::vector<Profiles> by_thread(decoding_threads());
    std::optional<DecoderPool> pool;  // while a file with trace is being read
    bool has_trace = false;

    const auto before_file = [&](Recording& recording) {
        pool.reset();
        recording.load();
        if (recording.trace().was_recorded()) pool.emplace(recording, by_thread);
        has_trace |= pool.has_value();
    };
    const auto on_exit = [&](Recording& recording, const Exit& exit) {
        if (!pool || !exit.has_latency()) return;
        if (const auto group = group_of(recording, exit)) pool->add(*group, exit);
    };
    const auto after_file = [&](Recording& recording) {
        if (pool) pool->flush();
        pool.reset();
        recording.unload();
    };
    query.scan({.exit = on_exit, .before_file = before_file, .after_file = after_file});
    clear_status();
    if (!has_trace)
        throw Error(
            "{} has no trace, so it has no functions to show\nkvmpt report needs none. Trace needs "
            "a host with Intel PT.",
            query.name());
    for (size_t thread = 1; thread < by_thread.size(); ++thread)
        for (auto& [group, part] : by_thread[thread])
            by_thread[0][group].add(std::move(part.tree), part.exits);
    return std::move(by_thread[0]);
}

Comparison compare(Query& query) {
    constexpr u64 most_slow = 100, most_typical = 1000;
    Histogram latencies;
    std::multiset<u64> highest;
    query.scan({.exit = [&](Recording&, const Exit& exit) {
        if (!exit.has_latency()) return;
        latencies.add(exit.latency());
        highest.insert(exit.latency());
        if (highest.size() > most_slow) highest.erase(highest.begin());
    }});
    const u64 threshold = query.threshold();
    if (highest.empty() || *highest.rbegin() <= threshold) return {};
    // Slow is the top percent, or what the flight recorder caught.
    while (highest.size() > 1 &&
           (threshold ? *highest.begin() <= threshold : highest.size() > latencies.count() / 100))
        highest.erase(highest.begin());
    Comparison out{latencies.percentile(50), *highest.begin()};
    // Typical is the middle half, widened by the histogram's error.
    const u64 low = latencies.percentile(25) * 31 / 32, high = latencies.percentile(75) * 33 / 32;
    const u64 stride = latencies.count() / 2 / most_typical + 1;
    u64 seen = 0;
    auto groups = profile(
        query, [&](const Recording& recording, const Exit& exit) -> std::optional<std::string> {
            out.resolution = recording.trace().resolution();
            if (exit.latency() >= out.slow_latency) return "slow";
            if (exit.latency() >= low && exit.latency() <= high && seen++ % stride == 0)
                return "typical";
            return {};
        });
    out.typical = std::move(groups["typical"]);
    out.slow = std::move(groups["slow"]);
    return out;
}

std::vector<Difference> differences(const Comparison& comparison) {
    std::map<std::string, Difference> by_name;
    for (const auto& [name, time] : comparison.typical.self_times())
        by_name[name].typical = time / comparison.typical.exits;
    for (const auto& [name, time] : comparison.slow.self_times())
        by_name[name].slow = time / comparison.slow.exits;
    std::vector<Difference> list;
    list.reserve(by_name.size());
    for (const auto& [name, times] : by_name) list.push_back({name, times.typical, times.slow});
    std::ranges::stable_sort(list, std::greater(),
                             [](const Difference& one) { return i64(one.slow - one.typical); });
    return list;
}

}  // namespace kvmpt
