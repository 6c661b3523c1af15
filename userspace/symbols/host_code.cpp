// SPDX-License-Identifier: GPL-2.0
// Says which code was at an address at a given time.
#include "symbols/host_code.h"

#include <algorithm>

#include "symbols/code_paths.h"

namespace kvmpt {
using namespace perfdata;
namespace {

constexpr u64 largest_symbol = 16 * mib;

}  // namespace

void HostCode::add_poke(const TextPoke& poke, u64 time) {
    for (u64 done = 0; done < poke.bytes.size();) {
        const u64 address = poke.address + done;
        const Bytes part = poke.bytes.subspan(
            done, std::min(poke.bytes.size() - done, page_size - address % page_size));
        std::vector<Poke>& page = pokes_[address / page_size];
        page.insert(std::ranges::upper_bound(page, time, {}, &Poke::time),
                    {time, address, {part.begin(), part.end()}});
        done += part.size();
    }
}

void HostCode::learn(const Record& record, const Reader& reader) {
    if (record.type == PERF_RECORD_TEXT_POKE) {
        add_poke(parse_text_poke(record.body), reader.origin_of(record).time);
    } else if (record.type == PERF_RECORD_KSYMBOL) {
        const KernelSymbol symbol = parse_kernel_symbol(record.body);
        if (symbol.removed || symbol.size > largest_symbol) return;
        for (u64 page = symbol.address / page_size;
             page <= (symbol.address + symbol.size) / page_size; ++page)
            new_symbols_[page].emplace(reader.origin_of(record).time, symbol);
    } else if (record.type == PERF_RECORD_MMAP2 || record.type == PERF_RECORD_MMAP) {
        const CodeMapping mapping = parse_mapping(record);
        if ((record.misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER)
            processes_[mapping.pid].mappings.emplace(reader.origin_of(record).time, mapping);
    } else if (record.type == PERF_RECORD_FORK) {
        const auto fork = Parser(record.body).get<Lineage>();
        if (fork.pid != fork.parent_pid && fork.time)
            processes_[fork.pid].parents[fork.time] = fork.parent_pid;
    }
}

void HostCode::read_kernel(u64 address, u64 time, Excerpt& excerpt) {
    if (!kcore_) {
        kcore_.emplace(try_open(recording_ / directory::kernel / "kcore"));
        kallsyms_ =
            parse_kallsyms(read_file(recording_ / directory::kernel / "kallsyms").value_or(""));
    }
    excerpt.size = kcore_->read(address, excerpt.bytes);
    const u64 end = address + excerpt.bytes.size();
    for (u64 page = address / page_size; page <= (end - 1) / page_size; ++page) {
        const auto pokes = pokes_.find(page);
        if (pokes == pokes_.end()) continue;
        for (const Poke& poke : pokes->second) {
            const u64 from = std::max(address, poke.address),
                      to = std::min(end, poke.address + poke.bytes.size());
            if (from >= to) continue;
            excerpt.changes_at(poke.time, time);
            if (poke.time > time) continue;
            std::copy_n(&poke.bytes[from - poke.address], to - from,
                        &excerpt.bytes[from - address]);
            excerpt.size = std::max(excerpt.size, to - address);
        }
    }
    // The holes between modules read as zeros.
    if (std::ranges::none_of(std::span(excerpt.bytes).first(8), std::identity())) excerpt.size = 0;
}

const Function* HostCode::function_of(const Symbol& symbol) {
    const Function*& function = kernel_functions_[&symbol];
    if (!function)
        function = intern(function_for(
            symbol.name, symbol.module.empty() ? "kernel" : symbol.module, Function::Home::kernel));
    return function;
}

void HostCode::name_kernel(u64 address, u64 time, Excerpt& excerpt) {
    static const Symbol unknown{.name = "[kernel]"};
    const Symbol* found = &unknown;
    if (const Symbol* symbol = symbol_before(kallsyms_, address); symbol && excerpt.size) {
        // Section markers share an address with the section's first function.
        const auto is_marker = [](const Symbol* one) {
            return one->name.ends_with("_start") || one->name.ends_with("_end");
        };
        while (is_marker(symbol) && symbol != kallsyms_.data() &&
               symbol[-1].address == symbol->address)
            --symbol;
        found = symbol;
    }
    excerpt.function = function_of(*found);
    excerpt.starts_function = address == found->address;

    const auto symbols = new_symbols_.find(address / page_size);
    if (symbols == new_symbols_.end()) return;
    for (const auto& [since, symbol] : symbols->second) {
        if (address - symbol.address >= symbol.size) continue;
        excerpt.changes_at(since, time);
        if (since > time) continue;
        excerpt.function = intern(function_for(symbol.name, "kernel", Function::Home::kernel));
        excerpt.starts_function = address == symbol.address;
    }
}

const CodeMapping* HostCode::mapping_at(u64 address, u32 pid, u64 time, Excerpt& excerpt) const {
    for (u64 latest = time; processes_.contains(pid);) {
        const Process& process = processes_.at(pid);
        const auto after = process.parents.upper_bound(latest);
        const auto [born, parent] =
            after == process.parents.begin() ? std::pair<const u64, u32>() : *std::prev(after);
        const CodeMapping* found = nullptr;
        for (const auto& [since, mapping] : process.mappings) {
            if (!mapping.holds(address)) continue;
            excerpt.changes_at(since, time);
            if (since >= born && since <= latest) found = &mapping;
        }
        if (found || !born) return found;
        excerpt.changes_at(born, time);
        pid = parent;
        latest = born - 1;
    }
    return nullptr;
}

SourceLines HostCode::source_at(u64 address, u32 pid, u64 time) {
    const std::scoped_lock hold(lock_);
    Excerpt unused;
    const CodeMapping* mapping = mapping_at(address, pid, time, unused);
    return mapping ? images_.of(*mapping).source_at(mapping->offset_of(address)) : SourceLines();
}

void HostCode::read_user(u64 address, u32 pid, u64 time, Excerpt& excerpt) {
    const CodeMapping* mapping = mapping_at(address, pid, time, excerpt);
    if (!mapping) {
        excerpt.function = intern({"[unmapped]", "unmapped code", Function::Home::library});
        return;
    }
    const Image& image = images_.of(*mapping);
    const u64 offset = mapping->offset_of(address);
    const Symbol symbol = image.symbol_at(offset);
    excerpt.size = image.read(offset, excerpt.bytes);
    excerpt.function =
        intern(function_for(excerpt.size ? symbol.name : image.name(), image.name(), image.home()));
    excerpt.starts_function = offset == symbol.address;
}

HostCode::Excerpt HostCode::at(u64 address, u32 pid, u64 time) {
    const std::scoped_lock hold(lock_);
    Excerpt excerpt;
    if (is_kernel_address(address)) {
        read_kernel(address, time, excerpt);
        name_kernel(address, time, excerpt);
    } else {
        read_user(address, pid, time, excerpt);
    }
    return excerpt;
}

}  // namespace kvmpt
