// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <map>
#include <mutex>
#include <set>
#include <unordered_map>

#include "model/function.h"
#include "perfdata/reader.h"
#include "symbols/image.h"

namespace kvmpt {

// The host's code as it was at any time of a recording.
class HostCode {
public:
    struct Excerpt {
        std::array<u8, 256> bytes{};
        u64 size = 0;  // 0 if the recording lacks the code
        const Function* function = nullptr;
        bool starts_function = false;
        u64 since = 0, until = forever;  // when all this holds

        void changes_at(u64 change, u64 now) {
            if (change <= now)
                since = std::max(since, change);
            else
                until = std::min(until, change);
        }
    };

    HostCode(fs::path recording, std::vector<fs::path> debug_paths)
        : recording_(std::move(recording)), images_(recording_, std::move(debug_paths)) {}
    // Takes every record.
    void learn(const perfdata::Record& record, const perfdata::Reader& reader);
    // After the last record, any thread may call this.
    Excerpt at(u64 address, u32 pid, u64 time);
    // Likewise. Only user code has any.
    SourceLines source_at(u64 address, u32 pid, u64 time);

private:
    struct Poke {
        u64 time, address;
        std::vector<u8> bytes;
    };
    struct Process {
        std::multimap<u64, perfdata::CodeMapping> mappings;  // by time
        std::map<u64, u32> parents;                          // by the time of the fork
    };

    void add_poke(const perfdata::TextPoke& poke, u64 time);
    void read_kernel(u64 address, u64 time, Excerpt& excerpt);
    const Function* function_of(const Symbol& symbol);
    void name_kernel(u64 address, u64 time, Excerpt& excerpt);
    void read_user(u64 address, u32 pid, u64 time, Excerpt& excerpt);
    const perfdata::CodeMapping* mapping_at(u64 address, u32 pid, u64 time, Excerpt& excerpt) const;
    const Function* intern(Function function) {
        return &*functions_.insert(std::move(function)).first;
    }

    fs::path recording_;
    std::unordered_map<u64, std::vector<Poke>> pokes_;  // by page, each in time order
    std::unordered_map<u64, std::multimap<u64, perfdata::KernelSymbol>>
        new_symbols_;  // by page and time
    std::unordered_map<u32, Process> processes_;

    std::mutex lock_;  // guards the rest, which is loaded on demand
    std::optional<ElfFile> kcore_;
    std::vector<Symbol> kallsyms_;
    Images images_;
    std::set<Function> functions_;
    std::unordered_map<const Symbol*, const Function*> kernel_functions_;
};

}  // namespace kvmpt
