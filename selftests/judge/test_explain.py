# SPDX-License-Identifier: GPL-2.0
"""The commands that read: report, explain and export."""
import json
import re
import subprocess

import pytest

from programs import KVMPT, TOOLS, TOP, ask, is_debug, kvmpt, run, walk

# A slow machine may get no look into so short a wait. The replay in test_causes.py has one.
SLEEP_OF_PAGER = (
    "(userfaultfd, where pager .* timer, in serve_faults|timer, in serve_faults of pager)"
)


@pytest.mark.parametrize(
    "kind, words, root",
    [
        ("vmm", "disk_write_sector", "in the VMM, in disk_write_sector"),
        ("page_fault", "host page fault", f"{SLEEP_OF_PAGER}.* host page fault"),
        ("waiting", "behind hog", "behind hog"),
        ("interrupt", "slow_nic_interrupt", "host interrupt, in slow_nic_interrupt"),
        ("lock", "serial_lock_device", "timer, in hold_lock of iothread .* with a lock held"),
    ],
)
def test_planted_cause_is_named(last_lane, kind, words, root):
    recording = last_lane / "five_causes/perf.data"
    report = ask("report", recording)
    # On the debug kernel, saving a catch takes so long that the rings overflow.
    lost = report["losses"]["exits"] if is_debug(last_lane) else 0
    assert report["exits"] + lost > 100_000
    named = [
        one
        for one in ask("explain", recording, "--slowest", "20")["exits"]
        if words in one["cause"]["text"]
    ]
    assert [one["cause"]["kind"] for one in named] == [kind]
    text = kvmpt("explain", "-i", recording, "--exit", named[0]["id"]).stdout
    # The debug kernel has no BTF, and so no chains.
    assert re.search(words if is_debug(last_lane) else root, text.splitlines()[0])


def compare_calls(recording, perf, *options):
    fields = ["-F", "hw:cpu,time,ip,addr", "-F", "trace:", *options]
    command = [*perf.command(recording), "script", "-i", recording, "--itrace=cr", "--ns", *fields]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=perf.env) as script:
        done = run(TOOLS / "compare_calls", recording, stdin=script.stdout)
    assert script.returncode == 0
    result = json.loads(done.stdout)
    assert result["exits"] == ask("report", recording)["paired"]
    assert (result["wrong"], result["gaps"]) == (0, 0), done.stderr
    return result


def test_calls_equal_perfs_for_a_linux_boot(last_lane, last_perf):
    if is_debug(last_lane):
        pytest.skip("perf takes too long to print the calls of the debug kernel's checks")
    compared = compare_calls(last_lane / "linux_guest/perf.data", last_perf, "-F", "sw:")
    assert compared["exits"] > 5000


def test_calls_before_a_late_record_are_kept(last_lane, last_perf):
    if is_debug(last_lane):
        pytest.skip("the debug kernel has no function tracer, which makes the record late")
    result = compare_calls(last_lane / "exit_is_recorded_late/perf.data", last_perf, "-F", "sw:")
    assert result["longest_lead"] > 1000


@pytest.mark.parametrize("name", ["two_vms", "linux_guest", "five_causes"])
def test_parts_add_up(lane, name):
    for one in ask("explain", lane / name / "perf.data", "--slowest", "100")["exits"]:
        assert sum(one["split_ns"].values()) == one["end_ns"] - one["begin_ns"]
        if one["storm"]:
            continue
        assert sum(call["self_ns"] for call in walk(one["calls"])) == pytest.approx(
            one["latency_ns"], rel=0.01
        )
        names = " ".join(call["name"] for call in walk(one["calls"]))
        assert not re.search("__x86_indirect|_return_thunk|_safe_ret", names)


def test_halt_is_split_into_polling_and_sleep(last_lane):
    (halts,) = ask("report", last_lane / "linux_guest/perf.data", "--reason", "HLT")["rows"]
    assert halts["split_ns"]["halt_sleep"] > 0 and halts["split_ns"]["halt_poll"] > 0


def test_filters(lane):
    recording = lane / "two_vms/perf.data"
    assert (
        ask("report", recording, "--vm", "one", "--vcpu", "1", "--reason", "cpuid")["exits"] == 25
    )
    whole = ask("report", recording)
    middle = f"{whole['duration_ns'] // 2}ns"
    halves = [
        ask("report", recording, "--time", span)["exits"] for span in (f",{middle}", f"{middle},")
    ]
    assert 0 <= sum(halves) - whole["exits"] <= 4
    assert "It has: " in kvmpt("report", "-i", recording, "--vm", "three", status=2).stderr


def test_slow_exits_are_compared_with_typical_ones(last_lane):
    comparison = ask("explain", last_lane / "five_causes/perf.data", "--reason", "io")
    assert comparison["typical"]["exits"] > 0
    assert "disk_write_sector" in [function["name"] for function in comparison["functions"][:5]]


