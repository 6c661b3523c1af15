// SPDX-License-Identifier: GPL-2.0
// Any bytes as a perf.data: they are read, or refused with an Error.
#include <sys/mman.h>

#include "report/finding.h"
#include "report/summary.h"
#include "report/views/json.h"
#include "verify/audit.h"

using namespace kvmpt;

extern "C" int LLVMFuzzerTestOneInput(const u8* data, size_t size) {
    const Fd file(memfd_create("input", 0));
    const std::string path = "/proc/self/fd/" + std::to_string(file.get());
    if (!write_all(file.get(), {data, size})) abort();
    try {
        json_of(audit(Location(path)));
        Query query(path, {.for_decoding = true}, {});
        Summary summary = summarize(query, 2);
        add_call_trees(summary.slowest);
        json_of(summary);
    } catch (const Error&) {
        return 0;
    }
    return 0;
}
