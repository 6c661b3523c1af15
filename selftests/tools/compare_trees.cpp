// SPDX-License-Identifier: GPL-2.0
// Usage: compare_trees RECORDING CALL-LOG
// Holds each exit's call tree against the PT model's own record of what ran, and prints counts.
// Only the names of addresses come from the recording.
#include <fmt/format.h>

#include <fstream>

#include "../rig/call_log.h"
#include "report/recording.h"

using namespace kvmpt;

namespace {

using Name = const Function*;
using Edge = std::pair<std::string, std::string>;

// One CPU's log.
struct Log {
    std::vector<LoggedBranch> all;
    std::vector<u32> steps;  // the indices of all but the jumps
};

// Steps that follow each other in the trace.
struct Run {
    u32 cpu = 0;
    Name begins_in = nullptr;
    bool follows_pause = false;  // and so no switch
    std::vector<Step> steps;
};

// The indices into `log.steps` of the run's first step and past its last.
std::optional<std::pair<size_t, size_t>> locate(const Run& run, const Log& log, u64 tsc) {
    const auto is_at = [&](size_t first) {
        const auto is_same = [&](const Step& step, u32 index) {
            return step.from == log.all[index].from && step.to == log.all[index].to;
        };
        return first <= log.steps.size() && run.steps.size() <= log.steps.size() - first &&
               std::equal(run.steps.begin(), run.steps.end(), &log.steps[first], is_same);
    };
    const auto time_of = [&](u32 index) { return u64(log.all[index].tsc); };
    const size_t near = std::ranges::lower_bound(log.steps, tsc, {}, time_of) - log.steps.begin();
    for (size_t distance = 0; distance < 2000; ++distance)
        for (const size_t first : {near - distance, near + distance})
            if (is_at(first)) return std::pair(first, first + run.steps.size());
    return {};
}

// What the model's record of one exit demands of its tree, and what it allows.
class Witness {
public:
    Witness(HostCode& code, const Exit& exit) : code_(code), exit_(exit) {}

    // A thread goes on from the scheduler, but not in the calls that recorded its leaving.
    void return_to_scheduler() {
        const auto is_schedulers = [&](u64 call) {
            return at(call).function->name == "__schedule";
        };
        if (const auto last =
                std::ranges::find_if(open_calls_.rbegin(), open_calls_.rend(), is_schedulers);
            last != open_calls_.rend())
            open_calls_.erase(last.base(), open_calls_.end());
    }

    // The first and the last branch are only its borders.
    void add(Name begins_in, std::span<const LoggedBranch> branches) {
        appear(begins_in);
        state_ = {begins_in};
        for (size_t i = 1; i < branches.size(); ++i) {
            fall_through(branches[i - 1].to, branches[i].from);
            if (i + 1 < branches.size()) follow(branches[i]);
        }
    }

    // Empty if the tree is right.
    std::string objection_to(const Call& tree) {
        std::map<Edge, i64> surplus;
        add_edges(tree, surplus);
        for (const auto& [edge, count] : calls_) surplus[joined(edge)] -= count;
        std::map<Edge, i64> jumps;
        for (const auto& [edge, count] : jumps_) jumps[joined(edge)] += count;
        std::map<std::string, i64> appearances;
        for (const auto& [name, count] : appearances_) appearances[joined(name)] += count;
        std::set<std::string> adopters;
        for (const std::string& name : adopters_) adopters.insert(joined(name));

        for (const auto& [edge, count] : surplus) {
            const auto& [caller, callee] = edge;
            if (caller == callee && is_joined(caller)) continue;
            if (count < 0) return fmt::format("lacks {} of {} -> {}", -count, caller, callee);
            const i64 unseen = count - jumps[edge];
            if (unseen > 0 && (!adopters.contains(caller) || (appearances[callee] -= unseen) < 0))
                return fmt::format("has {} too many of {} -> {}", unseen, caller, callee);
        }
        return "";
    }

