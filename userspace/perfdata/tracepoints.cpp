// SPDX-License-Identifier: GPL-2.0
#include "perfdata/tracepoints.h"

extern "C" {
#include <traceevent/event-parse.h>
}

#include <regex>

#include "base/files.h"
#include "base/text.h"

namespace kvmpt::perfdata {
namespace {

// libtraceevent trusts its input, so it gets only the lines that name the event and its plain
// fields, and only if they are well formed.
std::string layout_of(std::string_view format) {
    static const std::regex name(R"(name: \w+)"), id(R"(ID: \d{1,9})"),
        field(
            R"(\tfield:([A-Za-z_]\w* )+[A-Za-z_]\w*(\[\d{1,4}\])?;\toffset:\d{1,5};\tsize:\d{1,4};\tsigned:[01];)");
    const auto is = [](std::string_view line, const std::regex& pattern) {
        return line.size() < 200 && std::regex_match(line.begin(), line.end(), pattern);
    };
    const std::vector<std::string_view> lines = split(format, "\n");
    if (lines.size() < 2 || !is(lines[1], id)) throw Error("a tracepoint format has no id");
    std::string layout = fmt::format(
        "{}\n{}\nformat:\n\tfield:short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n",
        is(lines[0], name) ? lines[0] : "name: other", lines[1]);
    for (const std::string_view line : lines)
        if (is(line, field)) layout += fmt::format("{}\n", line);
    return layout + "\nprint fmt: \"\"\n";
}

}  // namespace

std::map<u64, Tracepoint> parse_tracepoints(Bytes tracing_data) {
    std::map<u64, Tracepoint> tracepoints;
    tep_set_loglevel(TEP_LOG_NONE);
    for (const TracepointFormat& format : decode_tracing_data(tracing_data)) {
        const Owned<tep_handle, tep_free> parser(tep_alloc());
        const std::string layout = layout_of(format.text);
        tep_event* event = nullptr;
        if (tep_parse_format(parser.get(), &event, layout.data(), layout.size(),
                             format.system.c_str()) ||
            !event)
            throw Error("a tracepoint format does not parse");
        Tracepoint& tracepoint = tracepoints[event->id] = {format.system, event->name, {}};
        for (const tep_format_field* field = event->format.fields; field; field = field->next)
            tracepoint.fields[field->name] = {u32(field->offset), u32(field->size)};
    }
    return tracepoints;
}

}  // namespace kvmpt::perfdata
