// SPDX-License-Identifier: GPL-2.0
#include "cli/reading.h"

#include "base/terminal.h"
#include "base/text.h"
#include "store/directory.h"
#include "symbols/debuginfod.h"

namespace kvmpt {
namespace {

constexpr u32 most_slowest = 10'000;

u32 parse_slowest(const std::string& text) {
    const u64 count = to_number(trim(text)).value_or(forever);
    if (count > most_slowest)
        throw Error(
            "--slowest takes a count up to {}, not '{}'\nexplain --folded covers every exit.",
            most_slowest, text);
    return count;
}

}  // namespace

void InputArguments::declare(Options& options, const char* json_help) {
    options.text("-i,--input", "PATH", path, "Default perf.data, else the service's; - is stdin");
    options.flag("--json", json, json_help);
    options.phrase("--since", "TIME", selection.since,
                   "From then on: 14:03, \"2026-12-28 14:03\" or -1h");
    options.phrase("--until", "TIME", selection.until, "Up to then");
    options.phrase("--at", "TIME", selection.at, "Only that day, minute or second");
    options.exclude("--at", "--since");
    options.exclude("--at", "--until");
}

void InputArguments::choose_path() {
    if (!path.empty()) return;
    path = "perf.data";
    const auto is_absent = [](const fs::path& recording) {
        std::error_code error;
        return !fs::exists(fs::symlink_status(recording, error)) &&
               error == std::errc::no_such_file_or_directory &&
               directory::continued_by(recording).empty();
    };
    if (is_absent(directory::of_service)) return;
    if (!is_absent(path))
        return notice("reading perf.data here; for the service's recording, add -i {}",
                      directory::of_service);
    path = directory::of_service;
    notice("reading the service's recording, {}", path);
}

void QueryArguments::declare_selection(Options& options, const char* slowest_help) {
    Selection::Options& selection = input.selection;
    options.text("--vm", "VM", selection.vm, "Only this VM, by name or pid");
    options.text("--vcpu", "VCPUS", selection.vcpus, "Only these vCPUs, like 0,2-3");
    options.text("--reason", "NAME,...", selection.reasons, "Only these exit reasons");
    options.text("--time", "FROM,TO", selection.time,
                 "Only this span: 2s,3s from the start, or timestamps");
    for (const char* other : {"--since", "--until", "--at"}) options.exclude("--time", other);
    const auto take_slowest = [this](const std::string& text) { slowest = parse_slowest(text); };
    options.parsed("--slowest", "N", take_slowest, slowest_help);
    options.list("--debug-file", "PATH", debug_paths,
                 "A stripped VMM's debug file, or a directory of them");
}

void QueryArguments::declare_exits(Options& options) {
    options.list("--exit", "ID", exits, "This exit, by the id that report gives");
    options.exclude("--exit", "--slowest");
}

Query QueryArguments::open(bool for_decoding) {
    input.choose_path();
    debuginfod::allow();
    for (const std::string& path : debug_paths)
        check(access(path.c_str(), R_OK), "read --debug-file {}", path);
    return {input.path, {for_decoding, {debug_paths.begin(), debug_paths.end()}}, input.selection};
}

void tell_of_damage(const Query& query) {
    for (const std::string& line : query.damage()) notice("{}", line);
    if (const std::string gaps = query.selection().days_missing_text(); !gaps.empty())
        notice("{}", gaps);
}

void tell_of_losses(const Query& query) {
    tell_of_damage(query);
    for (const std::string& line : query.unseen_io()) notice("{}", line);
    if (query.losses().any()) notice("the recording is not whole\n{}", query.losses().describe());
}

void require_file_for_page(const char* command, const std::string& path) {
    if ((path.empty() || path == "-") && isatty(STDOUT_FILENO))
        throw Error("--html prints a web page\nSend it to a file: kvmpt {0} --html -o {0}.html",
                    command);
}

void redirect_output(const std::string& path) {
    if (path.empty() || path == "-") return;
    if (fs::is_regular_file(path) && !fs::is_empty(path) && directory::is_recording(path))
        throw Error("{} is a recording, and -o would overwrite it\nChoose another name.", path);
    dup2(overwrite_private(path).get(), STDOUT_FILENO);
}

}  // namespace kvmpt
