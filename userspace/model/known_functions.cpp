// SPDX-License-Identifier: GPL-2.0
#include "model/known_functions.h"

#include <algorithm>
#include <map>

#include "base/text.h"

namespace kvmpt {
namespace {

struct Knowledge {
    Trait trait;
    // Parts of names, with spaces between them. A function needs only one. With "=" before it, a
    // name must be whole.
    std::string_view names;
};

// Distributions strip their VMMs, which leaves only the functions that these export. Prefer those.
using enum Trait;
constexpr auto knowledge = std::to_array<Knowledge>({
    // Linux
    {runs_vcpu, "kvm_arch_vcpu_ioctl_run"},
    {resolves_guest_fault, "kvm_mmu_page_fault kvm_tdp_page_fault kvm_arch_async_page_ready"},
    {emulates, "x86_emulate_instruction"},
    {sleeps_on_lock, "futex"},
    {reads_swap, "do_swap_page swapin_readahead shmem_swapin"},
    {obeys_memory_limit, "mem_cgroup_handle_over_high try_to_free_mem_cgroup_pages"},
    {obeys_dirty_limit, "balance_dirty_pages"},
    {obeys_io_controller, "ioc_rqos_throttle blkcg_iolatency_throttle blkcg_maybe_throttle"},
    {begins_write, "vfs_write pwrite aio_write io_write mnt_want_write _mkwrite vfs_fallocate"},
    {waits_for_writeback, "folio_wait_writeback filemap_fdatawait folio_wait_stable"},
    {waits_for_flusher, "wb_wait_for_completion"},
    {waits_for_journal, "jbd2_log_wait_commit wait_transaction_locked jbd2_log_wait_for_space"},
    {waits_for_disk_quietly, "xlog_ xfs_log_force _queue_enter"},
    {waits_for_room_in_queue, "blk_mq_get_tag wbt_wait"},
    {waits_for_userfault, "handle_userfault"},
    {waits_for_work, "flush_work"},
    {commits_journal, "kjournald2"},
    {flushes_pages, "wb_workfn"},
    {fetches_guest_page, "async_pf_execute"},
    {reads_memory_map, "handle_mm_fault get_user_pages access_remote_vm walk_page smap show_map"},
    {reads_memory_map, "madvise migrate_pages"},
    {waits_for_input, "sock_recvmsg sock_read_iter sock_sendmsg sock_write_iter __sys_connect"},
    {waits_for_input, "unix_stream_ unix_dgram_ unix_wait_ sk_wait_data sk_stream_wait_"},
    {waits_for_input, "do_sys_poll do_poll do_select ep_poll do_epoll_wait io_cqring_wait"},
    {waits_for_input, "read_events futex_wait"},
    {provides_page, "handle_mm_fault"},
    {logs_dirty_page, "fast_page_fault mark_page_dirty kvm_dirty_ring_push"},
    {writes_to_file, "_file_write_iter _perform_write iomap_file_buffered_write blkdev_write_iter"},
    {writes_to_pipe, "pipe_write pipe_wait_writable"},
    {waits_for_thaw, "percpu_rwsem_wait"},
    {waits_for_socket_space, "sock_alloc_send_pskb sk_stream_wait_memory"},
    {only_passes_time, "delay schedule sleep ktime_get sched_clock read_tsc _spin_ lock_slowpath"},
    {only_passes_time, "futex_wait wait_for_completion context_switch finish_task_switch"},
    {only_passes_time, "entry_SYSCALL do_syscall_64 x64_sys_call ret_from_fork kthread"},

    // The C library, GLib, and code without a name
    {only_passes_time, "clock_gettime mutex_lock cond_wait cond_timedwait"},
    {only_passes_time, "start_thread __libc_start =_start =clone =clone3 =__clone =__clone3 +0x"},
    {runs_all_work, "=main qemu_main qemu_default_main main_loop_wait _thread_start kvm_cpu_exec"},
    {runs_all_work, "aio_dispatch aio_bh_ coroutine_trampoline"},
    {sleeps_for_a_time, "usleep nanosleep cond_timedwait"},

    // QEMU
    {only_passes_time, "aio_poll qemu_poll_ns qemu_event_wait qemu_sem_ bql_lock"},
    {writes_to_backend, "qemu_chr_write qemu_chr_fe_write"},
    {takes_big_lock, "qemu_mutex_lock_iothread bql_lock"},
    {serves_exit, "kvm_cpu_exec"},
    {parks_vcpu, "qemu_wait_io_event qemu_process_cpu_events"},
    {runs_queued_work, "process_queued_cpu_work"},
    {pauses_vcpus, "pause_all_vcpus"},
    {serves_manager, "main_loop_wait handle_hmp_command qmp_dispatch qmp_stop"},
    {makes_snapshot, "save_snapshot load_snapshot"},
    {migrates, "migration_completion migration_stop_vm qemu_savevm_state_complete"},
    {sends_while_running, "qemu_savevm_state_iterate migration_rate_limit"},
    {dumps_memory, "qmp_dump_guest_memory"},
});

// By each one's handler.
const std::map<std::string_view, const char*> softirqs{{"net_rx_action", "NET_RX"},
                                                       {"net_tx_action", "NET_TX"},
                                                       {"run_timer_softirq", "TIMER"},
                                                       {"blk_done_softirq", "BLOCK"},
                                                       {"tasklet_action", "TASKLET"},
                                                       {"tasklet_hi_action", "HI"},
                                                       {"irq_poll_softirq", "IRQ_POLL"},
                                                       {"rcu_core", "RCU"},
                                                       {"rcu_core_si", "RCU"},
                                                       {"hrtimer_run_softirq", "HRTIMER"},
                                                       {"run_rebalance_domains", "SCHED"},
                                                       {"sched_balance_softirq", "SCHED"}};

const auto& names_by_trait() {
    static const auto all = [] {
        std::map<Trait, std::vector<std::string_view>> names;
        for (const Knowledge& known : knowledge)
            std::ranges::copy(split(known.names, " "), std::back_inserter(names[known.trait]));
        return names;
    }();
    return all;
}

}  // namespace

bool has_trait(std::string_view function, Trait trait) {
    return std::ranges::any_of(names_by_trait().at(trait), [&](std::string_view name) {
        return name.starts_with('=') ? function == name.substr(1) : contains(function, name);
    });
}

std::string softirq_on(const CallPath& path) {
    for (const Function& function : path)
        if (function.home == Function::Home::kernel && softirqs.contains(function.name))
            return softirqs.at(function.name);
    return "";
}

bool has_trait(const Call& call, Trait trait) {
    if (!call.is_code()) return trait == only_passes_time;
    if (trait == runs_vcpu && call.home == Function::Home::kernel && call.object.starts_with("kvm"))
        return true;
    return has_trait(call.name, trait);
}

}  // namespace kvmpt
