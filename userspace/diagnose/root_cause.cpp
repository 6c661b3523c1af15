// SPDX-License-Identifier: GPL-2.0
// Walks a chain to each of its ends, and adds up those that are the same.
#include "diagnose/root_cause.h"

#include <algorithm>
#include <map>

namespace kvmpt {
namespace {

using Kind = RootCause::Kind;

// Far more than a failed write takes, with the way into the next sleep.
constexpr u64 longest_retry = 1 * millisecond;

Kind kind_of_sleep(const Hop& hop) {
    switch (hop.end) {
        case Hop::End::timer: return Kind::timer;
        case Hop::End::disk: return Kind::disk;
        case Hop::End::irq: return Kind::irq;
        case Hop::End::network: return Kind::network;
        case Hop::End::deadlock: return Kind::deadlock;
        default: return Kind::asleep;
    }
}

// Whether two ends are one cause. A disk is the same whoever waits for it.
bool is_same(const RootCause& one, const RootCause& other) {
    if (one.kind != other.kind || one.limit != other.limit) return false;
    const Hop &first = *one.path.back(), &second = *other.path.back();
    switch (one.kind) {
        case Kind::running:
        case Kind::timer:
        case Kind::asleep: return first.tid == second.tid;
        case Kind::handler:
        case Kind::disk:
        case Kind::irq: return first.name == second.name;
        default: return true;
    }
}

class Search {
public:
    Search(const Stall& stall, const Evidence& evidence) : stall_(stall), evidence_(evidence) {
        for_each_hop(evidence.chain->hops, [&](const Hop& hop) {
            if (hop.end == Hop::End::timer && shows(hop, Trait::writes_to_backend))
                retries_[hop.tid] += hop.count;
        });
    }

    std::vector<RootCause> run() {
        for (const Hop& hop : evidence_.chain->hops) visit(hop);
        std::vector<RootCause> roots;
        roots.reserve(found_.size());
        for (auto& [root, longest_way] : found_) {
            std::ranges::stable_sort(root.neighbours, std::greater(), &Cause::Share::time);
            roots.push_back(std::move(root));
        }
        std::ranges::stable_sort(roots, std::greater(), &RootCause::time);
        return roots;
    }

private:
    struct Found {
        RootCause root;
        u64 longest_way = 0;
    };

    [[nodiscard]] bool shows(const Hop& hop, Trait trait) const {
        return evidence_.shows(hop, trait);
    }

    RootCause& end_at(RootCause end) {
        end.path = path_;
        // Any way there that has a stack says more.
        const Hop& last = *path_.back();
        const bool lacks_stack = last.kind == Hop::Kind::waking ||
                                 (end.kind == Kind::full_backend && last.samples.empty());
        const u64 way = lacks_stack ? 0 : end.time;
        const auto same = std::ranges::find_if(
            found_, [&](const Found& found) { return is_same(found.root, end); });
        if (same == found_.end()) return found_.emplace_back(Found{end, way}).root;
        same->root.time += end.time;
        if (way > same->longest_way) {
            same->longest_way = way;
            same->root.path = path_;
        }
        return same->root;
    }

    void visit(const Hop& hop) {
        path_.push_back(&hop);
        switch (hop.kind) {
            case Hop::Kind::running: visit_run(hop); break;
            case Hop::Kind::ready: visit_wait_for_cpu(hop); break;
            case Hop::Kind::asleep: visit_sleep(hop); break;
            case Hop::Kind::waking: visit_wake_ups(hop); break;
            case Hop::Kind::page: follow(hop); break;
            case Hop::Kind::interrupted: end_at({Kind::handler, hop.time}); break;
            case Hop::Kind::stopped: end_at({Kind::stop_signal, hop.time}); break;
            case Hop::Kind::traced: end_at({Kind::debugger, hop.time}); break;
            case Hop::Kind::throttled:
                end_at({.kind = Kind::cpu_quota, .time = hop.time, .limit = hop.limit});
                break;
            case Hop::Kind::frozen:
                end_at({.kind = Kind::freeze, .time = hop.time, .limit = hop.limit});
                break;
            default: end_at({Kind::unknown, hop.time}); break;
        }
        path_.pop_back();
    }

