# SPDX-License-Identifier: GPL-2.0
"""Each stall of host/causes_test.c gets its true culprit, live and in each kernel's replay."""
import os
import re

import pytest
from catalogue import CAUSE_CAPTURES, Catalogue, replayed, stalls_in
from programs import RESULTS, ask, kvmpt

LIVE = os.environ.get("CAUSE_CATALOGUES", "").split()
TID, PID = r"\(tid \d+\)", r"\(pid \d+\)"
TPM = f"waiting on Unix socket /tmp/tpm.sock, where swtpm {TID} was"
BACKUP = f"(backup {PID}|processes called backup)"
QUEUE = f"waiting for disk busyhdd, whose queue {BACKUP} filled"
ENCODERS = "waiting for a CPU behind 4 tasks called encoder"
MANAGER = "paused by the VM's manager"
# The root cause's kind, a pattern for how its words begin, and one for a part of its advice.
CAUSES = {
    "full_datastore": (
        "io_error",
        r"paused by its VMM for an I/O error on /\S+/db2.img: No space left on device \(ENOSPC\)",
        "Free space",
    ),
    "save_to_file": ("snapshot", f"{MANAGER}, to save its memory to /tmp/db2.save", "faster disk"),
    "stop_and_save": ("snapshot", f"{MANAGER}, to save its memory to /tmp/db2.snap", "faster disk"),
    "stop_and_send": ("paused", f"{MANAGER}, to save or send its memory", "without memory"),
    "post_copy": ("post_copy", f"{MANAGER}, since a post-copy migration", "on the destination"),
    "swapped_by_limit": (
        "disk",
        "waiting for disk slowswap, to swap in guest memory that the limit of cgroup /web1 "
        r"\(memory.high 1 MiB\) pushed out",
        "memory limit of cgroup /web1",
    ),
    "silent_unix_peer": ("peer", f"{TPM} asleep", "why swtpm"),
    "stopped_unix_peer": ("stopped", f"{TPM} stopped by SIGSTOP from causes_test", "SIGCONT"),
    "silent_pipe": ("peer", f"waiting on a pipe, where rngd {TID} was asleep", "why rngd"),
    "slow_local_tcp_peer": (
        "timer",
        f"waiting for TCP peer 127.0.0.1:8007, where keyserver {TID} was asleep .* look_up_key",
        "Shorten that sleep",
    ),
    "stopped_local_tcp_peer": (
        "stopped",
        f"waiting for TCP peer 127.0.0.2:8007, where keyserver {TID} was stopped by SIGSTOP",
        "SIGCONT",
    ),
    "silent_host": (
        "network",
        "waiting for TCP peer 192.0.2.7:8007, which has acknowledged all",
        "server at 192.0.2.7:8007",
    ),
    "lost_packets": (
        "network",
        "waiting for TCP peer 192.0.2.7:8007, which has not acknowledged",
        "network to 192.0.2.7:8007",
    ),
    "stopped_fuse_daemon": (
        "stopped",
        f"waiting for the FUSE file system /tmp/cloud, where cloudfs {TID} was stopped by SIGSTOP",
        "SIGCONT",
    ),
    "slow_pager": (
        "timer",
        f"waiting for a page from userfaultfd, where pager {TID} was asleep .* fetch_page",
        "Shorten that sleep",
    ),
    "mmap_lock": (
        "disk",
        f"waiting for disk slowhdd, while monitor {TID} held mmap_lock",
        "slowhdd",
    ),
    "kernel_mutex": (
        "disk",
        f"waiting for disk busyhdd, while io-thread {TID} held a mutex of the kernel's",
        "busyhdd",
    ),
    "workqueue": (
        "timer",
        f"waiting for a workqueue's slow_firmware_reset, queued by fwupdate {PID}, where kworker",
        "Shorten that sleep",
    ),
    "really_slow_disk": ("disk", "waiting for disk slowhdd, (in block_read|for a read)", "slowhdd"),
    "io_max": (
        "io_limit",
        r"throttled by the io.max of cgroup /web1 \(rbps=2000 on fastssd\)",
        "io.max",
    ),
    "writeback_under_io_max": (
        "io_limit",
        r"throttled by the io.max of cgroup /web1 \(wbps=3000 on fastssd\)",
        "io.max",
    ),
    "writeback_under_anothers_io_max": (
        "io_limit",
        r"throttled by the io.max of cgroup /import \(wbps=3000 on fastssd\)",
        "io.max",
    ),
    "frozen_files": (
        "frozen_files",
        rf"waiting for the frozen file system /\S+/ssd, which fsfreeze {PID} froze for nightly",
        "freeze by fsfreeze",
    ),
    "journal_commit": (
        "disk_queue",
        rf"waiting for a commit of the journal of /\S+/hdd, where jbd2/busyhdd-8 {TID} was {QUEUE}",
        f"{BACKUP} an io.max on busyhdd",
    ),
    "writeback": (
        "disk_queue",
        rf"waiting for the writeback of /\S+/hdd, where kworker\S+ {TID} was {QUEUE}",
        f"{BACKUP} an io.max on busyhdd",
    ),
    "dirty_limit": (
        "dirty_limit",
        f"throttled at the dirty page limit for disk busyhdd, after the writes of {BACKUP}",
        f"Make {BACKUP} write less",
    ),
    "queue_filled_by_others": (
        "disk_queue",
        "waiting for disk busyhdd, whose queue processes called scrubber filled",
        "scrubber an io.max on busyhdd",
    ),
    "slow_member_of_dm": ("disk", "waiting for disk slowhdd under vg-web1", "disk slowhdd"),
    "slow_member_of_md": ("disk", "waiting for disk slowhdd under md0", "disk slowhdd"),
    "slow_disk_behind_loop": ("disk", "waiting for disk slowhdd under loop0", "disk slowhdd"),
    "copy_for_snapshot": (
        "snapshot_copy",
        "waiting for snapshot web1-snap to copy data to disk slowhdd",
        "Remove snapshot web1-snap",
    ),
    "full_thin_pool": (
        "full_thin_pool",
        "waiting for thin pool vmpool under web1-thin, which is full",
        "Extend thin pool vmpool",
    ),
    "multipath_nvme": ("disk", "waiting for disk nvme0n1, ", "disk nvme0n1"),
    "first_touches": ("memory_faults", "giving the guest its memory at first touch", "Preallocate"),
    "shared_caller": ("running", "in many short runs and sleeps, in redraw_screen$", "quicker"),
    "low_cpu_weight": (
        "neighbour",
        f"{ENCODERS}, as cgroup /web1 has a cpu.weight of 1 against 400",
        "Raise the cpu.weight of cgroup /web1",
    ),
    "high_nice": ("neighbour", f"{ENCODERS}, as it runs at nice 19", "nice value"),
    "receive_softirq": ("softirq", "in the host's NET_RX softirq, in u32_classify", "RPS"),
    "hang_on_mmap_lock": (
        "disk",
        f"waiting for disk stuck, which is suspended, while monitor {TID} held mmap_lock",
        "what suspends stuck",
    ),
}
# In these, a request of the guest waits too.
WITH_REQUEST = """
    stopped_fuse_daemon really_slow_disk io_max writeback_under_io_max
    writeback_under_anothers_io_max frozen_files journal_commit queue_filled_by_others
    slow_member_of_dm slow_member_of_md slow_disk_behind_loop copy_for_snapshot full_thin_pool
    multipath_nvme
""".split()


