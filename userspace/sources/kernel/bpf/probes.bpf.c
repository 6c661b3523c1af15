// SPDX-License-Identifier: GPL-2.0
// Keeps the scheduler's recent history in the kernel, and takes stacks while an exit is slow.
// No program here runs at every VM exit or entry.
#include "inspect.h"

char licence[] SEC("license") = "GPL";

#define LONG_HANDLER (MILLISECOND / 4)

static __always_inline struct purpose* present_purpose(struct context* context) {
    if (in_hard_interrupt()) return &context->hard;
    return in_softirq(context) ? &context->soft : &context->task;
}

static __always_inline void note_running(struct task_struct* task) {
    struct probe_cpu* cpu = this_cpu();
    if (!cpu) return;
    cpu->tid = task->pid;
    cpu->pid = task->tgid;
    cpu->priority = task->prio;
    cpu->is_known = true;
}

// One user stack serves all of a thread's sleeps at that call site.
static __always_inline __u64 key_of_user_stack(struct task_struct* task) {
    return (__u64)task->pid << 32 | user_site_of(task);
}

static __always_inline bool wants_user_stack(struct task_struct* task, __u64 now) {
    return has_user_code(task) && is_news(key_of_user_stack(task), now);
}

static __always_inline void on_sleep(void* hook, struct task_struct* task,
                                     const struct probe_event* event) {
    if (is_vcpu(event->tid)) note_blocked_vcpu(event->pid, event->tid, event->time);
    if (!is_sampled(event->pid, event->time) || !wants_user_stack(task, event->time)) return;
    if (capture(hook, task, PROBE_SLEEP, USER_STACK))
        note_taken(key_of_user_stack(task), event->time);
}

SEC("tp_btf/sched_switch")
int BPF_PROG(on_switch, bool is_preempted, struct task_struct* previous, struct task_struct* next,
             unsigned int state) {
    struct probe_event event = {.other = next->pid,
                                .other_pid = next->tgid,
                                .detail = next->prio,
                                .other_switches = switches_of(next)};
    begin_event(&event, PROBE_SWITCH, previous);
    event.cpu = bpf_get_smp_processor_id();
    if (is_preempted || !state) {
        describe_wait_for_cpu(previous, &event);
    } else if (state & TASK_DEAD) {
        event.state = PROBE_UNKNOWN;
    } else if (is_halting(previous, state)) {
        event.state = PROBE_ASLEEP;
    } else {
        describe_sleep(previous, state, &event);
        on_sleep(ctx, previous, &event);
        if (is_stuck(state)) note_stuck(previous, event.time);
    }
    add_event(&event);

    note_running(next);
    note_unblocked_vcpu(event.other_pid, event.other);
    struct context* context = this_context();
    if (!context) return 0;
    if (context->completer == event.tid && event.state != PROBE_READY) context->completer = 0;
    return 0;
}

static __always_inline void describe_waker(struct probe_event* event) {
    struct task_struct* current = bpf_get_current_task_btf();
    struct context* context = this_context();
    if (!context) return;
    const struct purpose* purpose = present_purpose(context);
    if (purpose != &context->task || (context->completer && context->completer == current->pid)) {
        event->source = purpose->source == PROBE_BY_TASK ? PROBE_BY_INTERRUPT : purpose->source;
        event->detail = purpose->detail;
        if (event->source == PROBE_BY_DISK) event->other_pid = purpose->microseconds;
        if (event->source == PROBE_BY_NETWORK) event->other = current->pid;
        return;
    }
    event->source = PROBE_BY_TASK;
    event->other = current->pid;
    event->other_pid = current->tgid;
    event->other_switches = switches_of(current);
    event->detail = bpf_get_smp_processor_id();
}

SEC("tp_btf/sched_waking")
int BPF_PROG(on_waking, struct task_struct* task) {
    struct probe_event event = {};
    begin_event(&event, PROBE_WAKE, task);
    describe_waker(&event);
    const __u64 signals = task->pending.signal.sig[0] & ~task->blocked.sig[0];
    if (is_stuck(task->__state))
        note_of(event.tid)->stuck_since = 0;
    else if (signals && event.source == PROBE_BY_TASK)
        event.source = PROBE_BY_SIGNAL;
    if (signals & (1 << (SIGKILL - 1))) event.source = PROBE_BY_KILL;
    describe_sleep(task, task->__state, &event);
    add_event(&event);

    const __u64 key =
        (__u64)event.tid << 32 | hash(event.standing.user_site, event.standing.kernel_site);
    if (!is_sampled(event.pid, event.time) || task->on_cpu || is_halting(task, task->__state) ||
        !is_news(key, event.time))
        return 0;
    const __u32 user_part = wants_user_stack(task, event.time) ? USER_STACK : 0;
    if (!capture(ctx, task, PROBE_SLEEP, KERNEL_STACK | user_part)) return 0;
    note_taken(key, event.time);
    if (user_part) note_taken(key_of_user_stack(task), event.time);
    return 0;
}

