// SPDX-License-Identifier: GPL-2.0
#include "report/views/html.h"

#include "report/views/json.h"

namespace kvmpt {

std::string html_of(const Summary& summary) {
    std::string data;
    // No name may end the script element.
    for (const char c : json_of(summary)) c == '<' ? data += "\\u003c" : data += c;
    std::string page =
#include "report_page.inc"
        ;
    constexpr std::string_view slot = "REPORT_DATA";
    return page.replace(page.find(slot), slot.size(), data);
}

}  // namespace kvmpt
