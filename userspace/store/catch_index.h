// SPDX-License-Identifier: GPL-2.0
// A list of a flight recording's catches with their causes, in a file beside the data. All of it
// can be worked out from the data again, only slowly.
#pragma once

#include "base/files.h"
#include "model/catch.h"
#include "perfdata/output.h"
#include "store/facts.h"

namespace kvmpt {

struct CatchIndex {
    Facts facts;                 // the threshold, the VMs, the losses and the span of time
    std::vector<Catch> catches;  // a later one of the same stall updates an earlier one
};

// Empty unless the recording has an index that is whole, and fits its data.
std::optional<CatchIndex> read_catch_index(const fs::path& recording);

// A failed write makes the index unfit, and is no error.
class CatchIndexWriter {
public:
    // The file must be locked for as long as more may come.
    CatchIndexWriter(std::unique_ptr<perfdata::Output> file, Info info);

    void add(const Vm& vm);
    void add_end_of(const Vm& vm);
    void add(const Catch& one);
    void add(const UnseenIo& one);
    // All catches up to this are listed, and the data is whole at this size.
    void reach(const Progress& progress, u64 data_size);
    void write_head(u64 data_size);
    [[nodiscard]] u64 size() const { return size_; }

private:
    void append(std::string line);
    void give_up_if(int error);

    std::unique_ptr<perfdata::Output> file_;
    Info info_;
    std::optional<Progress> first_;
    Progress last_;  // with the losses of the whole file
    WallClock wall_clock_;
    u64 size_ = 0;
};

}  // namespace kvmpt
