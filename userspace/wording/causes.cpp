// SPDX-License-Identifier: GPL-2.0
#include "wording/story.h"

namespace kvmpt {
namespace {

constexpr const char* catch_it_again =
    "Nothing can be blamed. Catch it again, with the recorder under chrt -R -f 1.";
constexpr const char* speed_it_up = "Make that code quicker, or move it out of the vCPU's way.";
constexpr const char* see_its_stack = "Find what that sleep waits for; its stack is below.";

using Root = Cause::Kind;
constexpr auto cause_words = std::to_array<CauseWords>({
    {Root::unknown, "unknown", "unknown: the scheduler's history lacks what {did}", catch_it_again},
    {Root::split_only, "", "{own}", ""},
    {Root::own_code, "running", "{own}", speed_it_up},
    {Root::own_code_unseen, "unknown",
     "unknown: its thread had a CPU, but no stack or trace shows what for", catch_it_again},
    {Root::running, "running", "running{where}", speed_it_up},
    {Root::handler, "interrupt", "in a host interrupt, in {name}",
     "Move that interrupt to another CPU, or look into its driver."},
    {Root::neighbour, "neighbour", "waiting for a CPU behind {neighbours}",
     "Pin the two to different CPUs, or lower the other's priority."},
    {Root::idle_cpu, "idle_cpu", "waiting for a CPU that stayed idle",
     "Look at the CPU's deep idle states, and at core scheduling."},
    {Root::real_time_throttling, "real_time_throttling",
     "held back by the kernel's real-time throttling",
     "Give it a CPU that no ordinary task needs, and see sched_rt_runtime_us."},
    {Root::wake_ups, "wake_ups", "waking up {times}{where}",
     "Make it sleep less often, or keep its CPU out of deep idle states."},
    {Root::cpu_quota, "cpu_quota", "throttled by the CPU quota of {limit}",
     "Raise that cgroup's cpu.max, or shorten its period."},
    {Root::memory_limit, "memory_limit", "throttled by the memory limit of {limit}",
     "Raise that cgroup's limit, or give the VM less memory."},
    {Root::freeze, "frozen", "frozen with {limit}",
     "Find what writes that cgroup's cgroup.freeze, such as docker pause."},
    {Root::stop_signal, "stopped", "stopped by {signal}",
     "Keep the sender from stopping the process; SIGCONT lets it go on."},
    {Root::debugger, "debugger", "stopped by its debugger {other}",
     "Detach the debugger, or let the process go on."},
    {Root::pause, "paused", "paused by its VMM",
     "Look for a stop, a reset or an I/O error in the VMM's log."},
    {Root::pause_for_stop, "paused", "paused by the VM's manager, with a stop",
     "Find in the manager's log who asked for the stop."},
    {Root::pause_for_snapshot, "snapshot", "paused by the VM's manager, for a snapshot",
     "Take snapshots without memory, or to a faster disk."},
    {Root::pause_for_migration, "migration",
     "paused by the VM's manager, for the last pass of a migration",
     "Lower the migration's downtime-limit, or give it more bandwidth."},
    {Root::pause_for_dump, "dump", "paused by the VM's manager, for a dump of its memory",
     "Dump to a faster disk, or at a time that suits the guest."},
    {Root::auto_converge, "auto_converge",
     "slowed by the VM's manager, with a migration's auto-converge",
     "Lower max-cpu-throttle, or give the migration more bandwidth or post-copy."},
    {Root::storm, "storm", "{storm}",
     "Find the device that the guest polls, and why it is not ready, such as a full log pipe."},
    {Root::full_backend, "full_backend",
     "retrying a character device's write to a full pipe or socket{where}",
     "Read that pipe or socket faster, or send the device's output to a file."},
    {Root::timer, "timer", "asleep on a timer{where}",
     "Shorten that sleep, or do it where the vCPU does not wait for it."},
    {Root::disk, "disk", "waiting for disk {name}{where_if_own_io}",
     "Find why that disk is slow, or move the data to a faster one."},
    {Root::irq, "device", "waiting for the device of IRQ {name}{where}",
     "Find why that device is slow to answer."},
    {Root::network, "network", "waiting for the network{where}",
     "Find why the peer, or the network, is slow to answer."},
    {Root::unnamed_interrupt, "asleep", "waiting for an interrupt{where}", see_its_stack},
    {Root::signal, "asleep", "asleep until a signal came{where}", see_its_stack},
    {Root::pending_page, "asleep", "waiting for a page that has not come yet", see_its_stack,
     "waiting for a page"},
    {Root::pending_lock, "asleep", "still on a lock whose holder is unknown{where}", see_its_stack,
     "on a lock whose holder is unknown{where}"},
    {Root::pending_io, "asleep", "still waiting for a disk{where}", see_its_stack,
     "waiting for a disk{where}"},
    {Root::asleep, "asleep", "still asleep{where}", see_its_stack, "asleep{where}"},
    {Root::deadlock, "deadlock", "in a deadlock of {thread} and {other}",
     "Restart the VM, and report the stacks below to the VMM's makers."},
    {Root::io_limit, "io_limit", "throttled by the io.max of cgroup {name}",
     "Raise that cgroup's io.max, or find why the guest does so much I/O."},
    {Root::io_throttle, "io_throttle", "throttled by QEMU's I/O limit for that disk",
     "Raise the disk's limit, as with virsh blkdeviotune."},
    {Root::frozen_files, "frozen_files", "waiting for a frozen file system of the host",
     "Find what runs fsfreeze or takes snapshots there; fsfreeze -u thaws it."},
    {Root::server, "server", "waiting for the server of {name}",
     "Find why that server, or the network to it, is slow to answer."},
    {Root::held_in_vmm, "held_in_vmm", "held inside QEMU",
     "Look for a block job, a drain or a full backend at that time in the manager's log."},
});

}  // namespace

const CauseWords& words_for(Cause::Kind kind) {
    return *std::ranges::find(cause_words, kind, &CauseWords::kind);
}

}  // namespace kvmpt
