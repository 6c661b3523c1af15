// SPDX-License-Identifier: GPL-2.0
#include "sources/kernel/skeleton.h"

#include <bpf/bpf.h>

namespace kvmpt {

std::string kernel_symbol(probes_bpf& programs, u64 address, probe_asker asker) {
    probe_symbol symbol{address, asker};
    bpf_test_run_opts options{
        .sz = sizeof(options), .ctx_in = &symbol, .ctx_size_in = sizeof(symbol)};
    const int fd = bpf_program__fd(programs.progs.name_address);
    const bool has_run = bpf_prog_test_run_opts(fd, &options) == 0;
    const std::string_view name = programs.bss->symbol_names[asker];
    // The kernel gives the address itself where it has no name.
    return has_run && !name.starts_with("0x") ? std::string(name) : "[kernel]";
}

std::string lock_name(probes_bpf& programs, u64 lock, probe_asker asker) {
    const u64 tag = lock % PROBE_LOCK_TAGS;
    if (tag == PROBE_MMAP_LOCK) return "mmap_lock";
    const std::string symbol = kernel_symbol(programs, lock - tag, asker);
    if (symbol != "[kernel]") return symbol.substr(0, symbol.find(' '));
    if (tag == PROBE_OTHER_LOCK) return "a lock of the kernel's";
    return tag == PROBE_MUTEX ? "a mutex of the kernel's" : "an rwsem of the kernel's";
}

}  // namespace kvmpt
