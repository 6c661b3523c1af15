# SPDX-License-Identifier: GPL-2.0
"""What a crash of the host leaves, and questions about what was never recorded."""
import json
import os
import re
import shutil
import signal
import subprocess
import time

import pytest
from programs import KVMPT, ask, kvmpt

READERS = ["report", "explain", "export -o /dev/null"]


def copy_of(golden, name, to):
    shutil.copytree(golden / name, to, symlinks=True)
    return to


def cut(path, size):
    os.truncate(path, size if size >= 0 else path.stat().st_size + size)


@pytest.mark.parametrize("name", ["trace", "flight", "compressed"])
def test_file_without_its_last_byte_gives_all(golden, tmp_path, name):
    recording = copy_of(golden, name, tmp_path / "perf.data")
    cut(recording / "data", -1)
    whole, report = ask("report", golden / name), ask("report", recording)
    assert report["rows"] == whole["rows"] and report["slowest"] == whole["slowest"]
    assert "cut off" in report["damage"][0] and report["losses"]["damaged"] == 1
    assert ask("explain", recording)["exits"] == ask("explain", golden / name)["exits"]


@pytest.mark.parametrize("command", READERS)
@pytest.mark.parametrize("name", ["flight", "stream"])
def test_every_reader_says_what_is_missing(golden, tmp_path, name, command):
    data = (golden / name / "data" if name != "stream" else golden / name).read_bytes()
    (tmp_path / "perf.data").write_bytes(data[: len(data) * 3 // 4 + 1])
    done = kvmpt(*command.split(), cwd=tmp_path)
    assert re.search(r"cut off; .* from byte \d+ on cannot be read", done.stderr)
    assert "Nothing was lost" not in done.stdout


def test_verify_cannot_clear_a_cut_file(golden, tmp_path):
    recording = copy_of(golden, "compressed", tmp_path / "perf.data")
    cut(recording / "data", -5000)
    assert ask("verify", recording, status=1)["verdict"] == "cannot tell"


DAMAGE = {
    "empty": lambda data: cut(data, 0),
    "cut in its header": lambda data: cut(data, 50),
    "cut in its events": lambda data: cut(data, 5000),
    "zeros": lambda data: data.write_bytes(bytes(data.stat().st_size)),
    "missing": os.remove,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("victim", ["perf.data.20261229T000000.000000Z", "perf.data"])
def test_one_bad_file_leaves_the_others_of_a_set(golden, tmp_path, victim, damage):
    rotated = ["perf.data.20261229T000000.000000Z", "perf.data.20261229T010000.000000Z"]
    for name in [*rotated, "perf.data"]:
        copy_of(golden, "flight-no-pt", tmp_path / name)
    DAMAGE[damage](tmp_path / victim / "data")
    report = ask("report", tmp_path / "perf.data")
    assert report["exits"] == 2 * ask("report", golden / "flight-no-pt")["exits"]
    assert [victim + ":" in line for line in report["damage"]] == [True]
    for command in READERS:
        assert victim + ":" in kvmpt(*command.split(), cwd=tmp_path).stderr
    assert len(ask("explain", tmp_path / "perf.data")["exits"]) == 3


def test_crash_in_a_rotation_leaves_the_rotated(golden, tmp_path):
    copy_of(golden, "flight-no-pt", tmp_path / "perf.data.20261229T000000.000000Z")
    report = ask("report", tmp_path / "perf.data")
    assert report["exits"] > 0 and "is missing" in report["damage"][0]


@pytest.mark.parametrize("command", ["verify", "report", "explain"])
@pytest.mark.parametrize(
    "content, message",
    [(b"", "empty"), (b"PERFILE2h\0", "cut off"), (b"\x1f\x8b" + bytes(200), "unpack it first")],
)
def test_file_with_nothing_to_read_is_refused(tmp_path, command, content, message):
    (tmp_path / "perf.data").write_bytes(content)
    assert message in kvmpt(command, cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_leaves_no_temporary_folder(golden, tmp_path, number):
    with subprocess.Popen(
        [KVMPT, "explain", "-i", "-"],
        stdin=subprocess.PIPE,
        env={**os.environ, "TMPDIR": tmp_path},
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as reader:
        reader.stdin.write((golden / "stream").read_bytes()[:200_000])
        reader.stdin.flush()
        while not list(tmp_path.glob("*/data")) and reader.poll() is None:
            time.sleep(0.01)
        reader.send_signal(number)
        assert reader.wait() == -number
    assert not list(tmp_path.iterdir())


def test_closed_pipe_leaves_no_temporary_folder(golden, tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    command = [KVMPT, "explain", "--folded", "-i", golden / "stream"]
    done = subprocess.run(command, stdout=writing, env={**os.environ, "TMPDIR": tmp_path})
    os.close(writing)
    assert done.returncode == -signal.SIGPIPE and not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", READERS + ["explain --folded", "explain --reason io"])
@pytest.mark.parametrize("name", ["trace", "flight"])
@pytest.mark.parametrize(
    "selection, covered",
    [
        ("--time=1h,", "It covers 0ns to"),
        ("--time=2,3", "which is timestamps"),
        ("--time=,1", "which is timestamps"),
        ("--vcpu=7", "It has: 0-1"),
        ("--vm=web2", "It has: web1:"),
    ],
)
def test_selection_outside_the_recording_is_an_error(golden, name, command, selection, covered):
    done = kvmpt(*command.split(), "-i", golden / name, selection, status=2)
    assert covered in done.stderr and done.stdout == ""


def test_flight_rate_is_of_the_time_that_was_counted(golden):
    whole = ask("report", golden / "flight-no-pt")
    part = ask("report", golden / "flight-no-pt", "--time", "100ms,200ms")
    assert [row["rate"] for row in part["rows"]] == [row["rate"] for row in whole["rows"]]
    text = kvmpt("report", "-i", golden / "flight-no-pt", "--time=100ms,200ms").stdout
    assert "whole periods" in text


def test_flight_says_how_much_of_the_waiting_has_names(golden):
    report = ask("report", golden / "flight-no-pt")
    named = sum(one["time_ns"] for one in report["waited_behind"])
    assert named == report["waited_behind_total_ns"] < report["split_ns"]["waiting"]
    assert "these cover only the" in kvmpt("report", "-i", golden / "flight-no-pt").stdout


def test_explain_tells_of_stalls_that_were_not_saved(golden):
    done = kvmpt("explain", "--json", "-i", golden / "flight")
    assert "only counted" in done.stderr and json.loads(done.stdout)["losses"]["triggers"] > 0