    [[nodiscard]] u64 calls() const { return call_count_; }

private:
    // Thunks count as the function that went into them.
    struct State {
        Name function = nullptr;
        u64 way_into_thunk = LoggedBranch::jump;
    };
    struct Place {
        Name function;
        bool is_start;
    };

    Place at(u64 address) {
        static std::unordered_map<u64, Place> known;
        const auto [place, is_new] = known.try_emplace(address);
        if (is_new) {
            const HostCode::Excerpt code = code_.at(address, exit_.pid, exit_.begin);
            place->second = {code.function, code.starts_function};
        }
        return place->second;
    }

    // Assembly runs on from one label into the next, and the log lacks short jumps. Functions that
    // are linked so count as one.
    void fall_through(u64 begin, u64 end) {
        if (!begin || !end || at(begin).function == at(end).function) return;
        if (end - begin > page_size) begin = std::max(begin, end + 1) - 1, std::swap(begin, end);
        for (u64 address = begin; address <= end && address - begin < page_size; ++address)
            if (Name one = at(address).function, last = at(end).function; !one->is_thunk()) {
                if (joined(one->name) != joined(last->name))
                    leaders_[joined(one->name)] = joined(last->name);
            }
    }

    [[nodiscard]] std::string joined(const std::string& name) const {
        return leaders_.contains(name) ? joined(leaders_.at(name)) : name;
    }
    [[nodiscard]] Edge joined(const Edge& edge) const {
        return {joined(edge.first), joined(edge.second)};
    }
    [[nodiscard]] bool is_joined(const std::string& leader) const {
        return std::ranges::any_of(leaders_, [&](const auto& one) { return one.second == leader; });
    }

    // It runs, though no call of it was seen.
    void appear(Name function) { ++appearances_[function->name]; }

    void follow(const LoggedBranch& branch) {
        const Place from = at(branch.from), to = at(branch.to);
        u64 kind = branch.kind;
        if (kind == LoggedBranch::far)
            kind = is_kernel_address(branch.from) ? LoggedBranch::ret : LoggedBranch::call;
        if (!from.function->is_thunk()) state_.function = from.function;
        if (kind == LoggedBranch::call) open_calls_.push_back(branch.from);
        if (kind == LoggedBranch::interrupt) {
            interrupted_[branch.from] = state_;
            kind = LoggedBranch::call;
        } else if (from.function->role == Function::Role::thunk) {
            kind = state_.way_into_thunk;
        }
        if (!to.function->is_thunk()) return arrive(kind, branch, to);
        if (branch.kind == LoggedBranch::far && interrupted_.contains(branch.to))
            state_ = interrupted_[branch.to];
        else
            state_.way_into_thunk = kind;
    }

    bool was_expected(u64 return_address) {
        constexpr u64 longest_call = 8;
        const auto call = std::find_if(open_calls_.rbegin(), open_calls_.rend(), [&](u64 address) {
            return return_address - address <= longest_call;
        });
        if (interrupted_.erase(return_address)) return true;
        if (call == open_calls_.rend()) return false;
        open_calls_.erase(call.base() - 1);
        return true;
    }

    void arrive(u64 kind, const LoggedBranch& branch, Place to) {
        const Name from = std::exchange(state_.function, to.function);
        const Edge edge{from->name, to.function->name};
        if (from == to.function && !(kind == LoggedBranch::call && to.is_start)) return;
        if (kind == LoggedBranch::call) {
            ++calls_[edge];
            ++call_count_;
        } else if (kind == LoggedBranch::jump &&
                   (to.is_start || from->object == to.function->object ||
                    from->home == Function::Home::kernel)) {
            ++jumps_[edge];
        } else {
            has_switched_stacks_ |= kind == LoggedBranch::jump;
            adopters_.insert(to.function->name);
            // Coroutines take turns in user code only.
            const bool may_be_coroutine = has_switched_stacks_ && !is_kernel_address(branch.to);
            if (may_be_coroutine || !was_expected(branch.to)) appear(to.function);
        }
    }

