// SPDX-License-Identifier: GPL-2.0
// What the commands that read a recording share.
#pragma once

#include "cli/command.h"
#include "report/finding.h"

namespace kvmpt {

struct InputArguments {
    std::string path;
    bool json = false;
    Selection::Options selection;

    void declare(Options& options, const char* json_help = "Print JSON");
    // Without -i, it is perf.data, or else the service's recording.
    void choose_path();
};

struct QueryArguments {
    InputArguments input;
    std::vector<std::string> debug_paths, exits;
    std::optional<u32> slowest;

    void declare_selection(Options& options, const char* slowest_help);
    void declare_exits(Options& options);
    [[nodiscard]] Query open(bool for_decoding);
};

// Says on stderr what could not be read.
void tell_of_damage(const Query& query);
// The same, and what the recorder lost.
void tell_of_losses(const Query& query);
// Throws if a web page would go to a terminal.
void require_file_for_page(const char* command, const std::string& path);
// Sends standard output to the file of -o, which only its owner can read.
void redirect_output(const std::string& path);

}  // namespace kvmpt
