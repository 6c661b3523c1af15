// SPDX-License-Identifier: GPL-2.0
#include "trial/trial.h"

#include <fmt/ranges.h>
#include <kvmpt.h>

#include "base/text.h"
#include "base/workload.h"
#include "report/recording.h"
#include "sources/cpus.h"
#include "trial/trial_vm.h"
#include "verify/audit.h"

namespace kvmpt::trial {
namespace {

constexpr const char* please_report =
    "Please report this output. With -o PATH, the recording is kept.";

Check judged(const char* name, bool holds, std::string text) {
    return {name, holds ? Check::Grade::ok : Check::Grade::failed, std::move(text),
            holds ? "" : please_report};
}

// What the trees of all exits show.
struct Survey {
    u64 port_writes = 0, trees = 0, whole_trees = 0;
    std::set<std::string> gaps;
    std::optional<Call> planted;
    bool planted_is_among_kvms = false;

    void add(const Exit& exit, const Call& tree) {
        ++trees;
        const Marks marks = look_into(tree);
        whole_trees += !marks.has_gap && tree.children.size() == 1;
        if (marks.has_planted) planted_is_among_kvms = marks.has_kvm && exit.split[Phase::vmm];
    }

private:
    struct Marks {
        bool has_gap = false, has_planted = false, has_kvm = false;
    };

    Marks look_into(const Call& call) {
        Marks marks{call.kind == Call::Kind::gap, call.name == planted_stall,
                    call.name == "kvm_arch_vcpu_ioctl_run"};
        if (marks.has_gap) gaps.insert(call.name);
        if (marks.has_planted) planted = call;
        for (const Call& child : call.children) {
            const Marks below = look_into(child);
            marks = {marks.has_gap || below.has_gap, marks.has_planted || below.has_planted,
                     marks.has_kvm || below.has_kvm};
        }
        return marks;
    }
};

Survey survey(Recording& recording) {
    Survey found;
    recording.load();
    ExitDecoder decoder = recording.decoder();
    recording.scan({.exit = [&](const Exit& exit) {
        found.port_writes += exit.reason.is_called("io") || exit.reason.is_called("IO_INSTRUCTION");
        if (exit.is_paired()) found.add(exit, decoder.decode(exit).tree);
    }});
    return found;
}

Check check_guest_is_absent(const fs::path& path) {
    const Audit found = audit(Location(path));
    if (found.verdict() == "clean")
        return judged(
            "no_guest", found.trace_bytes > 0,
            fmt::format("no guest is in the {} of trace", format_size(found.trace_bytes)));
    std::vector<std::string> reasons;
    for (const Audit::Findings* findings :
         {&found.guest_trace, &found.guest_state, &found.guest_memory, &found.doubts})
        for (const auto& [what, evidence] : *findings) reasons.push_back(what);
    return judged("no_guest", false,
                  fmt::format("the guest may be in the recording, so do not trace tenants here: {}",
                              fmt::join(reasons, "; ")));
}

Check check_planted(const Survey& found, u64 length) {
    if (!found.planted) return judged("planted", false, "no tree has the planted stall");
    const Call& stall = *found.planted;
    const auto step = std::ranges::find(stall.children, planted_step, &Call::name);
    const u64 steps = step == stall.children.end() ? 0 : step->count;
    const bool is_on_time = 10 * stall.total > 9 * length && 10 * stall.total < 12 * length;
    return judged("planted", steps == planted_steps && is_on_time && found.planted_is_among_kvms,
                  fmt::format("the planted stall has {} of its {} calls, and {} of its {}", steps,
                              planted_steps, format_time(stall.total), format_time(length)));
}

std::vector<Check> judge(const fs::path& path, u64 length) {
    Recording recording(path, {.for_decoding = true});
    const Survey found = survey(recording);
    const Losses& losses = recording.facts().losses;
    // A real CPU may overflow now and then.
    const bool are_whole = found.trees && 100 * found.whole_trees >= 99 * found.trees;
    return {check_guest_is_absent(path),
            judged("exits", found.port_writes == port_writes && !losses.any(),
                   fmt::format("{} of the guest's {} port writes were recorded\n{}",
                               found.port_writes, port_writes, losses.describe())),
            judged("trees", are_whole,
                   fmt::format("{} of {} exits have a whole call tree\n{}", found.whole_trees,
                               found.trees, fmt::join(found.gaps, "\n"))),
            check_planted(found, length)};
}

}  // namespace

Check describe_host(const Host& host) {
    std::string text =
        fmt::format("kvmpt {} on Linux {}\n{} (family {}, model {}, stepping {})", KVMPT_RELEASE,
                    host.kernel, cpu_name(), host.cpu.family, host.cpu.model, host.cpu.stepping);
    if (host.pt) text += fmt::format("\nPT config {:#x}", host.pt->common.config());
    std::vector<fs::path> flaws = files_in("/sys/devices/system/cpu/vulnerabilities");
    std::ranges::sort(flaws);
    for (const fs::path& flaw : flaws)
        if (const std::string state = read_line(flaw); state.starts_with("Mitigation: "))
            text += fmt::format("\n{}:{}", flaw.filename().string(), state.substr(state.find(' ')));
    return {"host", Check::Grade::ok, text};
}

std::vector<Check> run(const std::string& output) try {
    const TemporaryDirectory scratch;
    const fs::path recording = output.empty() ? scratch.path() / "perf.data" : fs::path(output);
    const fs::path length = scratch.path() / "length", log = scratch.path() / "log";
    const std::string program = fs::read_symlink("/proc/self/exe");
    const Fd log_file = create_private(log);
    Workload recorder({program, "record", "--require-pt", "-o", recording, "--", program, "doctor",
                       vm_option, length},
                      [&] { dup2(log_file.get(), STDERR_FILENO); });
    recorder.release();
    recorder.confirm();
    while (!recorder.status()) usleep(10'000);
    if (recorder.status() != 0)
        throw Error("the recording failed\n{}", read_file(log).value_or(""));
    return judge(recording, to_number(read_line(length)).value_or(0));
} catch (const Error& error) {
    return {judged("trial", false, error.what())};
}

}  // namespace kvmpt::trial