    void follow(const Hop& hop) {
        if (hop.behind.empty()) end_at({kind_of_sleep(hop), hop.time});
        for (const Hop& next : hop.behind) visit(next);
    }

    // Some causes are the same whether the thread works or sleeps in them.
    [[nodiscard]] std::optional<RootCause> cause_on(const Hop::Sample& sample) const {
        if (evidence_.shows(sample.stack, Trait::obeys_memory_limit))
            return RootCause{.kind = Kind::memory_limit,
                             .time = sample.time,
                             .limit = evidence_.chain->stacks[sample.stack].memory};
        const Hop& hop = *path_.back();
        const bool may_retry = hop.kind == Hop::Kind::running || hop.end == Hop::End::timer;
        if (retries_.contains(hop.tid) && may_retry &&
            evidence_.shows(sample.stack, Trait::writes_to_backend))
            return RootCause{Kind::full_backend, sample.time};
        return {};
    }

    // The runs between retries are so short that all samples may miss them.
    [[nodiscard]] u64 unsampled_retries(const Hop& run) const {
        const auto retries = retries_.find(run.tid);
        if (retries == retries_.end()) return 0;
        u64 unsampled = run.time;
        for (const Hop::Sample& sample : run.samples) unsampled -= std::min(unsampled, sample.time);
        return std::min(unsampled, std::min(run.count, retries->second) * longest_retry);
    }

    void visit_run(const Hop& hop) {
        const u64 retrying = unsampled_retries(hop);
        if (retrying) end_at({Kind::full_backend, retrying});
        u64 rest = hop.time - retrying;
        for (const Hop::Sample& sample : hop.samples) {
            std::optional<RootCause> cause = cause_on(sample);
            if (!cause || cause->time > rest) continue;
            rest -= cause->time;
            end_at(std::move(*cause));
        }
        const bool is_storm = stall_.storm && path_.size() == 1;
        if (rest) end_at({is_storm ? Kind::storm : Kind::running, rest});
    }

    void visit_wake_ups(const Hop& hop) {
        const bool is_of_retries = retries_.contains(hop.tid);
        end_at({is_of_retries ? Kind::full_backend : Kind::wake_ups, hop.time});
    }

    void visit_wait_for_cpu(const Hop& hop) {
        for (const Hop& turn : hop.behind) {
            path_.push_back(&turn);
            if (turn.kind == Hop::Kind::interrupted)
                end_at({Kind::handler, turn.time});
            else if (turn.kind != Hop::Kind::running)
                end_at({Kind::unknown, turn.time});
            else if (is_real_time_throttling(hop, turn))
                end_throttled_wait(turn.time);
            else if (!turn.tid)
                end_at({Kind::idle_cpu, turn.time});
            else
                add_neighbour(turn);
            path_.pop_back();
        }
    }

    [[nodiscard]] bool is_real_time(u32 tid) const {
        const std::map<u32, Chain::Task>& tasks = evidence_.chain->tasks;
        return tasks.contains(tid) && tasks.at(tid).is_real_time();
    }

    // An ordinary task keeps a real-time one waiting only by kernel code that does not yield.
    [[nodiscard]] bool is_real_time_throttling(const Hop& waiter, const Hop& turn) const {
        if (!is_real_time(waiter.tid) || is_real_time(turn.tid)) return false;
        u64 in_kernel = 0;
        for (const Hop::Sample& sample : turn.samples)
            if (!evidence_.chain->stacks[sample.stack].kernel.empty()) in_kernel += sample.time;
        return 10 * in_kernel < 9 * turn.time;
    }

    // Who used the gap is no part of the way there.
    void end_throttled_wait(u64 time) {
        const Hop* turn = path_.back();
        path_.pop_back();
        end_at({Kind::real_time_throttling, time});
        path_.push_back(turn);
    }

    void add_neighbour(const Hop& turn) {
        std::vector<Cause::Share>& shares = end_at({Kind::neighbour, turn.time}).neighbours;
        const Party party = Party::on_cpu(turn.tid);
        auto share = std::ranges::find(shares, party, &Cause::Share::party);
        if (share == shares.end()) share = shares.insert(share, {party});
        share->time += turn.time;
    }

