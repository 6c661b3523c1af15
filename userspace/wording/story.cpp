// SPDX-License-Identifier: GPL-2.0
// Says what the root cause is, how the vCPU came to wait for it, and what to change.
#include "wording/story.h"

#include <fmt/format.h>

#include "base/text.h"
#include "wording/blockers.h"
#include "wording/names.h"
#include "wording/neighbours.h"

namespace kvmpt {
namespace {

class Teller {
public:
    explicit Teller(const Diagnosis& diagnosis)
        : diagnosis_(diagnosis), root_(diagnosis.root_cause()), path_(root_.path) {}

    Story tell() {
        const CauseWords& words = words_for(root_.kind);
        story_ = {.key = *words.key ? words.key : key_of(diagnosis_.own.kind),
                  .share = diagnosis_.share_of_root_cause(),
                  .function = root_function(),
                  .advice = blocker_advice(diagnosis_, root_.blocker)};
        if (story_.advice.empty()) story_.advice = filled_in(words.advice);
        story_.text = in_context(filled_in(text_for(words)));
        if (diagnosis_.stall.io()) story_.text = in_request(story_.text);
        if (diagnosis_.stall.sum) story_.text += ", with no stacks saved";
        if (diagnosis_.has_chain()) add_lines(diagnosis_.evidence.chain->hops, 0);
        for (const Hop& hop : diagnosis_.evidence.chain->threads)
            story_.threads.push_back(standing_of(hop));
        return std::move(story_);
    }

private:
    // The events of a stall's end can be missing, but it has ended all the same.
    [[nodiscard]] std::string_view text_for(const CauseWords& words) const {
        const bool has_ended = diagnosis_.stall.ending == Exit::Ending::entry;
        return has_ended && words.text_once_ended ? words.text_once_ended : words.text;
    }

    [[nodiscard]] bool is_own() const { return path_.size() == 1; }

    [[nodiscard]] std::string name(u32 tid) const { return thread_name(diagnosis_, tid); }

    [[nodiscard]] std::string root_function() const {
        if (root_.kind == Cause::Kind::shared_caller) return root_.name;
        if (root_.kind != Cause::Kind::softirq) return function_of(diagnosis_, *path_.back());
        std::map<std::string, u64> times;
        for (const Hop::Sample& sample : path_.back()->samples)
            if (const CallPath& path = diagnosis_.evidence.paths[sample.stack];
                softirq_on(path) == root_.name)
                times[path.back().name] += sample.time;
        const auto most = std::ranges::max_element(times, {}, [](auto& one) { return one.second; });
        return most != times.end() && 3 * most->second >= root_.time ? most->first : "";
    }

    // Whether the hop at that place on the path waits for the next one to answer, or to finish.
    [[nodiscard]] bool leads_to_peer(size_t place) const {
        const Hop& hop = *path_[place];
        const Purpose purpose = diagnosis_.evidence.purpose_of(hop);
        if (purpose == Purpose::full_pipe || purpose == Purpose::full_socket) return false;
        return place + 1 < path_.size() && hop.on != IoWait::On::server &&
               (hop.blocker.is_conversation() || hop.blocker.is_kernels_job());
    }

    [[nodiscard]] std::string in_function() const {
        return story_.function.empty() ? "" : ", in " + story_.function;
    }

    // Like ", in main of hog (tid 12)".
    [[nodiscard]] std::string where() const {
        const std::string& function = story_.function;
        if (is_own() || leads_to_peer(path_.size() - 2)) return in_function();
        return ", in " + (function.empty() ? "" : function + " of ") + name(path_.back()->tid);
    }

    [[nodiscard]] std::string exits_text() const {
        return fmt::format("{} {} exits", grouped(diagnosis_.stall.exits()),
                           diagnosis_.stall.reason.name());
    }

    [[nodiscard]] std::string storm_text() const {
        const Stall& stall = diagnosis_.stall;
        if (!stall.storm()) return "";
        const std::string target = target_text(*stall.storm());
        return "in a storm of " + exits_text() + (target.empty() ? "" : " at " + target);
    }

