# SPDX-License-Identifier: GPL-2.0
"""From a time of day or an alert to the stall."""
import json
import os
import re

import pytest
from programs import TOP, ask, kvmpt, run

PROMTOOL = TOP / "build/deps/prometheus/usr/bin/promtool"
BERLIN = {**os.environ, "TZ": "Europe/Berlin"}


def test_stalls_of_one_moment_are_one_line(many):
    assert len(list(many.parent.glob("perf.data.2*"))) >= 4
    lines = kvmpt("stalls", "-i", many, env=BERLIN).stdout.splitlines()
    assert re.match(r"2026-12-28 01:00:10 +21.0ms  web2, web1 +waiting for disk sda", lines[1])
    assert lines[-2].startswith("1,000 stalls over 10.0ms in 500 incidents")
    assert lines[-1] == "From 2026-12-28 01:00:00 to 02:23:21 CET."


def test_index_and_data_agree(many, tmp_path):
    def listed(recording):
        text = json.dumps(ask("stalls", recording)["incidents"])
        # The two read the wall clock at different moments.
        return re.sub(r"\.\d{3}\+", "", text)

    run("cp", "-a", many.parent, tmp_path / "copy")
    first, second, *others = (tmp_path / "copy").glob("*/catches")
    first.write_bytes(first.read_bytes()[:-100])
    second.write_bytes(second.read_bytes()[:-100] + bytes(99) + b"\n")
    for index in others:
        index.unlink()
    assert listed(tmp_path / "copy/perf.data") == listed(many)


@pytest.mark.parametrize(
    "words, count",
    [
        (["--at", "2026-12-28 01:30"], 6),
        (["--at", "2026-12-28", "01:30:10"], 1),
        (["--since=2026-12-28 00:30 UTC", "--until", "2026-12-28T01:31:00+01:00"], 6),
        (["--since", "-520w", "--until", "2026-12-28 01:00:55"], 5),
        (["--vm", "web7"], 2),
    ],
)
def test_every_command_takes_the_same_times(many, words, count):
    assert len(ask("stalls", many, *words, env=BERLIN)["incidents"]) == count
    stalls = count if "--vm" in words else 2 * count
    assert len(ask("explain", many, "--slowest", 99, *words, env=BERLIN)["exits"]) == stalls
    assert len(ask("report", many, "--slowest", 99, *words, env=BERLIN)["slowest"]) == stalls
    timeline = kvmpt("export", "-i", many, "-o", "-", "--slowest", 99, *words, env=BERLIN).stdout
    assert timeline.count('"cat":"cause"') == stalls


def test_verify_takes_the_files_of_that_time(many):
    def verified(*words):
        return kvmpt("verify", "-i", many, *words, env=BERLIN).stderr.count("verifying all of")

    assert verified("--at", "2026-12-28 01:30:10") == 1
    assert verified("--since", "2026-12-28") == len(list(many.parent.iterdir()))


@pytest.mark.parametrize("command", ["stalls", "explain", "report", "verify"])
def test_unrecorded_time_is_no_all_clear(many, command):
    message = kvmpt(command, "-i", many, "--at", "2026-12-27 14:03", status=2, env=BERLIN).stderr
    assert "nothing was recorded" in message and "covers 2026-12-28 01:00:00 to" in message


def test_selected_vm_leads_its_incident(many):
    text = kvmpt("stalls", "-i", many, "--vm", "web1", "--until", "2026-12-28 00:01Z").stdout
    assert "20.0ms  web1, web2" in text


def test_nothing_caught_says_what_was_recorded(many):
    words = "-i", many, "--since", "2026-12-27", "--until", "2026-12-28 01:00:02"
    assert "From 2026-12-28 01:00:00 to 01:00:02" in kvmpt("explain", *words, env=BERLIN).stderr
    assert "From 2026-12-28 01:00:00 to 01:00:02" in kvmpt("stalls", *words, env=BERLIN).stdout


def test_export_of_one_exit_tells_of_damage_in_other_files(many, tmp_path):
    run("cp", "-a", many.parent, tmp_path / "copy")
    last = ask("stalls", many)["incidents"][-1]["stalls"][0]["id"]
    with open(min((tmp_path / "copy").glob("perf.data.*")) / "data", "r+b") as data:
        data.seek(1 << 20)
        data.write(bytes(1 << 16))
    done = kvmpt("export", "-i", tmp_path / "copy/perf.data", "--exit", last, "-o", "-")
    assert "not whole" in done.stderr


def test_released_recordings_are_listed(golden):
    flights = golden / "flight", golden / "flight-no-pt"
    for recording in flights:
        listed = [one for group in ask("stalls", recording)["incidents"] for one in group["stalls"]]
        slowest = ask("report", recording, "--slowest", 1000)["slowest"]
        assert {one["id"] for one in listed} == {one["id"] for one in slowest} != set()
    assert "--slower-than" in kvmpt("stalls", "-i", golden / "trace", status=2).stderr


def test_report_of_many_vms_is_short(many):
    text = kvmpt("report", "-i", many, env=BERLIN).stdout
    assert len(text.splitlines()) < 60
    assert re.search(r"MAX\nweb500:.*\nweb499:", text) and "and 480 VMs with no exit over" in text
    assert re.search(r"^ +2026-12-28 0[12]:\d\d:\d0 CET$", text, re.M)
    assert kvmpt("report", "-i", many, "--all").stdout.count("\nVM web") == 500


def test_list_has_the_causes_of_explain(catalogue):
    recording = catalogue.recording
    explained = ask("report", recording, "--slowest", 1000)["slowest"]
    causes = {one["id"]: (one["root_cause"] or one["cause"])["kind"] for one in explained}
    incidents = ask("stalls", recording)["incidents"]
    assert {one["id"]: group["kind"] for group in incidents for one in group["stalls"]} == causes


def test_recorder_works_out_the_same_causes(last_lane, tmp_path):
    def causes(recording):
        incidents = ask("stalls", recording)["incidents"]
        return {one["id"]: one["cause"] for group in incidents for one in group["stalls"]}

    recording = last_lane / "five_causes/perf.data"
    run("cp", "-r", recording, tmp_path)
    (tmp_path / "perf.data/catches").unlink()
    assert causes(recording) == causes(tmp_path / "perf.data")
    metrics = (last_lane / "five_causes/kvmpt.prom").read_text()
    counts = dict(re.findall(r'^kvmpt_stalls_total.*cause="(\w+)"} (\d+)', metrics, re.M))
    assert sum(map(int, counts.values())) == len(causes(recording))
    assert {"running", "timer", "neighbour"} <= set(counts)


def test_alert_rules(last_lane):
    run(PROMTOOL, "test", "rules", TOP / "selftests/judge/alerts.yml")
    rules = (TOP / "packaging/kvmpt.rules.yml").read_text()
    metrics = (last_lane / "five_causes/kvmpt.prom").read_text()
    assert [name for name in re.findall(r"kvmpt_\w+", rules) if name not in metrics] == []
