# SPDX-License-Identifier: GPL-2.0
"""The stalls of host/catalogue_test.c, as a live scene or a replay of one recorded them."""
import functools
import lzma

from programs import TOOLS, TOP, ask, kvmpt, run

CAPTURES = {path.stem: path for path in sorted(TOP.glob("selftests/replay/captures/*.xz"))}
IO_CAPTURES = {
    f"io-{path.stem}": path for path in sorted(TOP.glob("selftests/replay/captures/io/*.xz"))
}
CAUSE_CAPTURES = {
    f"causes-{path.stem}": path
    for path in sorted(TOP.glob("selftests/replay/captures/causes/*.xz"))
}
BIG_LOCK = "QEMU's big lock"
MAIN = r"the VMM's main thread \(tid \d+\)"
# The root cause's kind, and a pattern for what follows the share on the first line.
CAUSES = {
    "threaded_read_of_slow_disk": ("disk", f"waiting for disk slowdisk, .* {BIG_LOCK}"),
    "native_read_of_slow_disk": ("disk", f"waiting for disk nullb0, while blk_pread .* {BIG_LOCK}"),
    "long_computation": ("running", rf"running, in \w+ of {MAIN}, with {BIG_LOCK} held"),
    "write_to_full_pipe": (
        "timer",
        f"in a write to a full pipe, whose reader was asleep .* reader .*qmp_pmemsave .*{BIG_LOCK}",
    ),
    "lock_holder_is_preempted": ("neighbour", f"waiting for a CPU behind hog .* {BIG_LOCK}"),
    "retries_on_full_pipe": ("full_backend", "retrying a character device's write to a full pipe"),
    "polling_of_full_uart": ("storm", r"in a storm of [\d,]+ io exits$"),
    "polling_with_guest_state": ("storm", r"in a storm .* at port 0x3fd \(the serial port COM1\)"),
    "swap_in": (
        "disk",
        "waiting for disk slowswap, to swap in guest memory that catalogue_test had pushed out",
    ),
    "real_time_neighbour": ("neighbour", r"waiting for a CPU behind hog .* real-time priority 7$"),
    "long_interrupt": ("interrupt", "in a host interrupt, in slow_nic_interrupt"),
    "cpu_quota": ("cpu_quota", r"throttled .* cgroup /machines \(cpu.max 2000 1000000\)"),
    "memory_high": ("memory_limit", r"throttled .* cgroup /machines/web1 \(memory.high 1.* MiB\)"),
    "frozen_cgroup": ("frozen", "frozen with cgroup /machines$"),
    "stop_signal": ("stopped", "stopped by SIGSTOP from stopper "),
    "debugger": ("debugger", "stopped by its debugger tracer "),
    "stop_command": ("paused", "paused by the VM's manager, with a stop"),
    "stop_of_idle_guest": ("paused", "paused by the VM's manager, with a stop"),
    "snapshot": ("snapshot", "paused by the VM's manager, for a snapshot"),
    "last_pass_of_migration": ("migration", "paused .* the last pass of a migration"),
    "auto_converge": ("auto_converge", "slowed by the VM's manager, with .* auto-converge"),
    "hang": ("asleep", f"still asleep, in .* of {MAIN}, with {BIG_LOCK} held"),
}


class Catalogue:
    def __init__(self, directory):
        self.directory, self.has_pt = directory, directory.name.endswith("with_pt")
        self.recording = directory / "perf.data"
        lines = map(str.split, (directory / "stalls").read_text().splitlines())
        self.spans = {name: (int(begin), int(end)) for name, begin, end in lines}

    def recording_of(self, name):
        return self.directory / "with-state" if "guest_state" in name else self.recording

    def stalls(self, name):
        """Those whose middle is in that part of the catalogue, the longest first."""
        begin, end = self.spans[name]
        found = [
            one
            for one in stalls_in(self.recording_of(name))
            if begin <= one["end_ns"] - one["latency_ns"] // 2 <= end
        ]
        # Starting a migration stalls a slow host too, on the lock or behind its new processes.
        if name == "auto_converge":
            found = [one for one in found if BIG_LOCK not in one["root_cause"]["text"]]
            return sorted(found, key=lambda one: -one["split_ns"]["blocked"])
        return found

    def explain(self, name, *options):
        chosen = "-i", self.recording_of(name), "--exit", self.stalls(name)[0]["id"]
        return kvmpt("explain", *chosen, *options).stdout

    def json(self, name):
        return ask("explain", self.recording_of(name), "--exit", self.stalls(name)[0]["id"])[
            "exits"
        ][0]


@functools.cache
def stalls_in(recording):
    return ask("report", recording, "--slowest", "200")["slowest"]


@functools.cache
def unpacked(kernel, directory):
    capture = (CAPTURES | IO_CAPTURES | CAUSE_CAPTURES)[kernel]
    (directory / kernel).write_bytes(lzma.decompress(capture.read_bytes()))
    return directory / kernel


def replay(kernel, base, *fault):
    """Returns the directory within `base` that it leaves, and what it prints."""
    directory = base / "-".join(map(str, ["replay", kernel, *fault]))
    done = run(TOOLS / "replay-capture", unpacked(kernel, base), directory, *fault)
    return directory, done.stdout


@functools.cache
def replayed(kernel, base, *fault):
    return Catalogue(replay(kernel, base, *fault)[0])