    [[nodiscard]] std::string filled_in(std::string_view text) const {
        const Hop& last = *path_.back();
        const bool is_own_io = is_own() && diagnosis_.evidence.purpose_of(last) == Purpose::other;
        const Blocker& blocker = root_.blocker;
        const Neighbours neighbours = neighbours_of(diagnosis_);
        const bool is_kernel_lock = last.blocker.kind == Blocker::Kind::kernel_lock;
        return fmt::format(
            fmt::runtime(text), fmt::arg("own", text_of(diagnosis_.own, diagnosis_.facts())),
            fmt::arg("where", where()), fmt::arg("where_if_own_io", is_own_io ? where() : ""),
            fmt::arg("thread", name(last.tid)), fmt::arg("other", name(last.other)),
            fmt::arg("did", last.tid ? name(last.tid) + " did" : "happened"),
            fmt::arg("name", root_.name.empty() ? last.name : root_.name),
            fmt::arg("signal", signal_text(diagnosis_, last)),
            fmt::arg("times", count_of(last.count, "time")),
            fmt::arg("limit", limit_text(root_.limit)), fmt::arg("neighbours", neighbours.text),
            fmt::arg("for_neighbours", neighbours.advice), fmt::arg("in_function", in_function()),
            fmt::arg("blocker", blocker_text(diagnosis_, blocker)),
            fmt::arg("detail", blocker.detail),
            fmt::arg("actor", actor_text(diagnosis_, blocker.actor)),
            fmt::arg("file", blocker.name.empty() ? "a file" : blocker.name),
            fmt::arg("lock", is_kernel_lock ? last.blocker.name + "," : "a lock"),
            fmt::arg("at_rest", last.kind == Hop::Kind::asleep ? "asleep" : "silent"),
            fmt::arg("exits", exits_text()), fmt::arg("storm", storm_text()));
    }

    [[nodiscard]] std::optional<size_t> find_wait(std::initializer_list<Purpose> purposes) const {
        for (size_t i = 0; i < path_.size(); ++i)
            if (std::ranges::count(purposes, diagnosis_.evidence.purpose_of(*path_[i]))) return i;
        return {};
    }

    [[nodiscard]] std::string lock_context(size_t waiter) const {
        const std::string lock = lock_name(diagnosis_, *path_[waiter]);
        const Hop& holder = *path_[waiter + 1];
        if (path_[waiter]->blocker.detail == last_reader)
            return fmt::format(", if {} still held {} as its last reader", name(holder.tid), lock);
        const bool is_named_already =
            &holder == path_.back() && root_.blocker.kind == Blocker::Kind::none;
        if (is_named_already) return fmt::format(", with {} held", lock);
        // Any process can hold a lock of the kernel's.
        const bool is_kernels = path_[waiter]->blocker.kind == Blocker::Kind::kernel_lock;
        const std::string function = is_kernels ? "" : function_of(diagnosis_, holder);
        return fmt::format(", while {} held {}", function.empty() ? name(holder.tid) : function,
                           lock);
    }

    std::string swap_context(size_t reader) {
        const bool is_guests =
            find_wait({Purpose::page}) ||
            diagnosis_.evidence.shows(*path_[reader], Trait::resolves_guest_fault);
        std::string text = is_guests ? ", to swap in guest memory" : ", to swap in";
        const Limit why =
            diagnosis_.evidence.chain->task(is_guests ? path_.front()->tid : path_[reader]->tid)
                .swapped_by;
        story_.advice = "Keep the VM out of swap with memory.swap.max, or free some memory.";
        if (why.kind == Limit::Kind::none) return text;
        if (why.kind == Limit::Kind::host_memory)
            return text + " that the host's lack of memory pushed out";
        if (why.kind == Limit::Kind::reclaimer) {
            story_.advice = fmt::format("Keep {} from reclaiming the VM's memory.", why.cgroup);
            return fmt::format("{} that {} had pushed out", text, why.cgroup);
        }
        story_.advice = fmt::format(
            "Raise the memory limit of cgroup {}, or give the VM less memory.", why.cgroup);
        return fmt::format("{} that the limit of {} pushed out", text, limit_text(why));
    }

    // Adds how the vCPU came to wait for it.
    std::string in_context(std::string text) {
        if (root_.signal || root_.is_storm() || root_.kind == Cause::Kind::deadlock) return text;
        if (diagnosis_.evidence.shows(*path_.back(), Trait::waits_for_writeback) && is_own())
            text += ", for writeback";
        for (size_t place = path_.size(); place-- > 0;)
            if (leads_to_peer(place))
                text = fmt::format("waiting {}, where {} was {}",
                                   blocker_text(diagnosis_, path_[place]->blocker),
                                   name(path_[place + 1]->tid), text);
        const auto writer = find_wait({Purpose::full_pipe, Purpose::full_socket});
        if (writer && root_.kind != Cause::Kind::remote_peer) {
            const bool is_pipe =
                diagnosis_.evidence.purpose_of(*path_[*writer]) == Purpose::full_pipe;
            const std::string write =
                is_pipe ? "in a write to a full pipe" : "in a write to a full socket";
            const bool knows_reader = *writer + 1 < path_.size();
            text = knows_reader ? write + ", whose reader was " + text : write + where();
            story_.advice = "Make the reader keep up, or write to a file.";
        }
        if (const auto swap = find_wait({Purpose::swap})) {
            text += swap_context(*swap);
        } else if (find_wait({Purpose::page})) {
            text += ", in a host page fault on guest memory";
        }
        for (const auto waiter :
             {find_wait({Purpose::kernel_lock}), find_wait({Purpose::lock, Purpose::big_lock})})
            if (waiter && *waiter + 1 < path_.size()) text += lock_context(*waiter);
        if (diagnosis_.stall.storm()) text += ", " + storm_text();
        return text;
    }