// Until it was made, a new thread was waiting for its maker.
SEC("tp_btf/sched_wakeup_new")
int BPF_PROG(on_new_thread, struct task_struct* task) {
    struct probe_event event = {.state = PROBE_ASLEEP};
    begin_event(&event, PROBE_WAKE, task);
    describe_waker(&event);
    add_event(&event);
    return 0;
}

// Only once it is queued does it show whether a woken thread may run.
SEC("tp_btf/sched_wakeup")
int BPF_PROG(on_queued, struct task_struct* task) {
    if (!is_throttled(task) || task->on_cpu) return 0;
    struct probe_event event = {};
    begin_event(&event, PROBE_SNAPSHOT, task);
    describe_wait_for_cpu(task, &event);
    add_event(&event);
    return 0;
}

SEC("tp_btf/sched_migrate_task")
int BPF_PROG(on_move, struct task_struct* task, int cpu) {
    struct probe_event event = {};
    begin_event(&event, PROBE_MOVE, task);
    event.cpu = cpu;
    add_event(&event);
    return 0;
}

// A VMM gets a vCPU out of its guest with a signal, so the sender's stack says what for.
SEC("tp_btf/signal_generate")
int BPF_PROG(on_signal, int signal, void* information, struct task_struct* task) {
    struct task_struct* current = bpf_get_current_task_btf();
    const bool is_to_vcpu = is_vcpu(task->pid) && task->tgid == current->tgid;
    if ((!is_to_vcpu && (signal < SIGSTOP || signal > SIGTTOU)) || in_hard_interrupt()) return 0;
    struct probe_event event = {.standing.user_site = user_site_of(current),
                                .other = current->pid,
                                .other_pid = current->tgid,
                                .detail = signal};
    begin_event(&event, PROBE_SIGNAL, task);
    add_event(&event);
    const __u64 key = ~key_of_user_stack(current);
    if (is_to_vcpu && is_news(key, event.time) && capture(ctx, current, PROBE_SENDER, USER_STACK))
        note_taken(key, event.time);
    return 0;
}

static __always_inline void sample(void* hook, struct context* context, __u64 now) {
    struct task_struct* current = bpf_get_current_task_btf();
    // KVM leaves this flag set for the interrupts that follow an exit, and for their softirqs.
    const bool is_vcpus = current->flags & PF_VCPU;
    const bool is_asked_for = is_sampled(current->tgid, now);
    if (is_asked_for) tell_cgroup(current, PROBE_IN_GROUP);
    // A long softirq can hold up the recorder too, so it is sampled unasked.
    if (is_vcpus ? !in_softirq(context) : !is_asked_for) return;
    if (!is_sample_due(&context->samples, current->pid, now, sample_period)) return;
    capture(hook, current, PROBE_SAMPLE, KERNEL_STACK | (is_asked_for ? USER_STACK : 0));
}

static __always_inline void begin_handler(struct context* context, struct purpose purpose,
                                          __u64 function) {
    *present_purpose(context) = purpose;
    context->handler = function;
    context->handler_began = bpf_ktime_get_ns();
}

// A busy CPU's tick is such a timer, so sampling here interrupts nobody.
SEC("tp_btf/hrtimer_expire_entry")
int BPF_PROG(on_timer, struct hrtimer* timer) {
    struct context* context = this_context();
    if (!context) return 0;
    note_running(bpf_get_current_task_btf());
    if (in_hard_interrupt()) sample(ctx, context, bpf_ktime_get_ns());
    begin_handler(context, (struct purpose){PROBE_BY_TIMER}, (__u64)BPF_CORE_READ(timer, function));
    note_time(context->handler_began);
    return 0;
}

SEC("tp_btf/irq_handler_entry")
int BPF_PROG(on_irq, int irq, struct irqaction* action) {
    struct context* context = this_context();
    if (!context) return 0;
    begin_handler(context, (struct purpose){PROBE_BY_IRQ, irq},
                  (__u64)BPF_CORE_READ(action, handler));
    return 0;
}

