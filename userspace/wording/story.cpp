// SPDX-License-Identifier: GPL-2.0
// Says what the root cause is, how the vCPU came to wait for it, and what to change.
#include "wording/story.h"

#include <fmt/format.h>

#include "base/text.h"
#include "wording/hop_words.h"
#include "wording/pc_devices.h"

namespace kvmpt {
namespace {

using Kind = RootCause::Kind;

struct Words {
    Kind kind;
    const char *key, *advice;
};

constexpr auto words = std::to_array<Words>({
    {Kind::unknown, "unknown",
     "Nothing can be blamed. Catch it again, with the recorder under chrt -R -f 1."},
    {Kind::running, "running", "Make that code quicker, or move it out of the vCPU's way."},
    {Kind::handler, "interrupt", "Move that interrupt to another CPU, or look into its driver."},
    {Kind::neighbour, "neighbour", "Pin the two to different CPUs, or lower the other's priority."},
    {Kind::idle_cpu, "idle_cpu", "Look at the CPU's deep idle states, and at core scheduling."},
    {Kind::real_time_throttling, "real_time_throttling",
     "Give it a CPU that no ordinary task needs, and see sched_rt_runtime_us."},
    {Kind::wake_ups, "wake_ups",
     "Make it sleep less often, or keep its CPU out of deep idle states."},
    {Kind::cpu_quota, "cpu_quota", "Raise that cgroup's cpu.max, or shorten its period."},
    {Kind::memory_limit, "memory_limit", "Raise that cgroup's limit, or give the VM less memory."},
    {Kind::freeze, "frozen", "Find what writes that cgroup's cgroup.freeze, such as docker pause."},
    {Kind::stop_signal, "stopped",
     "Keep the sender from stopping the process; SIGCONT lets it go on."},
    {Kind::debugger, "debugger", "Detach the debugger, or let the process go on."},
    {Kind::pause, "paused", "Look for a stop, a reset or an I/O error in the VMM's log."},
    {Kind::pause_for_stop, "paused", "Find in the manager's log who asked for the stop."},
    {Kind::pause_for_snapshot, "snapshot", "Take snapshots without memory, or to a faster disk."},
    {Kind::pause_for_migration, "migration",
     "Lower the migration's downtime-limit, or give it more bandwidth."},
    {Kind::pause_for_dump, "dump", "Dump to a faster disk, or at a time that suits the guest."},
    {Kind::auto_converge, "auto_converge",
     "Lower max-cpu-throttle, or give the migration more bandwidth or post-copy."},
    {Kind::storm, "storm",
     "Find the device that the guest polls, and why it is not ready, such as a full log pipe."},
    {Kind::full_backend, "full_backend",
     "Read that pipe or socket faster, or send the device's output to a file."},
    {Kind::timer, "timer", "Shorten that sleep, or do it where the vCPU does not wait for it."},
    {Kind::disk, "disk", "Find why that disk is slow, or move the data to a faster one."},
    {Kind::irq, "device", "Find why that device is slow to answer."},
    {Kind::network, "network", "Find why the peer, or the network, is slow to answer."},
    {Kind::asleep, "asleep", "Find what that sleep waits for; its stack is below."},
    {Kind::deadlock, "deadlock",
     "Restart the VM, and report the stacks below to the VMM's makers."},
});

class Teller {
public:
    explicit Teller(const Finding& finding)
        : finding_(finding), root_(finding.roots.front()), path_(root_.path) {}

    Story tell() {
        const Kind kind = ran_unseen() ? Kind::unknown : root_.kind;
        const Words& known = *std::ranges::find(words, kind, &Words::kind);
        story_ = {.key = known.key, .share = share(), .advice = known.advice};
        if (!path_.empty()) story_.function = function_of(finding_, *path_.back());
        story_.text = in_context(end_text());
        if (path_.empty()) return std::move(story_);

        add_lines(finding_.evidence.chain->hops, 0);
        for (const Hop& hop : finding_.evidence.chain->threads)
            story_.threads.push_back(standing_of(hop));
        return std::move(story_);
    }

private:
    [[nodiscard]] bool is_own() const { return path_.size() == 1; }

    // The calls of the vCPU's own code say more than the chain does.
    [[nodiscard]] bool defers_to_cause() const {
        const Phase phase = finding_.cause.phase;
        const bool ran = phase == Phase::kvm || phase == Phase::vmm;
        return is_own() && ran && (root_.kind == Kind::running || root_.kind == Kind::unknown);
    }

    [[nodiscard]] bool ran_unseen() const {
        return defers_to_cause() && !finding_.cause.gap.empty();
    }

