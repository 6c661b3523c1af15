// SPDX-License-Identifier: GPL-2.0
#include "symbols/debuginfod.h"

#include <dlfcn.h>
#include <elfutils/debuginfod.h>

#include <cstring>
#include <mutex>

#include "base/terminal.h"
#include "base/text.h"
#include "base/units.h"

namespace kvmpt::debuginfod {
namespace {

// The library brings curl and thirty others, so only those who use it load it.
#define FUNCTION(name) reinterpret_cast<decltype(&(name))>(dlsym(library, #name))

std::mutex lock;          // guards the rest
void* library = nullptr;  // null while nothing is to be fetched
u64 deadline = 0;         // for a server's first byte

// The library's own timeout starts only once it is connected.
int is_too_late(debuginfod_client* client, long received, long /*size*/) {
    if (received && status_is_due() && FUNCTION(debuginfod_get_url)(client))
        show_status(fmt::format("Fetching symbols: {}", format_size(received)));
    return !received && monotonic_now() > deadline;
}

}  // namespace

void allow() {
    const char* servers = getenv("DEBUGINFOD_URLS");
    if (!servers || trim(servers).empty()) return;
    setenv("DEBUGINFOD_TIMEOUT", "5", 0);
    setenv("DEBUGINFOD_RETRY_LIMIT", "0", 0);
    library = dlopen(DEBUGINFOD_SONAME, RTLD_LAZY);
    if (!library)
        notice("DEBUGINFOD_URLS is set, but {} is not installed; going on without",
               DEBUGINFOD_SONAME);
}

Fd fetch(File file, const std::string& build_id) {
    const std::scoped_lock hold(lock);
    if (!library || build_id.empty()) return Fd();
    const std::unique_ptr<debuginfod_client, void (*)(debuginfod_client*)> client(
        FUNCTION(debuginfod_begin)(), FUNCTION(debuginfod_end));
    if (!client) return Fd();
    const u64 patience = to_number(getenv("DEBUGINFOD_TIMEOUT")).value_or(0);
    deadline = patience ? monotonic_now() + (patience + 2) * second : forever;
    FUNCTION(debuginfod_set_progressfn)(client.get(), is_too_late);
    const auto find = file == File::program ? FUNCTION(debuginfod_find_executable)
                                            : FUNCTION(debuginfod_find_debuginfo);
    const int result = find(client.get(), as_bytes(build_id).data(), 0, nullptr);
    clear_status();
    const bool timed_out = result == -ETIME || monotonic_now() > deadline;
    if (result >= 0 || (result == -ENOENT && !timed_out)) return Fd(std::max(result, -1));
    notice("no symbols came from {}: {}\nGoing on without.{}", getenv("DEBUGINFOD_URLS"),
           timed_out ? "it does not answer" : strerror(-result),
           timed_out ? " DEBUGINFOD_TIMEOUT=90 waits longer." : "");
    library = nullptr;
    return Fd();
}

}  // namespace kvmpt::debuginfod
