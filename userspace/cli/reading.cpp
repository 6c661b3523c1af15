// SPDX-License-Identifier: GPL-2.0
#include "cli/reading.h"

#include "base/text.h"
#include "store/directory.h"

namespace kvmpt {

std::deque<Recording> open_input(const ReadArguments& arguments, bool for_decoding) {
    for (const fs::path& path : arguments.debug_paths)
        check(access(path.c_str(), R_OK), "read --debug-file {}", path.string());
    return open_recordings(arguments.input, {for_decoding, arguments.debug_paths});
}

void redirect_output(const ReadArguments& arguments) {
    const std::string& path = arguments.output;
    if (path.empty() || path == "-") return;
    if (fs::is_regular_file(path) && !fs::is_empty(path) && directory::is_recording(path))
        throw Error("{} is a recording, and -o would overwrite it\nChoose another name.", path);
    dup2(overwrite_private(path).get(), STDOUT_FILENO);
}

Choice::Choice(const ReadArguments& arguments, u32 default_count)
    : slowest_(arguments.exits.empty() ? arguments.slowest.value_or(default_count)
                                       : arguments.exits.size()) {
    for (const std::string& id : arguments.exits) {
        const auto parts = split(trim(id), "@");
        const auto tid = parts.size() == 2 ? to_number(parts[0]) : std::nullopt,
                   time = tid ? parse_timestamp(parts[1]) : tid;
        if (!tid || !time)
            throw Error(
                "'{}' is no exit id\nkvmpt report lists them, like 4312@81.250031774: a thread and "
                "a time in the exit.",
                id);
        wanted_.push_back({id, *tid, *time});
    }
}

bool Choice::wants(const Exit& exit) {
    bool is_wanted = wanted_.empty();
    for (Wanted& wanted : wanted_)
        if (wanted.tid == exit.tid && wanted.time >= exit.begin && wanted.time <= exit.end &&
            exit.has_latency())
            is_wanted = wanted.was_found = true;
    return is_wanted;
}

std::vector<Finding> Choice::findings() const {
    for (const Wanted& wanted : wanted_)
        if (!wanted.was_found)
            throw Error(
                "the recording has no whole exit {}\nkvmpt report lists ids; check -i and the "
                "filters too.",
                wanted.typed);
    return slowest_.findings();
}

}  // namespace kvmpt