def test_folded_stacks(lane):
    text = kvmpt("explain", "-i", lane / "two_vms/perf.data", "--folded").stdout
    assert all(re.fullmatch(r".+ \d+", line) for line in text.splitlines())
    assert re.search(r"^cpuid;.*;kvm_emulate_cpuid;kvm_cpuid\b", text, re.M) and "[gap" not in text


def gaps_of(recording):
    exits = ask("explain", recording, "--slowest", "2000")["exits"]
    return [{call["name"] for call in walk(one["calls"]) if call["kind"] == "gap"} for one in exits]


@pytest.mark.parametrize(
    "name, gap",
    [("overflow", "overflowed"), ("full_buffer_on_each_cpu", "lost"), ("trace_is_overrun", "lost")],
)
def test_gap_is_marked_in_its_exit_alone(lane, name, gap):
    recording = lane / name / "perf.data"
    gaps = gaps_of(recording)
    assert [gap in name for name in set().union(*gaps)] == [True]
    # Each scene ends with 100 rounds in which nothing goes wrong.
    span = []
    # The first list may leave out the quickest exits.
    for _ in range(2):
        exits = ask("report", recording, "--slowest", "10000", *span)["slowest"]
        span = [f"--time={sorted(one['begin_ns'] for one in exits)[-80] / 1e9:.9f},"]
    last = kvmpt("explain", "--folded", "-i", recording, *span).stdout
    assert "io_interception" in last and "[gap" not in last


@pytest.mark.parametrize(
    "name",
    ["kernel_code_changes", "vmm_is_deleted_or_in_a_chroot", "kvm_amd_is_reloaded_between_vms"],
)
def test_code_that_changed_or_went_is_followed(lane, name):
    text = kvmpt("explain", "-i", lane / name / "perf.data", "--folded").stdout
    assert (
        "io_interception" in text
        and "run_rounds" in text
        and "[gap: the trace does not" not in text
    )
    assert "no image" not in text
    assert name != "kernel_code_changes" or "trace_event_raw_event_kvm_pio" in text


def test_stripped_and_missing_images(last_lane, tmp_path):
    run("cp", "-r", last_lane / "vmm_is_deleted_or_in_a_chroot/perf.data", tmp_path)
    (image,) = (tmp_path / "perf.data/images").glob("*/gone")

    def folded(*arguments):
        return kvmpt("explain", "--folded", *arguments, cwd=tmp_path).stdout

    run("objcopy", "--only-keep-debug", image, tmp_path / "vmm.debug")
    run("strip", image)
    assert "run_rounds" not in folded() and ";gone+0x" in folded()
    assert "run_rounds" in folded("--debug-file", "vmm.debug")
    image.unlink()
    assert "[gap: no image of gone]" in folded() and "io_interception" in folded()


def test_timeline_nests(lane):
    recording = lane / "two_vms/perf.data"
    events = json.loads(kvmpt("export", "-i", recording, "-o", "-").stdout)["traceEvents"]
    tracks = {}
    for event in events:
        if event["ph"] == "X":
            begin = round(event["ts"] * 1000)
            tracks.setdefault((event["pid"], event["tid"]), []).append(
                (begin, -begin - round(event["dur"] * 1000))
            )
    assert len(tracks) == 4
    for slices in tracks.values():
        open_until = []
        for begin, minus_end in sorted(slices):
            open_until = [end for end in open_until if end > begin]
            assert not open_until or -minus_end <= open_until[-1]
            open_until.append(-minus_end)
    assert {"guest", "cpuid", "kvm_arch_vcpu_ioctl_run"} <= {event["name"] for event in events}


def test_metrics(last_lane):
    text = (last_lane / "five_causes/kvmpt.prom").read_text()
    run(TOP / "build/deps/prometheus/usr/bin/promtool", "check", "metrics", input=text)
    counts = re.findall(r'^kvmpt_exits_total\{vm="web \\"1\\" </script>".* (\d+)$', text, re.M)
    assert sum(map(int, counts)) == ask("report", last_lane / "five_causes/perf.data")["exits"]
    assert int(re.search(r"^kvmpt_snapshots_total (\d+)", text, re.M)[1]) >= 5


@pytest.mark.parametrize(
    "command",
    ["report", "stalls", "explain", "explain --reason io", "verify", "--help"]
    + ["record --help", "explain --help"],
)
def test_views_fit_80_columns(last_lane, command):
    shown = run(
        "script",
        "-qec",
        f"stty cols 80; NO_COLOR=1 {KVMPT} {command} 2>/dev/null",
        "/dev/null",
        cwd=last_lane / "five_causes",
        stdin=subprocess.DEVNULL,
    ).stdout
    assert "\033" not in shown and 0 < max(map(len, shown.splitlines())) <= 80


def test_closed_pipe_is_quiet(lane):
    done = run(
        "sh", "-c", f"trap '' PIPE; {KVMPT} explain --folded | head -1", cwd=lane / "two_vms"
    )
    assert done.stderr == "" and done.stdout.count("\n") == 1