    [[nodiscard]] double share() const {
        const Stall& stall = finding_.exit;
        const double latency = double(std::max<u64>(stall.latency(), 1));
        const double of_chain =
            double(root_.time) / double(std::max<u64>(finding_.explained_time(), 1));
        if (root_.kind == Kind::storm)
            return of_chain * (1 - double(stall.storm->guest_time) / latency);
        return defers_to_cause() ? double(finding_.cause.time) / latency : of_chain;
    }

    [[nodiscard]] std::string name(u32 tid) const { return thread_name(finding_, tid); }

    // Like ", in main of hog (tid 12)".
    [[nodiscard]] std::string place() const {
        const std::string& function = story_.function;
        if (is_own()) return function.empty() ? "" : ", in " + function;
        return ", in " + (function.empty() ? "" : function + " of ") + name(path_.back()->tid);
    }

    [[nodiscard]] std::string neighbours_text() const {
        const auto& [party, time] = root_.neighbours.front();
        const std::string priority = priority_text(finding_, party.tid);
        const std::string longest = name(party.tid) + (priority.empty() ? "" : " at " + priority);
        const size_t count = root_.neighbours.size();
        if (10 * time >= 9 * root_.time) return "waiting for a CPU behind " + longest;
        if (3 * time >= root_.time)
            return fmt::format("waiting for a CPU behind {} and {}", longest,
                               count_of(count - 1, "other"));
        return fmt::format("waiting for a CPU behind {}, none of which had a third",
                           count_of(count, "task"));
    }

    [[nodiscard]] std::string storm_text() const {
        const Stall& stall = finding_.exit;
        const std::string target = target_text(*stall.storm);
        return fmt::format("in a storm of {} {} exits{}", grouped(stall.exits), stall.reason.name(),
                           target.empty() ? "" : " at " + target);
    }

    [[nodiscard]] std::string stop_text(const Hop& last) const {
        return "stopped by " + (last.name.empty() ? "a signal" : last.name) +
               (last.other ? " from " + name(last.other) : "");
    }

    [[nodiscard]] std::string sleep_text(const Hop& last) const {
        if (last.kind == Hop::Kind::page) return "waiting for a page that has not come yet";
        if (last.end == Hop::End::signal) return "asleep until a signal came" + place();
        if (last.end != Hop::End::not_yet) return "waiting for an interrupt" + place();
        if (last.sleep == Hop::Sleep::lock)
            return "still on a lock whose holder is unknown" + place();
        return (last.sleep == Hop::Sleep::io ? "still waiting for a disk" : "still asleep") +
               place();
    }

    [[nodiscard]] std::string end_text() const {
        if (root_.kind == Kind::storm) return storm_text();
        if (ran_unseen())
            return "unknown: its thread had a CPU, but no stack or trace shows what for";
        if (defers_to_cause()) return finding_.cause_text();
        const Hop& last = *path_.back();
        switch (root_.kind) {
            case Kind::running: return "running" + place();
            case Kind::handler: return "in a host interrupt, in " + last.name;
            case Kind::neighbour: return neighbours_text();
            case Kind::idle_cpu: return "waiting for a CPU that stayed idle";
            case Kind::wake_ups: return "waking up " + count_of(last.count, "time") + place();
            case Kind::cpu_quota: return "throttled by the CPU quota of " + limit_text(root_.limit);
            case Kind::memory_limit:
                return "throttled by the memory limit of " + limit_text(root_.limit);
            case Kind::freeze: return "frozen with " + limit_text(root_.limit);
            case Kind::stop_signal: return stop_text(last);
            case Kind::debugger: return "stopped by its debugger " + name(last.other);
            case Kind::real_time_throttling:
                return "held back by the kernel's real-time throttling";
            case Kind::pause: return "paused by its VMM";
            case Kind::pause_for_stop: return "paused by the VM's manager, with a stop";
            case Kind::pause_for_snapshot: return "paused by the VM's manager, for a snapshot";
            case Kind::pause_for_migration:
                return "paused by the VM's manager, for the last pass of a migration";
            case Kind::pause_for_dump:
                return "paused by the VM's manager, for a dump of its memory";
            case Kind::auto_converge:
                return "slowed by the VM's manager, with a migration's auto-converge";
            case Kind::full_backend:
                return "retrying a character device's write to a full pipe or socket" + place();
            case Kind::timer: return "asleep on a timer" + place();
            case Kind::disk: {
                const bool is_own_io =
                    is_own() && purpose_of(last, finding_.evidence) == Purpose::other;
                return "waiting for disk " + last.name + (is_own_io ? place() : "");
            }
            case Kind::irq: return "waiting for the device of IRQ " + last.name + place();
            case Kind::network: return "waiting for the network" + place();
            case Kind::asleep: return sleep_text(last);
            case Kind::deadlock:
                return fmt::format("in a deadlock of {} and {}", name(last.tid), name(last.other));
            default: break;
        }
        return "unknown: the scheduler's history lacks what " +
               (last.tid ? name(last.tid) + " did" : "happened");
    }

