// SPDX-License-Identifier: GPL-2.0
#include "stacks/sleepers.h"

#include <fmt/format.h>
#include <pthread.h>

#include "sources/procfs.h"

namespace kvmpt {
namespace {

std::vector<u8> read_memory(const Fd& memory, u64 address, u64 size) {
    std::vector<u8> bytes(size);
    bytes.resize(std::max<ssize_t>(pread(memory.get(), bytes.data(), size, off_t(address)), 0));
    return bytes;
}

// glibc notes it there. Any other memory gives a number that is no thread of this process.
u32 owner_of_mutex(const Fd& memory, u64 address, u32 pid) {
    pthread_mutex_t mutex{};
    if (pread(memory.get(), &mutex, sizeof(mutex), off_t(address)) != sizeof(mutex)) return 0;
    const int owner = mutex.__data.__owner;
    std::error_code gone;
    return fs::exists(fmt::format("/proc/{}/task/{}", pid, owner), gone) ? owner : 0;
}

}  // namespace

std::vector<Capture> read_sleepers(const std::vector<probe_capture>& sleepers) {
    std::vector<Capture> captures;
    for (const probe_capture& head : sleepers) {
        const Fd memory = try_open(fmt::format("/proc/{}/mem", head.tid));
        Capture capture{head, read_memory(memory, head.registers[PROBE_SP], PROBE_STACK_BYTES)};
        if (head.waits_for_lock)
            capture.lock_holder =
                owner_of_mutex(memory, head.registers[PROBE_FIRST_ARGUMENT], head.pid);
        if (state_of_thread(head.tid) != 'R' && u32(switches_of_thread(head.tid)) == head.switches)
            captures.push_back(std::move(capture));
    }
    return captures;
}

}  // namespace kvmpt
