// SPDX-License-Identifier: GPL-2.0
// Copies the running kernel's code, and tells readers how it changes.
#include "symbols/kernel_text.h"

#include <elf.h>

#include "base/text.h"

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

std::vector<Symbol> symbols_of(const std::set<std::string>& modules) {
    std::vector<Symbol> symbols =
        with_sizes(parse_kallsyms(read_file("/proc/kallsyms").value_or("")));
    std::erase_if(symbols, [&](const Symbol& symbol) {
        return !modules.contains(symbol.module) || !symbol.size;
    });
    return symbols;
}

Interval range_of(const auto& symbol) { return {symbol.address, symbol.address + symbol.size}; }

// 0 if there is none.
u64 address_of(const std::vector<Symbol>& symbols, std::string_view name) {
    const auto found = std::ranges::find(symbols, name, &Symbol::name);
    return found == symbols.end() ? 0 : found->address;
}

std::string id_in(const fs::path& notes) {
    return build_id_in_notes(as_bytes(read_file(notes).value_or("")));
}

// kallsyms does not list the thunks of the ITS mitigation, seccomp and socket filters, or any of
// BPF where its symbols are hidden. The kernel fills what is unused of both thunks and BPF images
// with int3, and lays both out by cache lines.
constexpr u8 int3 = 0xcc;
constexpr u64 cache_line = 64;
// /proc/vmallocinfo hides its addresses, so the area is searched. It fills from its start.
constexpr u64 area_alignment = 512 * mib, area_end = 0xffffffffff000000, widest_hole = 6 * mib;
constexpr u64 largest_image = 16 * mib;

bool is_filler(Bytes bytes) {
    return std::ranges::all_of(bytes, [](u8 byte) { return byte == int3; });
}

// A thunk is a jump to a register, in the upper half of a line.
bool is_page_of_thunks(Bytes page) {
    for (u64 at = 0; at < page.size(); at += cache_line)
        if (!is_filler(page.subspan(at, cache_line / 4))) return false;
    const Bytes first = page.subspan(cache_line / 2, 8);
    const auto is_jump = [](u8 opcode, u8 operand) {
        return opcode == 0xff && operand >> 3 == 0x1c;
    };
    return std::ranges::adjacent_find(first, is_jump) != first.end();
}

// An image begins with its size in 32 bits, and then filler. Gives 0 if none begins here.
u64 size_of_image(const u8* start) {
    u64 head = 0;
    memcpy(&head, start, sizeof(head));
    const u32 size = head;
    return head >> 32 == 0xcccccccc && size % cache_line == 0 && size <= largest_image ? size : 0;
}

void search_page(Bytes page, u64 address, std::vector<Symbol>& found) {
    if (is_page_of_thunks(page))
        return found.push_back({address, page_size, "__x86_indirect_its_thunks", 't', "thunks"});
    for (u64 at = 0; at < page.size(); at += cache_line)
        if (const u64 size = size_of_image(&page[at]))
            found.push_back({address + at, size, "bpf_prog_unnamed", 't', "bpf"});
}