    [[nodiscard]] std::optional<size_t> find_wait(std::initializer_list<Purpose> purposes) const {
        for (size_t i = 0; i < path_.size(); ++i)
            if (std::ranges::count(purposes, purpose_of(*path_[i], finding_.evidence))) return i;
        return {};
    }

    [[nodiscard]] std::string lock_context(size_t waiter) const {
        const std::string lock = lock_name(purpose_of(*path_[waiter], finding_.evidence));
        const Hop& holder = *path_[waiter + 1];
        const bool is_named_already = &holder == path_.back() && root_.kind != Kind::disk;
        if (is_named_already) return fmt::format(", with {} held", lock);
        const std::string function = function_of(finding_, holder);
        return fmt::format(", while {} held {}", function.empty() ? name(holder.tid) : function,
                           lock);
    }

    // Adds how the vCPU came to wait for it.
    std::string in_context(std::string text) {
        if (root_.kick || root_.kind == Kind::storm || root_.kind == Kind::deadlock) return text;
        if (const auto writer = find_wait({Purpose::full_pipe, Purpose::full_socket})) {
            const bool is_pipe =
                purpose_of(*path_[*writer], finding_.evidence) == Purpose::full_pipe;
            const std::string write =
                is_pipe ? "in a write to a full pipe" : "in a write to a full socket";
            const bool knows_reader = *writer + 1 < path_.size();
            text = knows_reader ? write + ", whose reader was " + text : write + place();
            story_.advice = "Make the reader keep up, or write to a file.";
        }
        if (const auto swap = find_wait({Purpose::swap})) {
            const bool is_guests =
                find_wait({Purpose::page}) ||
                finding_.evidence.shows(*path_[*swap], Trait::resolves_guest_fault);
            text += is_guests ? ", to swap in guest memory" : ", to swap in";
            story_.advice = "Keep the VM out of swap with memory.swap.max, or free some memory.";
        } else if (find_wait({Purpose::page})) {
            text += ", in a host page fault on guest memory";
        }
        const auto waiter = find_wait({Purpose::lock, Purpose::big_lock});
        if (waiter && *waiter + 1 < path_.size()) text += lock_context(*waiter);
        if (finding_.exit.storm) text += ", " + storm_text();
        return text;
    }

    [[nodiscard]] const RootCause* root_at(const Hop& hop) const {
        const auto found = std::ranges::find_if(finding_.roots, [&](const RootCause& root) {
            return !root.path.empty() && root.path.back() == &hop;
        });
        return found == finding_.roots.end() ? nullptr : &*found;
    }

    [[nodiscard]] Story::Line line_of(const Hop& hop, size_t depth) const {
        Story::Line line{&hop, depth, hop_text(finding_, hop), function_of(finding_, hop)};
        for (const Function& function : finding_.evidence.path_of(hop))
            if (function.name == line.function) line.source = function.source;
        return line;
    }

    void add_line(const Hop& hop, size_t depth) { story_.chain.push_back(line_of(hop, depth)); }

    void add_lines(const std::vector<Hop>& hops, size_t depth) {
        std::vector<const Hop*> notable;
        for (const Hop& hop : hops)
            if (finding_.is_notable(hop)) notable.push_back(&hop);
        std::ranges::stable_sort(notable, std::greater(), &Hop::time);
        for (const Hop* hop : notable) {
            add_line(*hop, depth);
            // Whoever ends a pause or a throttling did not cause it.
            const RootCause* root = root_at(*hop);
            if (!root && !(depth == 0 && root_.kick && hop->kind == Hop::Kind::asleep))
                add_lines(hop->behind, depth + 1);
            if (!root || !root->kick) continue;
            add_line(*root->kick, depth + 1);
            if (root->kind != Kind::pause_for_stop) add_lines(root->kick->behind, depth + 1);
        }
    }

    [[nodiscard]] Story::Line standing_of(const Hop& hop) const {
        Story::Line line = line_of(hop, 0);
        if (hop.sleep == Hop::Sleep::lock && !hop.behind.empty())
            line.text += "; " + name(hop.behind.front().tid) + " holds it";
        return line;
    }

    const Finding& finding_;
    const RootCause& root_;
    const std::vector<const Hop*>& path_;
    Story story_;
};

}  // namespace

Story story_of(const Finding& finding) {
    if (!finding.roots.empty()) return Teller(finding).tell();
    const u64 latency = std::max<u64>(finding.exit.latency(), 1);
    return {.text = finding.cause_text(), .share = double(finding.cause.time) / double(latency)};
}

}  // namespace kvmpt
