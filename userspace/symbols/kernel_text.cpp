// SPDX-License-Identifier: GPL-2.0
// Copies the running kernel's code, and tells readers how it changes.
#include "symbols/kernel_text.h"

#include <elf.h>

#include "base/text.h"
#include "symbols/unnamed_code.h"

namespace kvmpt {

using namespace perfdata;

namespace {

// kallsyms gives no sizes. A function ends at the next symbol, or after this much.
constexpr u64 longest_function = 32 * kib;

// The live modules in /proc/modules, each as "NAME ADDRESS".
std::set<std::string> live_modules(std::string_view listing) {
    std::set<std::string> modules;
    for (const std::string_view line : split(listing, "\n"))
        if (const auto fields = split(line, " "); fields.size() >= 6 && fields[4] == "Live")
            modules.insert(fmt::format("{} {}", fields[0], fields[5]));
    return modules;
}

std::vector<Symbol> with_sizes(std::vector<Symbol> symbols) {
    for (size_t i = 0; i < symbols.size(); ++i)
        symbols[i].size =
            i + 1 < symbols.size()
                ? std::min(longest_function, symbols[i + 1].address - symbols[i].address)
                : longest_function;
    return symbols;
}

std::string id_in(const fs::path& notes) {
    return build_id_in_notes(as_bytes(read_file(notes).value_or("")));
}

}  // namespace

std::vector<BuildId> kernel_build_ids() {
    std::vector<BuildId> ids{
        {-1, PERF_RECORD_MISC_KERNEL, id_in("/sys/kernel/notes"), "[kernel.kallsyms]"}};
    for (const std::string& module : live_modules(read_file("/proc/modules").value_or(""))) {
        const std::string name = module.substr(0, module.find(' '));
        ids.push_back({-1, PERF_RECORD_MISC_KERNEL,
                       id_in("/sys/module/" + name + "/notes/.note.gnu.build-id"),
                       "[" + name + "]"});
    }
    std::erase_if(ids, [](const BuildId& id) { return id.id.empty(); });
    return ids;
}

KernelText::KernelText(const fs::path& directory) : memory_(open_to_read("/proc/kcore")) {
    const std::string listing = read_file("/proc/modules").value_or("");
    std::string kallsyms = read_file("/proc/kallsyms").value_or("");
    modules_ = live_modules(listing);
    std::vector<Symbol> symbols = with_sizes(parse_kallsyms(kallsyms));
    core_ = {address_of(symbols, "_text"), round_up(address_of(symbols, "_etext"), page_size)};
    if (!core_.start) core_.start = address_of(symbols, "_stext");
    if (!core_.start || core_.end <= core_.start)
        throw Error("/proc/kallsyms does not say where the kernel's code is");
    std::erase_if(symbols, [](const Symbol& symbol) { return symbol.module.empty(); });
    if (!symbols.empty()) saved_modules_ = {symbols.front().address, symbols.back().address};

    std::vector<Symbol> unnamed = new_generated_code();
    std::erase_if(unnamed, [&](const Symbol& code) {
        const Symbol* last = symbol_before(symbols, code.address + code.size - 1);
        return last && last->address >= code.address;
    });
    for (const Symbol& code : unnamed) {
        kallsyms += fmt::format("{:x} t {}\t[{}]\n", code.address, code.name, code.module);
        symbols.push_back(code);
    }
    sort_by_address(symbols);
    write_file(directory / "kallsyms", kallsyms);
    write_file(directory / "modules", listing);

    const std::vector<Range> ranges = ranges_of(symbols);
    if (!ranges.empty()) saved_modules_ = {ranges.front().start, ranges.back().end};
    write_kcore(directory / "kcore", ranges);
}

std::vector<KernelText::Range> KernelText::ranges_of(const std::vector<Symbol>& symbols) {
    std::vector<Range> ranges;
    for (const Symbol& symbol : symbols) {
        if (ranges.empty() || symbol.address > ranges.back().end)
            ranges.push_back({symbol.address, 0});
        ranges.back().end = std::max(ranges.back().end, symbol.address + symbol.size);
    }
    return ranges;
}

std::vector<u8> KernelText::read(Range range) const {
    std::vector<u8> bytes(range.end - range.start);
    (void)memory_.read(range.start, bytes);  // what is not mapped reads as zeros
    return bytes;
}

// What has come or changed since the last call.
std::vector<Symbol> KernelText::new_generated_code() {
    // A kernel with KVM built in may have no module. The area then follows its own code.
    const u64 first = saved_modules_.start ? saved_modules_.start : round_up(core_.end, gib);
    const auto read_into = [&](u64 address, std::span<u8> into) {
        std::ranges::fill(into.subspan(memory_.read(address, into)), 0);
    };
    std::vector<Symbol> found =
        find_generated_code(read_into, first, std::max(first, saved_modules_.end));
    const std::map<u64, size_t> old = std::exchange(generated_, {});
    std::erase_if(found, [&](const Symbol& code) {
        const size_t hash = generated_[code.address] =
            std::hash<std::string_view>()(as_text(read({code.address, code.address + code.size})));
        return old.contains(code.address) && old.at(code.address) == hash;
    });
    return found;
}

// One segment spans all modules, with holes, so that stock perf can poke later ones into it.
void KernelText::write_kcore(const fs::path& path, const std::vector<Range>& modules) const {
    const Fd file = create_private(path);
    const auto put = [&](u64 offset, Bytes bytes) { write_at(file.get(), bytes, offset, path); };
    Builder table;
    u64 offset = page_size;
    for (const std::vector<Range>& ranges : {std::vector{core_}, modules}) {
        if (ranges.empty()) continue;
        const u64 start = ranges.front().start, size = ranges.back().end - start;
        table.put(Elf64_Phdr{PT_LOAD, PF_R | PF_X, offset, start, 0, size, size, 1});
        for (const Range& range : ranges)
            for (u64 at = range.start; at < range.end; at += mib)
                put(offset + at - start, read({at, std::min(at + mib, range.end)}));
        offset += round_up(size, page_size);
    }
    const Elf64_Ehdr header{
        .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
        .e_type = ET_CORE,
        .e_machine = EM_X86_64,
        .e_version = EV_CURRENT,
        .e_phoff = sizeof(header),
        .e_ehsize = sizeof(header),
        .e_phentsize = sizeof(Elf64_Phdr),
        .e_phnum = u16(table.bytes().size() / sizeof(Elf64_Phdr))};
    put(0, Builder().put(header).append(table.bytes()).bytes());
}

KernelText::Drafts KernelText::describe() const {
    // The poke changes nothing. It makes perf load kcore now, and not after the symbols below.
    Drafts out{draft(CodeMapping{u32(-1), 0, core_.start, core_.end - core_.start, core_.start,
                                 "[kernel.kallsyms]_text", ""},
                     PERF_RECORD_MISC_KERNEL),
               draft(TextPoke{core_.start, read({core_.start, core_.start + 1})})};
    for (const auto& [address, symbol] : new_symbols_) out.push_back(draft(symbol));
    for (const auto& [address, bytes] : new_code_) out.push_back(draft(TextPoke{address, bytes}));
    return out;
}

void KernelText::remember(u64 address, Bytes bytes) {
    const u64 end = address + bytes.size();
    auto old = new_code_.upper_bound(address);
    if (old != new_code_.begin()) --old;
    while (old != new_code_.end() && old->first < end) {
        auto& [start, code] = *old;
        if (start <= address && start + code.size() >= end) {
            std::ranges::copy(bytes, &code[address - start]);
            return;
        }
        if (start + code.size() > end)
            new_code_[end].assign(code.begin() + i64(end - start), code.end());
        code.resize(std::min<u64>(code.size(), address - std::min(address, start)));
        old = code.empty() ? new_code_.erase(old) : std::next(old);
    }
    if (!bytes.empty()) new_code_[address].assign(bytes.begin(), bytes.end());
}

// Outside kcore, perf gives a symbol a mapping of its own. One that is left from dead code would
// hide the code that takes its place.
void KernelText::unmap_dead_code(Range range, Drafts& out) {
    auto old = perfs_mappings_.lower_bound(range.start);
    for (; old != perfs_mappings_.end() && old->first < range.end; old = perfs_mappings_.erase(old))
        out.push_back(draft(KernelSymbol{old->first, u32(old->second - old->first), true, ""}));
    const bool is_mapped =
        (range.start >= saved_modules_.start && range.start < saved_modules_.end) ||
        (old != perfs_mappings_.begin() && range.start < std::prev(old)->second);
    if (!is_mapped) perfs_mappings_[range.start] = range.end;
}

void KernelText::add_symbol(const KernelSymbol& symbol, Drafts& out) {
    unmap_dead_code({symbol.address, symbol.address + symbol.size}, out);
    new_symbols_.erase(new_symbols_.lower_bound(symbol.address),
                       new_symbols_.lower_bound(symbol.address + symbol.size));
    new_symbols_[symbol.address] = symbol;
    out.push_back(draft(symbol));
}

void KernelText::add_code(Range range, Drafts& out) {
    for (u64 at = range.start; at < range.end; at += longest_function) {
        const std::vector<u8> bytes = read({at, std::min(at + longest_function, range.end)});
        remember(at, bytes);
        out.push_back(draft(TextPoke{at, bytes}));
    }
}

KernelText::Drafts KernelText::apply(const Record& record) {
    Drafts out;
    if (record.type == PERF_RECORD_TEXT_POKE) {
        const TextPoke poke = parse_text_poke(record.body);
        remember(poke.address, poke.bytes);
        if (!poke.bytes.empty()) out.push_back(draft(poke));
    } else if (const KernelSymbol symbol = parse_kernel_symbol(record.body); symbol.removed) {
        // Not passed on: within kcore, perf would unmap all the modules along with it.
        new_symbols_.erase(symbol.address);
    } else {
        add_symbol(symbol, out);
        add_code({symbol.address, symbol.address + symbol.size}, out);
    }
    return out;
}

KernelText::Drafts KernelText::follow_modules() {
    std::set<std::string> fresh, live = live_modules(read_file("/proc/modules").value_or(""));
    for (const std::string& module : live)
        if (!modules_.contains(module)) fresh.insert(module.substr(0, module.find(' ')));
    modules_ = std::move(live);
    Drafts out;
    if (!std::exchange(expects_filters_, false) && fresh.empty()) return out;

    std::vector<Symbol> symbols;
    if (!fresh.empty())
        symbols = with_sizes(parse_kallsyms(read_file("/proc/kallsyms").value_or("")));
    std::erase_if(symbols, [&](const Symbol& symbol) {
        return !fresh.contains(symbol.module) || !symbol.size;
    });
    // A module's last function may reach over these, so they come after it.
    for (const Symbol& code : new_generated_code()) {
        const auto named = new_symbols_.lower_bound(code.address + 1);
        if (named == new_symbols_.end() || named->first >= code.address + code.size)
            symbols.push_back(code);
    }
    // perf drops what a poke has past the end of its symbol's mapping.
    for (const Symbol& symbol : symbols) {
        add_symbol({symbol.address, u32(symbol.size), false, symbol.name}, out);
        add_code({symbol.address, symbol.address + symbol.size}, out);
    }
    return out;
}

}  // namespace kvmpt
