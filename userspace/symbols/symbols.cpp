// SPDX-License-Identifier: GPL-2.0
// Lists of symbols, and the text form that kallsyms has.
#include "symbols/symbols.h"

#include <algorithm>

#include "base/text.h"

namespace kvmpt {

std::vector<Symbol> parse_kallsyms(std::string_view text) {
    std::vector<Symbol> symbols;
    text = without_byte_order_mark(text);
    while (!text.empty()) {
        // Not split(), which would allocate for each of 200,000 lines.
        const auto take = [](std::string_view& from, auto is_end) {
            const auto* start = std::find_if_not(from.begin(), from.end(), is_end);
            const auto* end = std::find_if(start, from.end(), is_end);
            from = {end, from.end()};
            return std::string_view(start, end);
        };
        std::string_view line = take(text, [](char c) { return c == '\n' || c == '\r'; });
        const auto field = [&] { return take(line, [](char c) { return c == ' ' || c == '\t'; }); };
        const std::string_view address = field(), type = field(), name = field(), module = field();
        if (type.size() != 1 || !contains("tTwW", type) || name.empty()) continue;
        if (const auto value = to_number(address, 16))
            symbols.push_back(
                {*value, 0, std::string(name), type[0],
                 std::string(module.size() > 2 ? module.substr(1, module.size() - 2) : "")});
    }
    sort_by_address(symbols);
    return symbols;
}

void sort_by_address(std::vector<Symbol>& symbols) {
    const auto earlier = [](const Symbol& a, const Symbol& b) { return a.address < b.address; };
    // The bulk of kallsyms is in order already.
    const auto rest = std::is_sorted_until(symbols.begin(), symbols.end(), earlier);
    std::stable_sort(rest, symbols.end(), earlier);
    std::inplace_merge(symbols.begin(), rest, symbols.end(), earlier);
}

const Symbol* symbol_before(const std::vector<Symbol>& symbols, u64 address) {
    const auto after = std::ranges::upper_bound(symbols, address, {}, &Symbol::address);
    return after == symbols.begin() ? nullptr : &after[-1];
}

}  // namespace kvmpt
