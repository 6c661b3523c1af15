// SPDX-License-Identifier: GPL-2.0
#pragma once
// What the commands print for people. `width` is the terminal's, or 0 to cut nothing.

#include "report/incidents.h"
#include "report/profile.h"
#include "report/summary.h"

namespace kvmpt {

// Sentences on what a summary's figures do not cover.
std::vector<std::string> caveats_of(const Summary& summary);
// A sentence on these times of day; empty if there are none.
std::string coverage_text(const std::vector<Interval>& days);
// Unless it `lists_all`, many VMs get a line each, and only the worst of them.
void print_summary(const Summary& summary, bool lists_all, size_t width);
void print_incidents(const std::vector<Incident>& incidents, const Query& query, size_t width);
// Calls with less than `fold_below` of the exit's time are folded.
void print_finding(const Finding& finding, double fold_below, size_t width);
void print_comparison(const Comparison& comparison, size_t width);
// A line for each stack, with its nanoseconds.
void print_folded(const std::string& stack, const Call& call);

// The columns that report and top share.
std::string row_heading();
std::string row_text(const RowKey& key, const Row& row, u64 duration);
// A heading, and a line for each of the `most` slowest disks; none if there are no disks.
std::vector<std::string> disk_lines(const Summary& summary, size_t most);
// A line for each power of two, or for several if `lines` would not be enough.
std::vector<std::string> histogram_lines(const Histogram& histogram, size_t lines, size_t width);

}  // namespace kvmpt
