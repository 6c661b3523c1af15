# SPDX-License-Identifier: GPL-2.0
"""Recordings of earlier releases give what they gave then."""
import json
import lzma
import os
import re
import shutil

import pytest
from programs import GOLDEN, ask, kvmpt, run, walk

NAMES = ["trace", "flight", "flight-no-pt", "guest-state", "compressed", "stream"]
ARGUMENTS = {"report": ["--slowest", "5"], "explain": ["--slowest", "2"], "verify": []}
CHAINS = ["chains", "chains-no-pt", "kicked", "storm", "unfinished", "rotated/perf.data"]
SEVEN = ["--slowest", "7"]
CHAIN_ARGUMENTS = {"report": SEVEN, "explain": SEVEN, "stalls": [], "verify": []}
IN_UTC = {**os.environ, "TZ": "UTC"}


def only_keys_of(old, new):
    """Keys may be added, so they are left out of the comparison."""
    if isinstance(old, dict):
        return {key: only_keys_of(old[key], new[key]) for key in old}
    if isinstance(old, list) and len(old) == len(new):
        return [only_keys_of(*pair) for pair in zip(old, new)]
    return new


def has_later_libipt():
    return not run("dpkg-query", "-Wf", "${Version}", "libipt2").stdout.startswith("2.0.")


def forgive_later_libipt(old_calls, new_calls):
    """libipt 2.0 made the expected times. 2.1 moves a few by up to 1.4 us to a call beside them."""
    if not has_later_libipt():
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


def reworded(text):
    """The one change of words since 0.2.0."""
    return text.replace("kicked it out of the guest", "signalled it out of the guest")


def then_and_now(directory, name, suffix, *command):
    old = (directory / "expected" / f"{name.split('/')[0]}.{suffix}").read_text()
    new = kvmpt(*command, "-i", directory / name, env=IN_UTC).stdout
    return reworded(old), reworded(new)


def traced_calls(stall):
    trees = stall, *stall["other_calls"]
    return [call for tree in trees if tree.get("calls_from") == "trace" for call in tree["calls"]]


@pytest.mark.parametrize("command", CHAIN_ARGUMENTS)
@pytest.mark.parametrize("name", CHAINS)
def test_json_of_chains_is_as_it_was(golden_chains, name, command):
    words = command, "--json", *CHAIN_ARGUMENTS[command]
    old, new = map(json.loads, then_and_now(golden_chains, name, command, *words))
    if command == "explain":
        for before, now in zip(old["exits"], new["exits"]):
            forgive_later_libipt(traced_calls(before), traced_calls(now))
    assert only_keys_of(old, new) == old


@pytest.mark.parametrize("name", CHAINS)
def test_text_of_chains_is_as_it_was(golden_chains, name):
    old, new = then_and_now(golden_chains, name, "text", "explain", *SEVEN)
    if name == "chains" and has_later_libipt():
        # A tree's columns of times, which the JSON has too.
        old, new = (re.sub(r"(?m)^( +[\d.]+[mun]?s){1,2} +", "", text) for text in (old, new))
    assert new == old


def test_released_index_is_used_and_may_go(golden_chains, tmp_path):
    shutil.copytree(golden_chains / "rotated", tmp_path / "set", symlinks=True)
    indexes = list(tmp_path.glob("set/*/catches"))
    assert len(indexes) == 2
    for index in indexes:
        index.write_text(index.read_text().replace('"web', '"WEB'))
    listed = kvmpt("stalls", "-i", tmp_path / "set/perf.data").stdout
    assert "WEB" in listed and "web" not in listed
    for index in indexes:
        index.unlink()
    whole = ask("stalls", golden_chains / "rotated/perf.data")
    assert ask("stalls", tmp_path / "set/perf.data") == whole


def test_preemptions_do_not_nest_without_timing_packets(tmp_path):
    run("tar", "-xf", GOLDEN / "no-mtc.tar.xz", "-C", tmp_path)
    (stall,) = ask("explain", tmp_path / "flight")["exits"]
    assert (stall["cause"]["kind"], stall["cause"]["function"]) == ("vmm", "flush_disk_cache")
    calls = list(walk(stall["calls"]))
    (flush,) = (call for call in calls if call["name"] == "flush_disk_cache")
    assert flush["total_ns"] > 0.99 * stall["latency_ns"]
    waits = [call for call in calls if call["kind"] == "waiting"]
    (scheduler,) = (call for call in walk([flush]) if call["name"] == "__schedule")
    assert waits == [call for call in scheduler["children"] if call["kind"] == "waiting"] != []
    assert not any(call["kind"] == "gap" for call in calls)


def test_other_tasks_stay_out_of_a_tree_without_timing_packets(tmp_path):
    run("tar", "-xf", GOLDEN / "no-mtc-all-cpus.tar.xz", "-C", tmp_path)
    stacks = kvmpt("explain", "--folded", "-i", tmp_path / "flight").stdout
    assert "disk_write_sector" in stacks
    # The neighbours load programs over 9p, and the recording lacks their code.
    assert not re.search(r"p9_client|unmapped|__schedule;.*__schedule", stacks)
    assert stacks.count("[waiting") == stacks.count("__schedule;[waiting") > 0
