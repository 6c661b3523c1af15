// SPDX-License-Identifier: GPL-2.0
#include "perfdata/features.h"

namespace kvmpt::perfdata {
namespace {

constexpr std::string_view tracing_magic = "\x17\x08\x44tracing";
constexpr std::string_view page_header =
    "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n"
    "\tfield: local_t commit;\toffset:8;\tsize:8;\tsigned:1;\n"
    "\tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;\n"
    "\tfield: char data;\toffset:16;\tsize:4080;\tsigned:1;\n";

}  // namespace

std::vector<u8> encode_text(std::string_view text) {
    const std::vector<u8> padded = Builder().text(text).align(64).bytes();
    return Builder().put(u32(padded.size())).append(padded).bytes();
}

std::vector<u8> encode_event_names(const std::vector<Attribute>& attributes) {
    Builder out;
    out.put(u32(attributes.size()), attr_size);
    // One id is enough for perf to find the event.
    for (const Attribute& attribute : attributes)
        out.append(bytes_of(attribute.attr).first(attr_size))
            .put(u32(1))
            .append(encode_text(attribute.name))
            .put(attribute.ids.back());
    return out.bytes();
}

std::vector<u8> encode_build_ids(const std::vector<BuildId>& ids) {
    Builder out;
    for (const BuildId& id : ids) {
        const Draft record = draft(id);
        out.put(perf_event_header{0, record.misc, u16(8 + record.body.size())}).append(record.body);
    }
    return out.bytes();
}

std::vector<u8> encode_tracing_data(const std::vector<TracepointFormat>& formats) {
    Builder out;
    const auto sized = [&](std::string_view text) {
        out.put(u64(text.size())).append(as_bytes(text));
    };
    out.append(as_bytes(tracing_magic)).text("0.6").put(u8(0), u8(sizeof(long)), u32(page_size));
    out.text("header_page");
    sized(page_header);
    out.text("header_event");
    sized("");
    out.put(u32(0), u32(formats.size()));
    for (const TracepointFormat& format : formats) {
        out.text(format.system).put(u32(1));
        sized(format.text);
    }
    return out.put(u32(0), u32(0), u64(0)).align().bytes();  // no symbols, printks or names
}

std::string decode_text(Bytes body) {
    Parser in(body);
    return std::string(Parser(in.take(in.get<u32>())).text());
}

std::vector<TracepointFormat> decode_tracing_data(Bytes body) {
    Parser in(body);
    const auto sized = [&] { return as_text(in.take(in.get<u64>())); };
    if (as_text(in.take(tracing_magic.size())) != tracing_magic)
        throw Error("its tracepoint formats have a wrong signature");
    in.text();
    in.take(6);  // byte order, size of long, page size
    for (int header = 0; header < 2; ++header) {
        in.text();
        sized();
    }
    for (auto ftrace_formats = in.get<u32>(); ftrace_formats > 0; --ftrace_formats) sized();
    std::vector<TracepointFormat> formats;
    for (auto systems = in.get<u32>(); systems > 0; --systems) {
        const std::string system(in.text().substr(0, 64));
        for (auto count = in.get<u32>(); count > 0; --count)
            formats.push_back({system, std::string(sized())});
    }
    return formats;
}

}  // namespace kvmpt::perfdata
