# SPDX-License-Identifier: GPL-2.0
"""Each stall of host/io_test.c gets its root cause, live and in each kernel's replay."""
import json
import os
import re

import pytest
from catalogue import IO_CAPTURES, Catalogue, replayed, stalls_in
from programs import RESULTS, TOP, Perf, ask, kvmpt, run

LIVE = os.environ.get("IO_CATALOGUES", "").split()
SAN = "waiting for disk san"
HOG = r"waiting for a CPU behind hog .* real-time priority 7"
IMAGE = r"virtio-blk image on /\S+/images/web1.img"
FROZEN = (
    r"waiting for the frozen file system /\S+/images, which fsfreeze \(pid \d+\) froze for \w+, "
    f"for a write of {IMAGE}"
)
# The root cause's kind, and a pattern for all its words.
CAUSES = {
    "native_aio": ("disk", f"{SAN}, for a read of virtio-blk native on /dev/mapper/san"),
    "thread_pool": ("disk", f"{SAN}, for a read of virtio-blk pool on /dev/mapper/san"),
    "io_uring": ("disk", f"{SAN}, for a read of virtio-blk uring on /dev/mapper/san"),
    "scsi": ("disk", f"{SAN}, for a read of scsi-hd lun on /dev/mapper/san"),
    "ide": ("disk", f"{SAN}, for a read of ide-hd old on /dev/mapper/san"),
    "aio_of_other_vmm": ("disk", f"{SAN}, for a read of /dev/mapper/san"),
    "read_of_other_vmm": ("disk", f"{SAN}, for a read of /dev/mapper/san"),
    "older_than_recorder": ("disk", f"{SAN}, which is suspended, for a request to .* native .*"),
    "suspended_disk": ("disk", f"{SAN}, which is suspended, for a read of virtio-blk pool on .*"),
    "hot_plugged": ("disk", f"{SAN}, for a read of virtio-blk plugged on /dev/mapper/san"),
    "overtaken": ("disk", f"{SAN}, for a read of virtio-blk native on /dev/mapper/san"),
    "stopped_server": (
        "stopped",
        r"waiting for its server qemu-nbd .*, which was stopped by SIGSTOP from io_test .*, "
        r"for a request to virtio-blk remote on nbd\+unix:.*/tmp/nbd.sock",
    ),
    "stopped_tcp_server": (
        "stopped",
        r"waiting for its server qemu-nbd .*, which was stopped by SIGSTOP from io_test .*, "
        r"for a request to virtio-blk tcp on nbd://127.0.0.1:10809",
    ),
    "qemu_throttle": (
        "io_throttle",
        "throttled by QEMU's I/O limit .*, for a request to virtio-blk quick on /dev/nullb0",
    ),
    "io_max": (
        "io_limit",
        r"throttled by the io.max of cgroup /machines \(rbps=1600 on nullb0\), "
        "for a read of virtio-blk quick on .*nullb0",
    ),
    "starved_iothread": ("neighbour", f"{HOG}, for a request to virtio-blk native on .*san"),
    "starved_vhost": ("neighbour", f"{HOG}, for a request to virtio-net nic on tap0"),
    "frozen_files": ("frozen_files", FROZEN),
    "write_during_stuck_backup": (
        "disk",
        f"waiting for disk vault, for a request to {IMAGE}",
    ),
    "hang": ("frozen_files", FROZEN),
}
# What is said where the evidence runs out. These blame nobody else.
NO_BLAME = {"unknown", "asleep", "server"}
# The guest's 300, and the three of the two throttles. The kernel skips a probe that was preempted
# on the same CPU.
QUICK_READS = range(290, 304)
STALL, PERIOD = 2.5e9, 0.2e9


@pytest.fixture(params=[*IO_CAPTURES, *LIVE])
def played(request, tmp_path_factory):
    if request.param in IO_CAPTURES:
        return replayed(request.param, tmp_path_factory.getbasetemp())
    return Catalogue(RESULTS / request.param)


def requests_in(catalogue, scene):
    return [one for one in catalogue.stalls(scene) if "request" in one]


@pytest.mark.parametrize("scene", CAUSES)
def test_stall_has_its_root_cause_device_and_backing(played, scene):
    kind, words = CAUSES[scene]
    (stall,) = requests_in(played, scene)
    cause = stall["root_cause"]
    assert re.fullmatch(words, cause["text"]) and cause["share"] > 0.5, cause
    assert cause["kind"] == kind and stall["finished"] == (scene != "hang")
    first_line = played.explain(scene).splitlines()[0]
    assert re.fullmatch(rf".* (disk|network) request: \d+% {words}", first_line)


@pytest.mark.parametrize("scene", ["native_aio", "thread_pool", "io_uring", "scsi", "overtaken"])
def test_stall_is_as_long_as_the_disks_delay(played, scene):
    begin, end = played.spans[scene]
    (stall,) = requests_in(played, scene)
    assert 0.99 * STALL <= stall["latency_ns"] <= end - begin + PERIOD


def test_idle_guest_and_backup_alone_yield_no_catch(played):
    begin, end = played.spans["stuck_backup"]
    assert [one for one in stalls_in(played.recording) if begin < one["begin_ns"] < end] == []
    assert played.stalls("idle_guest") == []