// What a driver left for later. Of several, the last one that was queued gives the name.
SEC("tp_btf/irq_work_entry")
int on_irq_work(void* hook) {
    struct context* context = this_context();
    if (!context || !&raised_list) return 0;
    const struct llist_head* list = bpf_this_cpu_ptr(&raised_list);
    const struct irq_work* work = (const struct irq_work*)BPF_CORE_READ(list, first);
    begin_handler(context, (struct purpose){PROBE_BY_INTERRUPT}, (__u64)BPF_CORE_READ(work, func));
    return 0;
}

static __always_inline int end_handler(void) {
    struct context* context = this_context();
    if (!context || !context->handler_began) return 0;
    present_purpose(context)->source = PROBE_BY_TASK;
    const __u64 time = bpf_ktime_get_ns() - context->handler_began;
    context->handler_began = 0;
    if (time < LONG_HANDLER) return 0;
    struct probe_event event = {.standing.object = context->handler, .detail = time / 1000};
    begin_event(&event, PROBE_LONG_HANDLER, bpf_get_current_task_btf());
    add_event(&event);
    return 0;
}

SEC("tp_btf/hrtimer_expire_exit")
int on_timer_end(void* hook) { return end_handler(); }

SEC("tp_btf/irq_handler_exit")
int on_irq_end(void* hook) { return end_handler(); }

SEC("tp_btf/irq_work_exit")
int on_irq_work_end(void* hook) { return end_handler(); }

SEC("tp_btf/softirq_entry")
int BPF_PROG(on_softirq, unsigned int kind) {
    struct context* context = this_context();
    if (!context) return 0;
    context->softirq_runner = (__u32)bpf_get_current_pid_tgid() + 1;
    context->soft.source = PROBE_BY_INTERRUPT;
    if (kind == TIMER_SOFTIRQ) context->soft.source = PROBE_BY_TIMER;
    if (kind == NET_RX_SOFTIRQ || kind == NET_TX_SOFTIRQ) context->soft.source = PROBE_BY_NETWORK;
    return 0;
}

SEC("tp_btf/softirq_exit")
int on_softirq_end(void* hook) {
    struct context* context = this_context();
    if (context) context->softirq_runner = 0;
    return 0;
}

// The wake-ups that follow in the same handler, or until this kernel thread sleeps, are the disk's.
// Null where nothing would end that.
static __always_inline struct purpose* purpose_of_completion(struct context* context) {
    struct purpose* purpose = present_purpose(context);
    if (purpose == &context->hard) return context->handler_began ? purpose : 0;
    if (purpose == &context->soft) return purpose;
    struct task_struct* current = bpf_get_current_task_btf();
    if (has_user_code(current)) return 0;
    context->completer = current->pid;
    return purpose;
}

SEC("tp_btf/block_rq_complete")
int BPF_PROG(on_request_done, struct request* request) {
    note_service(request);
    struct context* context = this_context();
    struct purpose* purpose = context ? purpose_of_completion(context) : 0;
    struct gendisk* disk = purpose ? request->q->disk : 0;
    if (!disk) return 0;
    const __u64 began = request->start_time_ns;
    const __u64 microseconds = began ? (bpf_ktime_get_ns() - began) / 1000 + 1 : 0;
    *purpose = (struct purpose){PROBE_BY_DISK, quick_number_of(disk), microseconds};
    return 0;
}

SEC("tp_btf/block_bio_complete")
int BPF_PROG(on_bio_done, struct request_queue* queue) {
    struct context* context = this_context();
    struct purpose* purpose = context ? purpose_of_completion(context) : 0;
    struct gendisk* disk = queue->disk;
    if (!purpose || !disk) return 0;
    // A bio of the device on top ends along with the request that kept it waiting.
    const bool follows_request = purpose->source == PROBE_BY_DISK && purpose != &context->task;
    if (!follows_request || purpose->microseconds < MILLISECOND / 1000)
        *purpose = (struct purpose){PROBE_BY_DISK, quick_number_of(disk)};
    return 0;
}

static __always_inline int note_page(__u8 type, __u64 address) {
    struct probe_event event = {.standing.object = hash(address, 0)};
    begin_event(&event, type, bpf_get_current_task_btf());
    add_event(&event);
    return 0;
}