@pytest.fixture(params=[*CAUSE_CAPTURES, *LIVE])
def played(request, tmp_path_factory):
    if request.param in CAUSE_CAPTURES:
        return replayed(request.param, tmp_path_factory.getbasetemp())
    return Catalogue(RESULTS / request.param)


def longest(catalogue, scene, is_request=False):
    return next(one for one in catalogue.stalls(scene) if ("request" in one) == is_request)


def is_in(catalogue, scene):
    """A capture has each exit's own records, and 6.1 makes none of these until they are over."""
    return scene != "receive_softirq" or "6.1" not in catalogue.directory.name.split("-")


def check(catalogue, scene, is_request):
    if not is_in(catalogue, scene):
        pytest.skip("only a recorder that counts exits sees it on 6.1, so only the live run does")
    kind, words, advice = CAUSES[scene]
    stall = longest(catalogue, scene, is_request)
    text = kvmpt("explain", "-i", catalogue.recording, "--exit", stall["id"]).stdout
    story = text.split("TOTAL")[0]
    share, cause = re.match(r".*? (?:exits?|request): (\d+)% (.*)", text).groups()
    assert re.match(words, cause) and int(share) >= 50, story
    assert stall["root_cause"]["kind"] == kind
    assert re.search(f"To change: .*{advice}", story), story
    assert not re.search("bystander|otherssd", story), story


@pytest.mark.parametrize("scene", CAUSES)
def test_first_line_has_the_culprit_and_the_advice_names_it(played, scene):
    check(played, scene, False)


@pytest.mark.parametrize("scene", WITH_REQUEST)
def test_slow_request_gets_the_same_answer(played, scene):
    check(played, scene, True)


def test_holder_of_a_kernel_lock_is_known_while_the_stall_lasts(played):
    assert not longest(played, "hang_on_mmap_lock")["finished"]


@pytest.mark.parametrize("kernel", CAUSE_CAPTURES)
def test_list_has_what_explain_has(kernel, tmp_path_factory):
    played = replayed(kernel, tmp_path_factory.getbasetemp())
    incidents = ask("stalls", played.recording)["incidents"]
    listed = {one["id"]: one["cause"] for incident in incidents for one in incident["stalls"]}
    assert listed == {one["id"]: one["root_cause"]["text"] for one in stalls_in(played.recording)}


@pytest.mark.parametrize("fault", ["delay", "drop", "drift"])
@pytest.mark.parametrize("kernel", CAUSE_CAPTURES)
def test_faults_blame_no_innocent(kernel, fault, tmp_path_factory):
    catalogue = replayed(kernel, tmp_path_factory.getbasetemp(), fault, 1)
    for scene in CAUSES:
        for stall in catalogue.stalls(scene):
            cause = stall["root_cause"]
            assert not re.search("bystander|otherssd|disk fastssd", cause["text"]), (scene, cause)
            if cause["kind"] == "timer":
                assert CAUSES[scene][0] in ("timer", "running"), (scene, cause)
        if fault == "drift" and is_in(catalogue, scene):
            assert longest(catalogue, scene)["root_cause"]["kind"] == CAUSES[scene][0], scene


@pytest.mark.parametrize("live", LIVE)
def test_no_address_of_a_lock_is_in_an_excerpt(live):
    data = (RESULTS / live / "perf.data/data").read_bytes()
    excerpts = re.findall(rb'"timeline":{[^\0]*', data)
    numbers = {int(number) for one in excerpts for number in re.findall(rb"\d{20}", one)}
    assert excerpts and numbers <= {2**64 - 1}
    kvmpt("verify", "-i", RESULTS / live / "perf.data")
