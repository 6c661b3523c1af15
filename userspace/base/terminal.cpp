// SPDX-License-Identifier: GPL-2.0
#include "base/terminal.h"

#include <sys/ioctl.h>

#include <atomic>
#include <cstdlib>

#include "base/files.h"
#include "base/text.h"
#include "base/units.h"

namespace kvmpt {
namespace {

std::atomic<bool> status_shown = false;

// A lost terminal must not end a recording.
void to_stderr(std::string_view text) { (void)write_all(STDERR_FILENO, as_bytes(text)); }

}  // namespace

size_t terminal_width(int fd) {
    winsize size{};
    if (ioctl(fd, TIOCGWINSZ, &size) < 0) return 0;
    return size.ws_col ? size.ws_col : 80;
}

std::string emphasized(std::string_view text) {
    const char* no_color = getenv("NO_COLOR");
    if (!isatty(STDOUT_FILENO) || (no_color && *no_color)) return std::string(text);
    return fmt::format("\033[1m{}\033[0m", text);
}

bool status_is_due() {
    static const bool on_terminal = isatty(STDERR_FILENO);
    static std::atomic<u64> last = monotonic_now();
    if (!on_terminal || monotonic_now() - last < 200 * millisecond) return false;
    last = monotonic_now();
    return true;
}

void show_status(std::string_view text) {
    to_stderr("\r" + fit(text, std::max<size_t>(terminal_width(STDERR_FILENO), 2) - 1));
    status_shown = true;
}

void clear_status() {
    if (status_shown.exchange(false)) to_stderr("\r\033[K");
}

void print_notice(std::string_view text) {
    clear_status();
    const char* prefix = "kvmpt: ";
    for (const std::string_view line : split(text, "\n"))
        to_stderr(std::exchange(prefix, "  ") + printable(line) + "\n");
}

}  // namespace kvmpt