SEC("raw_tp/kvm_try_async_get_page")
int BPF_PROG(on_page_asked, __u64 address) {
    note_blocked_vcpu(bpf_get_current_task_btf()->tgid, AWAITS_PAGE, bpf_ktime_get_ns());
    if (has_swapped) tell_cgroup(bpf_get_current_task_btf(), PROBE_SWAPPED);
    return note_page(PROBE_PAGE_ASKED, address);
}

SEC("raw_tp/kvm_async_pf_ready")
int on_page_ready(void* hook) {
    note_unblocked_vcpu(bpf_get_current_task_btf()->tgid, AWAITS_PAGE);
    return 0;
}

SEC("raw_tp/kvm_async_pf_completed")
int BPF_PROG(on_page_fetched, __u64 host_address, __u64 address) {
    return note_page(PROBE_PAGE_FETCHED, address);
}

// Into room for `pages` pages. Returns how many bytes.
static __always_inline __u64 copy_command_line(struct task_struct* task, __u8* to, int pages) {
    const __u64 start = task->mm->arg_start;
    const __u64 whole = task->mm->arg_end - start;
    const __u64 size = read_user_pages(task, start, to, pages);
    return size < whole ? size : whole;
}

// KVM sets a vCPU's clock as it makes it, and the VM may be gone before the recorder hears of it.
SEC("raw_tp/kvm_write_tsc_offset")
int on_new_vcpu(void* hook) {
    static const struct probe_command_line empty;
    struct task_struct* current = bpf_get_current_task_btf();
    const __u32 pid = current->tgid;
    const __u64 key = (__u64)pid << 32 | pid, now = bpf_ktime_get_ns();
    if (!is_news(key, now)) return 0;
    note_taken(key, now);
    bpf_map_update_elem(&command_lines, &pid, &empty, BPF_ANY);
    struct probe_command_line* line = bpf_map_lookup_elem(&command_lines, &pid);
    if (line) line->size = copy_command_line(current, line->words, sizeof(line->words) / PAGE_SIZE);
    return 0;
}

// The recorder runs the rest when it wants to.

SEC("iter/task")
int read_command_line(struct bpf_iter__task* step) {
    struct task_struct* task = step->task;
    if (!task || task->pid != task->tgid) return 0;
    __u64 size = copy_command_line(task, command_line, sizeof(command_line) / PAGE_SIZE);
    barrier_var(size);
    if (size <= sizeof(command_line)) bpf_seq_write(step->meta->seq, command_line, size);
    return 0;
}

static __always_inline __u32 own_tid_of(struct task_struct* task) {
    const struct pid* pid = BPF_CORE_READ(task, thread_pid);
    const char* numbers = (const char*)pid + bpf_core_field_offset(pid->numbers);
    const __u64 innermost = (__u64)BPF_CORE_READ(pid, level) * bpf_core_type_size(struct upid);
    return BPF_CORE_READ((const struct upid*)(numbers + innermost), nr);
}

SEC("iter/task")
int snapshot_thread(struct bpf_iter__task* step) {
    struct task_struct* task = step->task;
    if (!task || (snapshot_only_of && task->pid != snapshot_only_of)) return 0;
    struct probe_event event = {.state = PROBE_RUNNING};
    begin_event(&event, PROBE_SNAPSHOT, task);
    const unsigned int state = task->__state;
    if (!task->on_cpu && state && state != TASK_WAKING) {
        describe_sleep(task, state, &event);
        if (snapshot_has_stacks)
            capture(step, task, PROBE_SLEEP, KERNEL_STACK | USER_STACK | MUTEX | UNLIMITED);
    } else if (!task->on_cpu) {
        describe_wait_for_cpu(task, &event);
    }
    if (snapshot_only_of || event.state == PROBE_READY) tell_cgroup(task, PROBE_IN_GROUP);
    if (event.switches == (__u16)switches_of(task)) add_event(&event);
    if (!snapshot_has_stacks) return 0;
    const struct probe_thread thread = {event.tid, own_tid_of(task)};
    bpf_seq_write(step->meta->seq, &thread, sizeof(thread));
    return 0;
}

// For a CPU that has stopped its tick.
SEC("raw_tp")
int sample_now(void* hook) {
    struct context* context = this_context();
    if (context) sample(hook, context, bpf_ktime_get_ns());
    return 0;
}

SEC("syscall")
int name_address(struct probe_symbol* symbol) {
    static const char format[] = "%ps";
    __u64 address = symbol->address;
    char* name = symbol->asker == PROBE_POLLER ? symbol_names[0] : symbol_names[1];
    bpf_snprintf(name, sizeof(symbol_names[0]), format, &address, sizeof(address));
    return 0;
}
