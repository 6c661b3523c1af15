# SPDX-License-Identifier: GPL-2.0
"""Recordings of earlier releases give what they gave then."""
import json
import lzma

import pytest
from programs import GOLDEN, ask, kvmpt, run, walk

NAMES = ["trace", "flight", "flight-no-pt", "guest-state", "compressed", "stream"]
ARGUMENTS = {"report": ["--slowest", "5"], "explain": ["--slowest", "2"], "verify": []}


def only_keys_of(old, new):
    """Keys may be added, so they are left out of the comparison."""
    if isinstance(old, dict):
        return {key: only_keys_of(old[key], new[key]) for key in old}
    if isinstance(old, list) and len(old) == len(new):
        return [only_keys_of(*pair) for pair in zip(old, new)]
    return new


def forgive_later_libipt(old_calls, new_calls):
    """libipt 2.0 made the expected times. 2.1 moves a few by up to 1.4 us to a call beside them."""
    if run("dpkg-query", "-Wf", "${Version}", "libipt2").stdout.startswith("2.0."):
        return
    for before, now in zip(walk(old_calls), walk(new_calls)):
        for key in "self_ns", "total_ns":
            assert abs(now[key] - before[key]) <= 2000
            now[key] = before[key]


def compare_causes(golden, name, old, new):
    """0.1.0's explain could contradict its report, and gave a function the interrupts within it."""
    reported = json.loads((golden / f"expected/{name}.report").read_text())["slowest"]
    for before, now, in_report in zip(old["exits"], new["exits"], reported):
        was, cause = before.pop("cause"), now["cause"]
        assert cause["phase"] == in_report["cause"]["kind"]
        if was["kind"] == cause["phase"]:
            assert 0 < cause["time_ns"] <= was.pop("time_ns")
            assert only_keys_of(was, cause) == was


@pytest.mark.parametrize("command", ARGUMENTS)
@pytest.mark.parametrize("name", NAMES)
def test_json_is_as_it_was(golden, name, command):
    old = json.loads((golden / f"expected/{name}.{command}").read_text())
    status = int(old.get("verdict", "clean") != "clean")
    new = ask(command, golden / name, *ARGUMENTS[command], status=status)
    if command == "explain":
        compare_causes(golden, name, old, new)
        for before, now in zip(old["exits"], new["exits"]):
            forgive_later_libipt(before.get("calls", []), now.get("calls", []))
    assert only_keys_of(old, new) == old


@pytest.mark.parametrize("name", ["trace", "flight", "stream"])
def test_calls_are_as_they_were(golden, name):
    new = kvmpt("explain", "--folded", "--reason", "cpuid", "-i", golden / name).stdout
    old = (golden / f"expected/{name}.folded").read_text()
    assert sorted(new.splitlines()) == sorted(old.splitlines()) != []


def test_bare_file_opens_whole(tmp_path):
    packed = (GOLDEN / "format-1.data.xz").read_bytes()
    (tmp_path / "perf.data").write_bytes(lzma.decompress(packed))
    report = ask("report", tmp_path / "perf.data")
    assert (report["exits"], report["paired"], len(report["rows"])) == (146, 134, 24)
    assert report["slowest"][0]["id"] == "176@8.321598934"
    assert report["slowest"][0]["latency_ns"] == 4988192
