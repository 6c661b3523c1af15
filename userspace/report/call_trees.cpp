// SPDX-License-Identifier: GPL-2.0
#include "base/terminal.h"
#include "diagnose/stack_trees.h"
#include "report/finding.h"

namespace kvmpt {
namespace {

constexpr u64 least_telling_trace = 5 * millisecond;

// A trace has a function's line where it made its longest call, if that had most of its time.
void add_sources(Call& call, HostCode& code, const HostTime& visit, u64 least_time) {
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

DecodedExit decode(const Finding& finding, ExitDecoder& decoder, const HostTime& visit,
                   u64 shortest_slice = forever) {
    constexpr u64 least_share = 200;
    DecodedExit decoded = decoder.decode(visit, shortest_slice);
    add_sources(decoded.tree, finding.recording->code(), visit, decoded.tree.total / least_share);
    return decoded;
}

// Its runs alone: the waits between them are in the chain.
void trace_thread(const Finding& finding, ExitDecoder& decoder, ThreadTree& thread) {
    const Chain& chain = *finding.evidence.chain;
    std::vector<Hop::Run> runs;
    for_each_hop(finding.hops_of_others(), [&](const Hop& hop) {
        if (hop.tid == thread.tid) std::ranges::copy(hop.runs, std::back_inserter(runs));
    });
    if (runs.empty() || !chain.tasks.contains(thread.tid)) return;
    std::ranges::sort(runs, {}, &Hop::Run::begin);

    Call tree;
    for (const Hop::Run& run : runs) {
        HostTime visit{.begin = run.begin,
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
    const Stall& stall = finding.stall;
    if (stall.storm() || stall.io()) return;
    DecodedExit decoded = decode(finding, decoder, stall, shortest_slice);
    const u64 gaps = SelfTimes(decoded.tree).gaps;
    if (finding.tree && 4 * gaps > decoded.tree.total && gaps > SelfTimes(*finding.tree).gaps)
        return;
    finding.use_traced_calls(std::move(decoded.tree));
    finding.slices = std::move(decoded.slices);
}

}  // namespace

void add_call_trees(std::vector<Finding>& findings, bool with_slices) {
    // Keeps a timeline of any exit within some tens of thousands of slices.
    constexpr u64 slices_across = 5000;
    std::map<Recording*, std::multimap<u64, Finding*>> by_file;
    for (Finding& finding : findings)
        by_file[finding.recording].emplace(finding.stall.begin, &finding);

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
            const u64 latency = finding->stall.latency();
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