    void visit_sleep(const Hop& hop) {
        if (path_.size() == 1 && shows(hop, Trait::runs_queued_work) &&
            shows(hop, Trait::sleeps_for_a_time))
            end_at({Kind::auto_converge, hop.time});
        else if (path_.size() == 1 && is_paused(hop))
            end_at(pause_of(hop));
        else if (auto cause = hop.samples.empty() ? std::nullopt
                                                  : cause_on({hop.samples[0].stack, hop.time}))
            end_at(std::move(*cause));
        else
            follow(hop);
    }

    // Any VMM pauses a vCPU by kicking it, and then keeping it waiting on something that is no
    // lock. That serves where the functions have no names.
    [[nodiscard]] bool is_paused(const Hop& hop) const {
        if (shows(hop, Trait::serves_exit) || shows(hop, Trait::runs_queued_work)) return false;
        if (hop.sleep == Hop::Sleep::futex) return hop.other || shows(hop, Trait::parks_vcpu);
        // It may also be woken in the pause, and then wait for the lock.
        return shows(hop, Trait::parks_vcpu) && pausing_kick();
    }

    [[nodiscard]] const Hop* pausing_kick() const {
        const std::vector<Hop>& kicks = evidence_.chain->kicks;
        const auto found = std::ranges::find_if(
            kicks, [&](const Hop& kick) { return shows(kick, Trait::pauses_vcpus); });
        return found == kicks.end() ? nullptr : &*found;
    }

    [[nodiscard]] Kind reason_for(const Hop& kick) const {
        if (shows(kick, Trait::makes_snapshot)) return Kind::pause_for_snapshot;
        if (shows(kick, Trait::dumps_memory)) return Kind::pause_for_dump;
        // The migration's functions are not exported, but besides the main thread and the vCPUs'
        // own, only its thread pauses a VM.
        const bool is_by_other_thread = shows(kick, Trait::pauses_vcpus) &&
                                        kick.tid != stall_.pid && !shows(kick, Trait::serves_exit);
        if (is_by_other_thread || shows(kick, Trait::migrates)) return Kind::pause_for_migration;
        const bool is_stop = shows(kick, Trait::pauses_vcpus) && shows(kick, Trait::serves_manager);
        return is_stop ? Kind::pause_for_stop : Kind::pause;
    }

    [[nodiscard]] RootCause pause_of(const Hop& hop) const {
        const std::vector<Hop>& kicks = evidence_.chain->kicks;
        const Hop* kick = pausing_kick();
        if (!kick && !kicks.empty()) kick = &kicks.front();
        return {.kind = kick ? reason_for(*kick) : Kind::pause, .time = hop.time, .kick = kick};
    }

    const Stall& stall_;
    const Evidence& evidence_;
    std::map<u32, u64> retries_;  // of a write to a character device, by thread
    std::vector<const Hop*> path_;
    std::vector<Found> found_;
};

}  // namespace

Purpose purpose_of(const Hop& hop, const Evidence& evidence) {
    if (hop.kind == Hop::Kind::page) return Purpose::page;
    if (hop.kind != Hop::Kind::asleep) return Purpose::other;
    if (evidence.shows(hop, Trait::reads_swap)) return Purpose::swap;
    if (evidence.shows(hop, Trait::writes_to_pipe)) return Purpose::full_pipe;
    if (evidence.shows(hop, Trait::waits_for_socket_space)) return Purpose::full_socket;
    if (evidence.shows(hop, Trait::resolves_guest_fault) && !evidence.shows(hop, Trait::emulates))
        return Purpose::page;
    if (hop.sleep != Hop::Sleep::lock) return Purpose::other;
    return evidence.shows(hop, Trait::takes_big_lock) ? Purpose::big_lock : Purpose::lock;
}

std::vector<RootCause> find_root_causes(const Stall& stall, const Evidence& evidence) {
    if (evidence.chain && evidence.chain->time()) return Search(stall, evidence).run();
    if (stall.storm) return {{RootCause::Kind::storm, stall.latency()}};
    return {};
}

}  // namespace kvmpt