// Each page of thunks and each BPF image in the modules' area, be it named or not. They are known
// by their bytes, so no module's data is among them. `first` and `last` are known to be in use
// there.
std::vector<Symbol> find_generated_code(const ElfFile& memory, u64 first, u64 last) {
    static constexpr std::array<u8, page_size> zeros{};
    std::vector<Symbol> found;
    std::vector<u8> part(mib);
    for (u64 start = first / area_alignment * area_alignment;
         start < area_end && start < last + widest_hole; start += part.size()) {
        std::ranges::fill(std::span(part).subspan(memory.read(start, part)), 0);
        for (u64 at = 0; at < part.size(); at += page_size) {
            if (memcmp(&part[at], zeros.data(), page_size) == 0) continue;
            last = std::max(last, start + at);
            search_page(Bytes(part).subspan(at, page_size), start + at, found);
        }
    }
    return found;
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

KernelText::KernelText(const Save& save) : memory_(open_to_read("/proc/kcore")) {
    const std::string listing = read_file("/proc/modules").value_or("");
    std::string kallsyms = read_file("/proc/kallsyms").value_or("");
    modules_ = live_modules(listing);
    std::vector<Symbol> symbols = with_sizes(parse_kallsyms(kallsyms));
    core_ = {address_of(symbols, "_text"), round_up(address_of(symbols, "_etext"), page_size)};
    if (!core_.begin) core_.begin = address_of(symbols, "_stext");
    if (!core_.begin || core_.end <= core_.begin)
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
    save("kallsyms", 0, as_bytes(kallsyms));
    save("modules", 0, as_bytes(listing));

    std::vector<Interval> ranges;
    ranges.reserve(symbols.size());
    for (const Symbol& symbol : symbols) ranges.push_back(range_of(symbol));
    coalesce(ranges);
    if (!ranges.empty()) saved_modules_ = {ranges.front().begin, ranges.back().end};
    write_kcore(save, ranges);
}

std::vector<u8> KernelText::read(Interval range) const {
    std::vector<u8> bytes(range.length());
    (void)memory_.read(range.begin, bytes);  // what is not mapped reads as zeros
    return bytes;
}

// What has come or changed since the last call.
std::vector<Symbol> KernelText::new_generated_code() {
    // A kernel with KVM built in may have no module. The area then follows its own code.
    const u64 first = saved_modules_.begin ? saved_modules_.begin : round_up(core_.end, gib);
    std::vector<Symbol> found =
        find_generated_code(memory_, first, std::max(first, saved_modules_.end));
    const std::map<u64, size_t> old = std::exchange(generated_, {});
    std::erase_if(found, [&](const Symbol& code) {
        const size_t hash = generated_[code.address] =
            std::hash<std::string_view>()(as_text(read(range_of(code))));
        return old.contains(code.address) && old.at(code.address) == hash;
    });
    return found;
}

// One segment spans all modules, with holes, so that stock perf can poke later ones into it.
void KernelText::write_kcore(const Save& save, const std::vector<Interval>& modules) const {
    const auto put = std::bind_front(save, "kcore");
    Builder table;
    u64 offset = page_size;
    for (const std::vector<Interval>& ranges : {std::vector{core_}, modules}) {
        if (ranges.empty()) continue;
        const u64 start = ranges.front().begin, size = ranges.back().end - start;
        table.put(Elf64_Phdr{PT_LOAD, PF_R | PF_X, offset, start, 0, size, size, 1});
        for (const Interval& range : ranges)
            for (u64 at = range.begin; at < range.end; at += mib)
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
    Drafts out{draft(CodeMapping{u32(-1), 0, core_.begin, core_.end - core_.begin, core_.begin,
                                 "[kernel.kallsyms]_text", ""},
                     PERF_RECORD_MISC_KERNEL),
               draft(TextPoke{core_.begin, read({core_.begin, core_.begin + 1})})};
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
void KernelText::unmap_dead_code(Interval range, Drafts& out) {
    auto old = perfs_mappings_.lower_bound(range.begin);
    for (; old != perfs_mappings_.end() && old->first < range.end; old = perfs_mappings_.erase(old))
        out.push_back(draft(KernelSymbol{old->first, u32(old->second - old->first), true, ""}));
    const bool is_mapped =
        (range.begin >= saved_modules_.begin && range.begin < saved_modules_.end) ||
        (old != perfs_mappings_.begin() && range.begin < std::prev(old)->second);
    if (!is_mapped) perfs_mappings_[range.begin] = range.end;
}

void KernelText::add_symbol(const KernelSymbol& symbol, Drafts& out) {
    unmap_dead_code(range_of(symbol), out);
    new_symbols_.erase(new_symbols_.lower_bound(symbol.address),
                       new_symbols_.lower_bound(symbol.address + symbol.size));
    new_symbols_[symbol.address] = symbol;
    out.push_back(draft(symbol));
}

void KernelText::add_code(Interval range, Drafts& out) {
    for (u64 at = range.begin; at < range.end; at += longest_function) {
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
        add_code(range_of(symbol), out);
    }
    return out;
}

void KernelText::look_for_new_modules() {
    if (is_listing_symbols()) return;
    std::set<std::string> fresh, live = live_modules(read_file("/proc/modules").value_or(""));
    for (const std::string& module : live)
        if (!modules_.contains(module)) fresh.insert(module.substr(0, module.find(' ')));
    modules_ = std::move(live);
    if (fresh.empty()) return;
    listing_ = std::async(std::launch::async | std::launch::deferred, [this, fresh] {
        return Listing{symbols_of(fresh), new_generated_code()};
    });
}

KernelText::Drafts KernelText::take_new_code(bool waits) {
    const bool is_listed =
        is_listing_symbols() &&
        (waits || listing_.wait_for(std::chrono::seconds(0)) != std::future_status::timeout);
    Drafts out;
    if (!is_listed && (is_listing_symbols() || !expects_filters_)) return out;

    auto [symbols, generated] = is_listed ? listing_.get() : Listing();
    // No round ends while the thread works, so it cannot search for each VM that a host starts.
    if (std::exchange(expects_filters_, false))
        std::ranges::move(new_generated_code(), std::back_inserter(generated));
    // A module's last function may reach over these, so they come after it.
    for (const Symbol& code : generated) {
        const auto named = new_symbols_.lower_bound(code.address + 1);
        if (named == new_symbols_.end() || named->first >= code.address + code.size)
            symbols.push_back(code);
    }
    // perf drops what a poke has past the end of its symbol's mapping.
    for (const Symbol& symbol : symbols) {
        add_symbol({symbol.address, u32(symbol.size), false, symbol.name}, out);
        add_code(range_of(symbol), out);
    }
    return out;
}

}  // namespace kvmpt