    void add_edges(const Call& caller, std::map<Edge, i64>& edges) const {
        for (const Call& callee : caller.children) {
            if (!callee.is_code()) continue;
            if (!caller.object.empty())
                edges[joined(Edge{caller.name, callee.name})] += i64(callee.count);
            add_edges(callee, edges);
        }
    }

    HostCode& code_;
    const Exit& exit_;
    State state_;
    std::map<u64, State> interrupted_;  // by address
    std::vector<u64> open_calls_;       // their addresses
    std::map<Edge, i64> calls_, jumps_;
    std::map<std::string, i64> appearances_;
    std::set<std::string> adopters_;  // only a function that is returned into has unseen callees
    std::map<std::string, std::string> leaders_;
    bool has_switched_stacks_ = false;
    u64 call_count_ = 0;
};

class Comparer {
public:
    Comparer(const char* recording, const char* log)
        : recording_(recording, {.for_decoding = true}) {
        std::ifstream file(log, std::ios::binary);
        for (LoggedBranch one{}; file.read(reinterpret_cast<char*>(&one), sizeof(one));) {
            Log& cpu = logs_[one.cpu];
            if (one.kind != LoggedBranch::jump) cpu.steps.push_back(cpu.all.size());
            cpu.all.push_back(one);
        }
        recording_.load();
    }

    void run() {
        ExitDecoder decoder = recording_.decoder(std::bind_front(&Comparer::observe, this));
        recording_.scan({.exit = [&](const Exit& exit) {
            if (!exit.is_paired()) return;
            runs_.clear();
            has_gap_ = exit.lacks_stretches();
            const Call tree = decoder.decode(exit).tree;
            ++counts_["exits"];
            counts_["with_gaps"] += has_gap_;
            const std::string objection = judge(exit, tree);
            if (!objection.empty() && ++counts_["wrong"] <= 20)
                fmt::print(stderr, "{} {}\n", exit.id(), objection);
        }});
        for (const auto& [what, count] : counts_) fmt::print("{} {}\n", what, count);
    }

private:
    void observe(u32 cpu, const Step& step) {
        has_gap_ |= step.is_gap();
        const bool follows_pause = std::exchange(is_paused_, step.kind == Step::Kind::pause);
        if (step.is_gap() || is_paused_) return;
        if (step.kind == Step::Kind::resume || runs_.empty() || runs_.back().cpu != cpu)
            runs_.push_back({cpu, step.function, follows_pause});
        else if (step.kind != Step::Kind::jump)
            runs_.back().steps.push_back(step);
    }

    std::string judge(const Exit& exit, const Call& tree) {
        Witness witness(recording_.code(), exit);
        for (const Run& run : runs_) {
            const Log& log = logs_[run.cpu];
            if (!run.follows_pause) witness.return_to_scheduler();
            if (run.steps.empty()) {
                witness.add(run.begins_in, {});
                continue;
            }
            const auto place =
                locate(run, log, recording_.trace().clock().to_tsc(run.steps[0].time));
            if (!place) return "has steps that did not run";
            const u32 before = log.steps[place->first - 1], after = log.steps[place->second];
            const bool lacks_start =
                &run == &runs_.front() && log.all[before].kind != LoggedBranch::trace_begins;
            const bool lacks_end =
                &run == &runs_.back() && log.all[after].kind != LoggedBranch::trace_ends;
            if (!has_gap_ && (lacks_start || lacks_end)) return "lacks its first or last steps";
            witness.add(run.begins_in, std::span(log.all).subspan(before, after - before + 1));
        }
        counts_["calls"] += witness.calls();
        if (!has_gap_ && tree.children.size() != 1) return "is in fragments";
        return witness.objection_to(tree);
    }

    Recording recording_;
    std::map<u32, Log> logs_;
    std::vector<Run> runs_;
    bool has_gap_ = false, is_paused_ = false;
    std::map<std::string, u64> counts_{{"wrong", 0}};
};

}  // namespace

int main(int, char** arguments) try {
    Comparer(arguments[1], arguments[2]).run();
} catch (const std::exception& error) {
    return fprintf(stderr, "%s\n", error.what()), 1;
}
