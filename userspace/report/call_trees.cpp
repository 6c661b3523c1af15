// SPDX-License-Identifier: GPL-2.0
#include "report/call_trees.h"

#include "base/terminal.h"
#include "diagnose/diagnose.h"
#include "diagnose/refine.h"
#include "diagnose/stack_trees.h"
#include "wording/names.h"

namespace kvmpt {
namespace {

constexpr u64 least_telling_trace = 5 * millisecond;

// Where a tree's time is, its waits aside.
struct SelfTimes {
    TimeSplit code;
    u64 gaps = 0;

    explicit SelfTimes(const Call& tree) { add(tree); }
    [[nodiscard]] u64 on_cpu() const { return code.total() + gaps; }

private:
    void add(const Call& call) {
        if (call.is_code()) code.add(call.self_split);
        if (call.kind == Call::Kind::gap) gaps += call.self;
        for (const Call& child : call.children) add(child);
    }
};

std::string busiest_function(const Call& tree) {
    const TimeSplit code = SelfTimes(tree).code;
    const Phase phase = code[Phase::kvm] > code[Phase::vmm] ? Phase::kvm : Phase::vmm;
    return refine({.kind = Cause::Kind::vmm, .phase = phase, .time = code[phase]}, tree).function;
}

// A trace has a function's line where it made its longest call, if that had most of its time.
void add_sources(Call& call, HostCode& code, const Exit& visit, u64 least_time) {
    if (call.total < least_time) return;
    for (Call& child : call.children) add_sources(child, code, visit, least_time);
    if (!call.is_code() || call.home == Function::Home::kernel) return;
    const auto longest = std::ranges::max_element(call.children, {}, &Call::total);
    const bool has_site = longest != call.children.end() && longest->call_site &&
                          (longest->total > call.self || !call.address);
    const u64 address = has_site ? longest->call_site : call.address;
    const Function* function = address ? code.at(address, visit.pid, visit.end).function : nullptr;
    if (function && function->name == call.name)
        call.source = code.source_at(address, visit.pid, visit.end);
}

DecodedExit decode(const Finding& finding, ExitDecoder& decoder, const Exit& visit,
                   u64 shortest_slice = forever) {
    constexpr u64 least_share = 200;
    DecodedExit decoded = decoder.decode(visit, shortest_slice);
    add_sources(decoded.tree, finding.recording->code(), visit, decoded.tree.total / least_share);
    return decoded;
}

// What a pause's thread did counts only where the pause was for it.
const std::vector<Hop>& hops_of_others(const Finding& finding) {
    const RootCause& root = finding.roots.front();
    const bool is_for_work = root.kick && root.kind != RootCause::Kind::pause_for_stop;
    return is_for_work ? root.kick->behind : finding.evidence.chain->hops;
}

// Its runs alone: the waits between them are in the chain.
void trace_thread(const Finding& finding, ExitDecoder& decoder, ThreadTree& thread) {
    const Chain& chain = *finding.evidence.chain;
    std::vector<Hop::Run> runs;
    for_each_hop(hops_of_others(finding), [&](const Hop& hop) {
        if (hop.tid == thread.tid) std::ranges::copy(hop.runs, std::back_inserter(runs));
    });
    if (runs.empty() || !chain.tasks.contains(thread.tid)) return;
    std::ranges::sort(runs, {}, &Hop::Run::begin);

    Call tree;
    for (const Hop::Run& run : runs) {
        Exit visit{.begin = run.begin,
                   .end = run.end,
                   .pid = chain.tasks.at(thread.tid).pid,
                   .tid = thread.tid,
                   .ending = Exit::Ending::open,
                   .stretches = {{run.begin, run.end, Phase::vmm, true, false, run.cpu}}};
        visit.split[Phase::vmm] = run.end - run.begin;
        tree.merge(decode(finding, decoder, visit).tree);
    }
    // What was overwritten is not worth a line: the tree is of the thread's last moments anyway.
    for (Call& call : std::exchange(tree.children, {})) {
        if (call.kind == Call::Kind::gap)
            tree.total -= call.total;
        else
            tree.children.push_back(std::move(call));
    }
    const u64 traced = tree.total - SelfTimes(tree).gaps;
    const bool has_most = 2 * traced >= thread.tree.total;
    if (!has_most &&
        (traced < least_telling_trace || 2 * SelfTimes(thread.tree).on_cpu() < thread.tree.total))
        return;
    add_callers(tree, thread.tid, finding.evidence);
    if (has_most || thread.function.empty()) thread.function = busiest_function(tree);
    thread.tree = std::move(tree);
    thread.is_from_trace = true;
}

void trace_vcpu(Finding& finding, ExitDecoder& decoder, u64 shortest_slice) {
    const Stall& stall = finding.exit;
    if (stall.storm) return;
    DecodedExit decoded = decode(finding, decoder, stall, shortest_slice);
    const u64 gaps = SelfTimes(decoded.tree).gaps;
    if (finding.tree && 4 * gaps > decoded.tree.total && gaps > SelfTimes(*finding.tree).gaps)
        return;
    if (finding.evidence.chain) add_callers(decoded.tree, stall.tid, finding.evidence);
    finding.cause = diagnose(stall, &decoded.tree);
    finding.tree = std::move(decoded.tree);
    finding.tree_is_from_trace = true;
    finding.slices = std::move(decoded.slices);
}

}  // namespace

void add_stack_trees(Finding& finding) {
    if (finding.roots.empty() || finding.roots[0].path.empty()) return;
    const Evidence& evidence = finding.evidence;
    const AbsenceNamer namer = absence_namer(finding.facts());
    finding.tree = tree_of_thread(finding.exit.tid, evidence.chain->hops, evidence, namer);
    // A chain that has only a part of a stall says nothing of the rest.
    if (10 * finding.explained_time() >= 9 * finding.exit.latency())
        finding.cause = diagnose(finding.exit, &*finding.tree);

    const RootCause::Kind kind = finding.roots[0].kind;
    using enum RootCause::Kind;
    // Whoever else ran or slept meanwhile has no part in these.
    if (kind == pause_for_stop || kind == auto_converge || kind == real_time_throttling) return;
    const std::vector<Hop>& hops = hops_of_others(finding);
    for_each_hop(hops, [&](const Hop& hop) {
        const bool is_new = hop.tid != finding.exit.tid &&
                            !std::ranges::count(finding.others, hop.tid, &ThreadTree::tid);
        const Hop* kick = finding.roots[0].kick;
        const bool matters = finding.is_notable(hop) || (kick && kick->tid == hop.tid);
        if (!hop.tid || !is_new || !matters) return;
        if (hop.samples.empty() && hop.runs.empty()) return;
        Call tree = tree_of_thread(hop.tid, hops, evidence, namer);
        std::string function = busiest_function(tree);
        finding.others.push_back({hop.tid, std::move(tree), false, std::move(function)});
    });
}

void add_call_trees(std::vector<Finding>& findings, bool with_slices) {
    // Keeps a timeline of any exit within some tens of thousands of slices.
    constexpr u64 slices_across = 5000;
    std::map<Recording*, std::multimap<u64, Finding*>> by_file;
    for (Finding& finding : findings)
        by_file[finding.recording].emplace(finding.exit.begin, &finding);

    size_t done = 0;
    for (const auto& [recording, in_order] : by_file) {
        recording->load();
        if (!recording->trace().was_recorded()) continue;
        const u64 resolution = recording->trace().resolution();
        ExitDecoder decoder = recording->decoder();
        for (const auto& [begin, finding] : in_order) {
            ++done;
            if (status_is_due())
                show_status(fmt::format("Decoding exit {} of {}", done, findings.size()));
            const u64 latency = finding->exit.latency();
            trace_vcpu(*finding, decoder,
                       with_slices ? std::max(resolution, latency / slices_across) : forever);
            for (ThreadTree& thread : finding->others) {
                ExitDecoder own_decoder = recording->decoder();
                trace_thread(*finding, own_decoder, thread);
            }
            finding->resolution = resolution;
        }
        if (by_file.size() > 1) recording->unload();
    }
    clear_status();
}

}  // namespace kvmpt