    [[nodiscard]] std::string in_request(std::string text) const {
        const Hop& request = *path_.front();
        if (request.on == IoWait::On::server && root_.kind != Cause::Kind::server &&
            path_.size() > 1)
            text =
                fmt::format("waiting for its server {}, which was {}", name(path_[1]->tid), text);
        if (root_.kind == Cause::Kind::server && path_.size() > 1 && path_[1]->tid)
            text += ", " + name(path_[1]->tid);
        return text + ", for " + request_text(diagnosis_.stall);
    }

    [[nodiscard]] const Cause* root_at(const Hop& hop) const {
        const auto found = std::ranges::find_if(
            diagnosis_.causes, [&](const Cause& root) { return root.path.back() == &hop; });
        return found == diagnosis_.causes.end() ? nullptr : &*found;
    }

    [[nodiscard]] Story::Line line_of(const Hop& hop, size_t depth) const {
        Story::Line line{&hop, depth, hop_text(diagnosis_, hop), function_of(diagnosis_, hop)};
        for (const Function& function : diagnosis_.evidence.path_of(hop))
            if (function.name == line.function) line.source = function.source;
        return line;
    }

    void add_line(const Hop& hop, size_t depth) { story_.chain.push_back(line_of(hop, depth)); }

    void add_lines(const std::vector<Hop>& hops, size_t depth) {
        std::vector<const Hop*> notable;
        for (const Hop& hop : hops)
            if (diagnosis_.is_notable(hop)) notable.push_back(&hop);
        std::ranges::stable_sort(notable, std::greater(), &Hop::time);
        for (const Hop* hop : notable) {
            add_line(*hop, depth);
            // Whoever ends a pause or a throttling did not cause it.
            const Cause* root = root_at(*hop);
            if (!root && !(depth == 0 && root_.signal && hop->kind == Hop::Kind::asleep))
                add_lines(hop->behind, depth + 1);
            if (!root || !root->signal) continue;
            add_line(*root->signal, depth + 1);
            if (!root->spares_others) add_lines(root->signal->behind, depth + 1);
        }
    }

    [[nodiscard]] Story::Line standing_of(const Hop& hop) const {
        Story::Line line = line_of(hop, 0);
        if (hop.sleep == Hop::Sleep::lock && !hop.behind.empty())
            line.text += "; " + name(hop.behind.front().tid) + " holds it";
        return line;
    }

    const Diagnosis& diagnosis_;
    const Cause& root_;
    const std::vector<const Hop*>& path_;
    Story story_;
};

// What the VMs that one cause hits have in common. Most causes are within one process.
std::string subject_of(const Diagnosis& diagnosis, const Story& story) {
    const Cause& root = diagnosis.root_cause();
    if (diagnosis.stall.sum) return "summed";
    // Until a wait ends, all that is known of it is where it is.
    if (words_for(root.kind).text_once_ended) return story.text;
    if (root.is_host_wide || !root.name.empty()) return root.name;
    if (!root.limit.cgroup.empty()) return root.limit.cgroup;
    if (!root.neighbours.empty()) return neighbours_of(diagnosis).subject;
    const u32 tid = root.thread ? root.thread : root.path.back()->tid;
    const auto& tasks = diagnosis.evidence.chain->tasks;
    return std::to_string(tasks.contains(tid) ? tasks.at(tid).pid : diagnosis.stall.pid);
}

}  // namespace

Story story_of(const Diagnosis& diagnosis) { return Teller(diagnosis).tell(); }

Catch catch_of(const Diagnosis& diagnosis) {
    const Stall& stall = diagnosis.stall;
    Story story = story_of(diagnosis);
    // The trace may show more, and only explain decodes it.
    if (diagnosis.root_cause().kind == Cause::Kind::own_code_unseen)
        story.text = fmt::format("{}, where no stack was taken",
                                 diagnosis.own.phase == Phase::kvm ? "in KVM" : "in the VMM");
    const bool is_finished = stall.ending == Exit::Ending::entry;
    const bool is_pending = !is_finished && words_for(diagnosis.root_cause().kind).text_once_ended;
    const StallSum total = stall.total();
    const u64 from = diagnosis.facts().wall_clock.at(total.begin);
    return {.run = diagnosis.facts().run(),
            .tid = stall.tid,
            .begin = stall.begin,
            .end = stall.end,
            .latency = stall.latency(),
            .wall_time = diagnosis.wall_time(),
            .is_finished = is_finished,
            .vm = diagnosis.vm(),
            .vcpu = stall.vcpu,
            .reason = stall.reason.name(),
            .cause = {story.key, story.text, subject_of(diagnosis, story), story.share,
                      diagnosis.evidence.has_timeline, is_pending},
            .was_found = stall.found != Stall::Found::no,
            .is_sum = stall.sum.has_value(),
            .stalls = total.stalls,
            .total = total.latency,
            .from = from,
            .until = from + total.end - total.begin};
}

}  // namespace kvmpt
