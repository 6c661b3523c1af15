// SPDX-License-Identifier: GPL-2.0
#include "sources/bpf_tools.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

namespace kvmpt {

void destroy_link(bpf_link* link) { bpf_link__destroy(link); }

bool aim_at(bpf_program* program, const char* hook) {
    if (!hook) hook = strchr(bpf_program__section_name(program), '/') + 1;
    return bpf_program__set_attach_target(program, 0, hook) == 0;
}

Fd iterate_over(u32 pid, const bpf_program* program) {
    bpf_iter_link_info tasks{.task = {.pid = pid}};
    const bpf_iter_attach_opts options{
        .sz = sizeof(options), .link_info = &tasks, .link_info_len = sizeof(tasks)};
    const Owned<bpf_link, bpf_link__destroy> link(bpf_program__attach_iter(program, &options));
    return Fd(link ? bpf_iter_create(bpf_link__fd(link.get())) : -1);
}

u32 run_bpf(const bpf_program* program) {
    bpf_test_run_opts run{.sz = sizeof(run)};
    return bpf_prog_test_run_opts(bpf_program__fd(program), &run) ? 0 : run.retval;
}

void find_direct_map(const bpf_program* search, const std::function<bool()>& can_read_own_memory) {
    bpf_test_run_opts run{.sz = sizeof(run)};
    while (!run.retval)
        check(bpf_prog_test_run_opts(bpf_program__fd(search), &run),
              "search for the kernel's direct map");
    // A page can be on the move just as it is read.
    for (int tries = 0; tries < 3; ++tries)
        if (can_read_own_memory()) return;
    throw Error("the BPF programs cannot follow this kernel's page tables");
}

u64 misses_of(const bpf_program* program) {
    bpf_prog_info info{};
    u32 size = sizeof(info);
    if (bpf_program__autoload(program))
        bpf_obj_get_info_by_fd(bpf_program__fd(program), &info, &size);
    return info.recursion_misses;
}

}  // namespace kvmpt
