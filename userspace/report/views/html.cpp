// SPDX-License-Identifier: GPL-2.0
#include "report/views/html.h"

#include "report/views/json.h"

namespace kvmpt {

std::string html_of(const Summary& summary) {
    std::string data;
    // No name may end the script element.
    for (const char c : json_of(summary)) data += c == '<' ? "\\u003c" : std::string{c};
    std::string page =
#include "report_page.inc"
        ;
    const auto fill = [&](std::string_view slot, const std::string& text) {
        page.replace(page.find(slot), slot.size(), text);
    };
    // The data goes in last, since it may hold any text.
    fill("PHASE_NAMES", json_of_phases());
    fill("REPORT_DATA", data);
    return page;
}

}  // namespace kvmpt
