// SPDX-License-Identifier: GPL-2.0
#include "base/temporary_directory.h"

#include <dirent.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>

#include "base/error.h"

namespace kvmpt {
namespace {

constexpr std::array fatal_signals{SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE};

// The directories that exist. Written by the main thread, and read by the signal handler.
std::array<std::atomic<const char*>, 8> existing;

// System calls only, since a signal handler may not allocate as std::filesystem does.
void remove_tree(int parent, const char* name) {
    if (unlinkat(parent, name, 0) == 0) return;
    const Fd directory(openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    alignas(dirent64) std::array<char, 1024> entries;
    for (ssize_t size = 0;
         (size = getdents64(directory.get(), entries.data(), entries.size())) > 0;) {
        for (ssize_t at = 0; at < size;) {
            const auto* entry = reinterpret_cast<const dirent64*>(&entries[at]);
            if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
                remove_tree(directory.get(), entry->d_name);
            at += entry->d_reclen;
        }
    }
    unlinkat(parent, name, AT_REMOVEDIR);
}

void remove_all_and_die(int number) {
    for (const std::atomic<const char*>& slot : existing)
        if (const char* path = slot) remove_tree(AT_FDCWD, path);
    signal(number, SIG_DFL);
    raise(number);
}

// Holds the signals back, so that none comes between making a directory and listing it.
class SignalsHeld {
public:
    SignalsHeld() {
        sigset_t fatal;
        sigemptyset(&fatal);
        for (const int number : fatal_signals) sigaddset(&fatal, number);
        pthread_sigmask(SIG_BLOCK, &fatal, &before_);
    }
    ~SignalsHeld() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

private:
    sigset_t before_{};
};

// Puts `to` in the first slot that holds `from`.
void replace_in_list(const char* from, const char* to) {
    for (std::atomic<const char*>& slot : existing)
        if (const char* expected = from; slot.compare_exchange_strong(expected, to)) return;
}

}  // namespace

TemporaryDirectory::TemporaryDirectory() {
    const SignalsHeld held;
    for (const int number : fatal_signals)
        if (const auto before = signal(number, remove_all_and_die); before != SIG_DFL)
            signal(number, before);
    std::string name = fs::absolute(fs::temp_directory_path()) / "kvmpt-XXXXXX";
    check(mkdtemp(name.data()) ? 0 : -1, "create {}", name);
    path_ = name;
    replace_in_list(nullptr, path_.c_str());
}

TemporaryDirectory::~TemporaryDirectory() {
    remove_tree(AT_FDCWD, path_.c_str());
    replace_in_list(path_.c_str(), nullptr);
}

}  // namespace kvmpt
