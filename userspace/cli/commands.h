// SPDX-License-Identifier: GPL-2.0
#pragma once
// The commands, with their arguments as main.cpp parses them. Each returns its exit status.

#include "report/selection.h"
#include "recorder/options.h"

namespace kvmpt {

constexpr int status_finding = 1, status_error = 2;

// What record and top watch, as typed.
struct TargetArguments {
    std::string pids, cpus;
    std::vector<std::string> vms;

    [[nodiscard]] Target resolve() const;
};

struct RecordArguments {
    RecordOptions options;
    TargetArguments target;
    bool no_pt = false, require_pt = false;
};

struct TopArguments {
    TargetArguments target;
    u64 interval = second, count = 0;
    std::string sort = "count";
    bool json = false;
};

struct ReadArguments {
    std::string input = "perf.data", output;
    Selection::Options filter;
    std::vector<fs::path> debug_paths;
    std::vector<std::string> exits;
    std::optional<u32> slowest;
    double fold_percent = 2;
    bool json = false, html = false, folded = false;
};

int run_record(RecordArguments arguments);
int run_perf(const std::vector<std::string>& arguments);
int run_doctor(bool load, bool json);
int run_verify(const ReadArguments& arguments);
int run_report(const ReadArguments& arguments);
int run_top(const TopArguments& arguments);
int run_explain(const ReadArguments& arguments);
int run_export(const ReadArguments& arguments);

}  // namespace kvmpt