def test_no_other_request_is_caught(played):
    assert sum("request" in one for one in stalls_in(played.recording)) == len(CAUSES)


def test_whoever_ends_a_wait_for_a_disk_is_not_shown(played):
    for scene in ("suspended_disk", "write_during_stuck_backup"):
        assert not re.search("io_test|dmsetup|bpf_trampoline", played.explain(scene)), scene


def test_list_has_what_explain_has(played):
    incidents = ask("stalls", played.recording)["incidents"]
    listed = {one["id"]: one["cause"] for incident in incidents for one in incident["stalls"]}
    assert listed == {one["id"]: one["root_cause"]["text"] for one in stalls_in(played.recording)}


@pytest.mark.parametrize("kernel", IO_CAPTURES)
def test_journal_has_the_causes(kernel, tmp_path_factory):
    journal = (replayed(kernel, tmp_path_factory.getbasetemp()).directory / "journal").read_text()
    for scene in ("stopped_server", "qemu_throttle", "io_max", "frozen_files"):
        assert re.search(CAUSES[scene][1], journal), scene


def test_timeline_has_the_request(played, tmp_path):
    stall = played.stalls("starved_iothread")[0]
    kvmpt("export", "-i", played.recording, "--exit", stall["id"], "-o", tmp_path / "trace")
    names = {event["name"] for event in json.loads((tmp_path / "trace").read_text())["traceEvents"]}
    assert "the guest's request waited for a thread" in names


@pytest.mark.parametrize("fault", ["delay", "drop", "drift"])
@pytest.mark.parametrize("kernel", IO_CAPTURES)
def test_faults_blame_no_innocent(kernel, fault, tmp_path_factory):
    catalogue = replayed(kernel, tmp_path_factory.getbasetemp(), fault, 1)
    for scene, (kind, _) in CAUSES.items():
        stalls = requests_in(catalogue, scene)
        assert {one["root_cause"]["kind"] for one in stalls} <= {kind, *NO_BLAME}, scene
        # Only a request to the host is kept for a recorder that is late.
        assert stalls or (fault == "delay" and "request to" in CAUSES[scene][1]), scene


@pytest.mark.parametrize("live", LIVE)
def test_saturating_guest_yields_no_catch_and_is_counted(live):
    catalogue = Catalogue(RESULTS / live)
    assert catalogue.stalls("busy_guest") == []
    disks = {one["device"]: one for one in ask("report", catalogue.recording)["disks"]}
    assert disks["virtio-blk quick"]["count"] in QUICK_READS
    assert disks["scsi-hd lun"]["count"] == 1
    assert disks[""]["backing"] == "/dev/mapper/san"
    assert disks["scsi-hd lun"]["max_ns"] >= 0.99 * STALL
    assert "virtio-blk quick on /dev/nullb0" in kvmpt("report", "-i", catalogue.recording).stdout


@pytest.mark.parametrize("live", LIVE)
def test_hang_is_in_the_metrics_and_in_top(live):
    metrics = (RESULTS / live / "metrics-in-hang").read_text()
    promtool = TOP / "build/deps/prometheus/usr/bin/promtool"
    run(promtool, "check", "metrics", input=metrics)
    assert 'kvmpt_unfinished_stall_seconds{vm="web1",cause="frozen_files"}' in metrics
    assert re.search(r'oldest_request_seconds{vm="web1",.*"virtio-blk image".*} [1-9]', metrics)
    count = re.search(r'disk_latency_seconds_count{.*"virtio-blk quick".*} (\d+)', metrics)[1]
    assert int(count) in QUICK_READS
    updates = map(json.loads, (RESULTS / live / "top").read_text().splitlines())
    assert any(disk["oldest_ns"] for update in updates for disk in update["disks"])


@pytest.mark.parametrize("live", LIVE)
def test_vm_whose_queues_are_not_found_is_told_of(live):
    checks = json.loads((RESULTS / live / "doctor").read_text())["checks"]
    (check,) = [one for one in checks if one["name"] == "slow I/O"]
    assert check["grade"] == "limited" and "odd-vmm" in json.dumps(check)
    recording = RESULTS / live / "perf.data"
    label = re.search(r"odd-vmm:\d+", json.dumps(check))[0]
    for command in ("stalls", "explain"):
        said = kvmpt(command, "-i", recording, "--vm", label).stderr
        assert f"slow I/O of {label} may be missing" in said
    assert f"slow I/O of {label} may be missing" in str(ask("report", recording)["caveats"])
    assert ask("stalls", recording, "--vm", "web1")["unseen_io"] == []


@pytest.mark.parametrize("live", LIVE)
def test_guests_data_is_in_no_byte_and_stock_perf_reads_it(live, tmp_path):
    directory = RESULTS / live
    assert b"tenant-42-secret" in (directory / "written").read_bytes()
    for path in directory.glob("perf.data*/**/*"):
        assert not path.is_file() or b"tenant-42" not in path.read_bytes(), path
    kvmpt("verify", "-i", directory / "perf.data")
    for version in ("6.1", "newest"):
        # Without the module, two vCPUs on one CPU can make the kernel skip a probe of exits.
        Perf(version, tmp_path).script(directory / "perf.data", may_warn="without_module" in live)
