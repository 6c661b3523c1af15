// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <functional>
#include <future>
#include <set>

#include "base/interval.h"
#include "perfdata/records.h"
#include "symbols/elf.h"

namespace kvmpt {

// The kernel's build id and its modules', for a file's header.
std::vector<perfdata::BuildId> kernel_build_ids();

// Saves the running kernel's code and symbols, and follows how they change.
class KernelText {
public:
    using Drafts = std::vector<perfdata::Draft>;
    using Save = std::function<void(const char* file, u64 offset, Bytes bytes)>;

    // Saves kallsyms, modules and kcore.
    explicit KernelText(const Save& save);

    // What a file needs at its start: the kernel's mapping, and every change since the copy.
    [[nodiscard]] Drafts describe() const;
    // Each returns the records that tell a reader of the change.
    Drafts apply(const perfdata::Record& record);
    Drafts take_new_code(bool waits);

    // A stall could pass while their symbols are listed and their thunks are searched for, so a
    // thread does both.
    void look_for_new_modules();
    [[nodiscard]] bool is_listing_symbols() const { return listing_.valid(); }
    // No record tells of a new seccomp filter. The next take_new_code() searches for them.
    void expect_new_filters() { expects_filters_ = true; }

private:
    struct Listing {
        std::vector<Symbol> symbols, generated;
    };

    [[nodiscard]] std::vector<u8> read(Interval range) const;
    std::vector<Symbol> new_generated_code();
    void write_kcore(const Save& save, const std::vector<Interval>& modules) const;
    void remember(u64 address, Bytes bytes);
    void unmap_dead_code(Interval range, Drafts& out);
    void add_symbol(const perfdata::KernelSymbol& symbol, Drafts& out);
    void add_code(Interval range, Drafts& out);

    ElfFile memory_;
    Interval core_, saved_modules_;
    bool expects_filters_ = false;
    // The hash of each piece of such code, by address. During a listing, only its thread uses it.
    std::map<u64, size_t> generated_;
    std::set<std::string> modules_;  // names with addresses
    std::future<Listing> listing_;   // of the newest modules
    std::map<u64, perfdata::KernelSymbol> new_symbols_;
    std::map<u64, std::vector<u8>> new_code_;  // no two overlap
    std::map<u64, u64> perfs_mappings_;        // start and end
};

}  // namespace kvmpt
