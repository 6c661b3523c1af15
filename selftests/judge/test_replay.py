# SPDX-License-Identifier: GPL-2.0
"""The catalogue's raw events, replayed through the recorder while things go wrong."""
import json
import os
import re
import shutil

import pytest
from catalogue import CAPTURES, CAUSES, replay, replayed, stalls_in
from programs import ask

SEEDS = range(1, int(os.environ.get("REPLAY_SEEDS", 4)) + 1)
# What is said where the evidence runs out. These blame nobody.
NO_BLAME = {"unknown", "asleep"}
THRESHOLD, POLL = 400e6, 20e6


@pytest.fixture
def base(tmp_path_factory):
    return tmp_path_factory.getbasetemp()


def root_causes(catalogue):
    return {name: catalogue.stalls(name)[0]["root_cause"] for name in CAUSES}


def is_true_as_far_as_it_goes(cause, scene):
    """An interrupt is known only by its end. Until then, the interrupted task has the CPU."""
    if scene == "long_interrupt" and "behind catalogue_test" in cause["text"]:
        return True
    # Only the signal that began a pause tells what that was for.
    if CAUSES[scene][1].startswith("paused") and cause["text"] == "paused by its VMM":
        return True
    # Until its timer has woken it, all that is known of the reader is that it does not read.
    if scene == "write_to_full_pipe" and cause["kind"] == "peer":
        return " reader " in cause["text"]
    return cause["kind"] in {CAUSES[scene][0], *NO_BLAME} and "bystander" not in cause["text"]


def stalls_of(catalogue):
    """A storm's bounds move with the polls, since its exits are counted in the kernel."""
    stalls = stalls_in(catalogue.recording)
    return {one["id"]: one["latency_ns"] for one in stalls if not one["storm"]}


@pytest.mark.parametrize("kernel", CAPTURES)
def test_journal_index_and_explain_agree(kernel, base, tmp_path):
    catalogue = replayed(kernel, base)
    explained = {one["id"]: one["root_cause"]["text"] for one in stalls_in(catalogue.recording)}
    journal = (catalogue.directory / "journal").read_text()
    lines = re.findall(r"% (.*?)(?:; (\d+) stalls cost .*)?; kvmpt explain --exit (\S+)", journal)
    told = {stall: int(count or 1) for _, count, stall in lines}
    assert all(text == explained[stall] for text, _, stall in lines)

    shutil.copytree(catalogue.recording, tmp_path / "copy", symlinks=True)
    (tmp_path / "copy/catches").unlink()
    for recording in catalogue.recording, tmp_path / "copy":
        incidents = ask("stalls", recording)["incidents"]
        listed = {one["id"]: one["cause"] for group in incidents for one in group["stalls"]}
        assert listed == explained
        for group in incidents:
            assert max(told.get(one["id"], 0) for one in group["stalls"]) == len(group["stalls"])


@pytest.mark.parametrize("seed", SEEDS[:2])
@pytest.mark.parametrize("kernel", CAPTURES)
def test_drifting_clock_changes_nothing(kernel, seed, base):
    steady, drifting = replayed(kernel, base), replayed(kernel, base, "drift", seed)
    assert stalls_of(drifting) == stalls_of(steady)
    for name, cause in root_causes(drifting).items():
        expected = root_causes(steady)[name]
        assert cause["text"] == expected["text"], name
        assert cause["share"] == pytest.approx(expected["share"], abs=0.01), name


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kernel", CAPTURES)
def test_late_polls_lose_no_stall_and_no_cause(kernel, seed, base):
    late = replayed(kernel, base, "delay", seed)
    assert stalls_of(late) == stalls_of(replayed(kernel, base))
    for name, cause in root_causes(late).items():
        # Its sleeps are too short for the probes to take stacks by themselves.
        lacks_stacks = name == "retries_on_full_pipe" and cause["text"] == "asleep on a timer"
        assert cause["kind"] == CAUSES[name][0] or lacks_stacks, (name, cause["text"])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kernel", CAPTURES)
def test_missing_events_lose_no_stall_and_blame_no_innocent(kernel, seed, base):
    lossy = replayed(kernel, base, "drop", seed)
    assert stalls_of(lossy) == stalls_of(replayed(kernel, base))
    causes = root_causes(lossy)
    for name, cause in causes.items():
        assert is_true_as_far_as_it_goes(cause, name), (name, cause["text"])
    assert sum(cause["kind"] == CAUSES[name][0] for name, cause in causes.items()) > len(causes) / 2


def stalls_told_in(journal):
    """They have a line each, or are one incident."""
    named = set(re.findall(r"--exit (\S+)", journal))
    counts = [int(count) for count in re.findall(r"(\d+) stalls cost", journal)]
    return max([len(named), *counts])


# Auto-converge is ten seconds of migration for one of stall. The kernels take turns at the others.
KILLS = [name for name in CAUSES if name not in ("polling_with_guest_state", "auto_converge")]


@pytest.mark.parametrize("scene", KILLS)
def test_vm_killed_at_each_poll_keeps_its_stall(scene, base):
    number = KILLS.index(scene)
    kernel = list(CAPTURES)[number % len(CAPTURES)]
    whole = replayed(kernel, base).stalls(scene)[0]
    began = whole["end_ns"] - whole["latency_ns"]
    _, printed = replay(kernel, base, "kill", number, scene)
    kills = [json.loads(line) for line in printed.splitlines()]
    checked = 0
    for kill in kills:
        stalls = {one["id"]: one for one in kill["explained"]["exits"]}
        assert set(re.findall(r"--exit (\S+)", kill["journal"])) <= set(stalls)
        assert stalls_told_in(kill["journal"]) == len(stalls)
        # The guest has some of a storm's time, which does not count towards the threshold.
        least = THRESHOLD * (2 if whole["storm"] else 1) + POLL
        if not began + least < kill["killed_ns"] < whole["end_ns"]:
            continue
        stall = max(stalls.values(), key=lambda one: one["end_ns"])
        cause = stall["root_cause"]
        assert stall["latency_ns"] > THRESHOLD
        assert is_true_as_far_as_it_goes(cause, scene), (kill["killed_ns"], cause["text"])
        # One of many exits may have been in its guest just then.
        assert stall["exits"] > 1 or (not stall["finished"] and len(stall["threads"]) >= 3)
        checked += 1
    assert checked >= 5
