# SPDX-License-Identifier: GPL-2.0
"""The web pages, as Chromium draws them, and the chains on a timeline."""
import html
import json
import os
import re

import pytest
from catalogue import replayed
from conftest import LIVE_CATALOGUES
from programs import TOP, ask, kvmpt, run

VM_NAME = 'web "1" </script>'


def drawn(page, then=""):
    """The page's elements, after `then` has acted on them as a user would."""
    assert not re.search(r"(src|href)=.?http", page.read_text())
    used = page.with_name("used.html")
    used.write_text(page.read_text().replace("</body>", f"<script>{then}</script></body>"))
    done = run(
        "chromium",
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
        "--disable-background-networking",
        "--disable-component-update",
        "--enable-logging=stderr",
        f"--user-data-dir={page.parent}/profile",
        *["--no-sandbox"] * (os.geteuid() == 0),
        "--dump-dom",
        used.as_uri(),
    )
    assert "Uncaught" not in done.stderr
    return re.sub(r"<(script|style).*?</\1>", "", done.stdout, flags=re.S)


@pytest.fixture
def page(tmp_path):
    return tmp_path / "page.html"


def slow_disk_in(recording):
    incidents = ask("stalls", recording)["incidents"]
    return next(one["stalls"][0] for one in incidents if "slowdisk" in one["cause"])


def test_report_in_chromium(last_lane, page):
    kvmpt("report", "--html", "-i", last_lane / "five_causes/perf.data", "-o", page)
    text = drawn(page)
    assert text.count("<svg") >= 2 and html.escape(VM_NAME, quote=False) in text
    assert "disk_write_sector" in text and 'class="timeline"' in text
    assert re.search(r"From \d{4}-\d\d-\d\d \d\d:\d\d:\d\d to", text)


def test_report_of_many_vms_in_chromium(many, page):
    kvmpt("report", "--html", "-i", many, "-o", page, env={**os.environ, "TZ": "Asia/Kolkata"})
    text = drawn(page)
    assert text.count("<summary>web") == 12 and "Show the other 488" in text
    assert ">05:30:00<" in text and "UTC+05:30" in text
    search = "const box = document.querySelector('input'); box.value = 'WEB77:'; box.oninput()"
    text = drawn(page, search)
    assert text.count("<summary>web") == 1 and "IO_INSTRUCTION</td>" in text


@pytest.mark.parametrize("catalogue", LIVE_CATALOGUES, indirect=True)
def test_incident_in_chromium(catalogue, page):
    recording = catalogue.recording
    kvmpt("explain", "-i", recording, "--exit", slow_disk_in(recording)["id"], "--html", "-o", page)
    text = drawn(page)
    kernel = (TOP / f"build/deps/kernel-{recording.parts[-3]}/release").read_text().strip()
    for words in ("waiting for disk slowdisk", "To change: ", kernel, "AMD EPYC"):
        assert words in text
    assert re.search(r"QEMU emulator version \d+\.\d+", text)
    assert len(re.findall('class="track"><div', text)) >= 3 and text.count('class="flames"') >= 3
    # Which graph is that deep varies: the vCPU's trace may have been overwritten.
    choose = "const frame = document.querySelector('.flames .row .row .row .frame');"
    zoomed = drawn(page, choose + "frame.click(); document.title = frame.textContent")
    clicked = re.search("<title>(.*?)</title>", zoomed)[1]
    assert "back to all" not in text
    assert re.findall(r">back to all [^<]*(?:<[^>]*>)+([^<]*)", zoomed) == [clicked]


def test_slow_request_in_chromium(last_lane, page, tmp_path_factory):
    played = replayed("io-newest", tmp_path_factory.getbasetemp())
    stall = played.stalls("starved_iothread")[0]
    kvmpt("explain", "-i", played.recording, "--exit", stall["id"], "--html", "-o", page)
    text = drawn(page)
    assert stall["root_cause"]["text"] in text and "vCPU -1" not in text
    assert len(re.findall('class="track"><div', text)) >= 3


def test_incident_names_the_other_vms_in_chromium(many, page):
    kvmpt("explain", "-i", many, "--vm", "web1", "--at", "2026-12-28 00:00Z", "--html", "-o", page)
    text = drawn(page)
    assert "<h1>web1 stalled for 20ms" in text and "hit 1 other VM" in text and "web2:" in text


def test_incident_of_a_released_recording_in_chromium(golden, page):
    for name in ("flight", "flight-no-pt", "stream"):
        kvmpt("explain", "-i", golden / name, "--html", "-o", page)
        assert re.search('Where the time went.*class="track"><div', drawn(page), re.S)


def test_no_page_is_large_or_has_a_kernel_address(catalogue):
    recording = catalogue.recording
    for stall in ask("report", recording, "--slowest", 12)["slowest"]:
        text = kvmpt("explain", "-i", recording, "--exit", stall["id"], "--html").stdout
        assert len(text) < 400_000 and not re.search(r"(?i)ffff[0-9a-f]{12}|\b18446\d{15}", text)


def test_page_says_when_it_had_a_choice(many, page):
    def notices(*selection):
        return kvmpt("explain", "-i", many, *selection, "--html", "-o", page).stderr

    minute = "--at", "2026-12-28 00:00Z"
    incidents = ask("stalls", many, *minute)["incidents"]
    first, *_, longest = (one["stalls"][0]["id"] for one in incidents)
    assert re.search(rf"5 incidents fit, .* {longest}\n.*--exit", notices(*minute))
    assert "incidents fit" not in notices("--at", "2026-12-28 00:00:10Z")
    assert "incidents fit" not in notices("--exit", first)
    assert first in page.read_text()


def test_no_page_without_a_stall(many, page):
    page.write_text("mine")
    words = "-i", many, "--at", "2026-12-28 00:00:15Z", "--html", "-o", page
    assert "no page to write" in kvmpt("explain", *words, status=2).stderr
    assert page.read_text() == "mine"


def test_each_hop_lies_within_its_stall(catalogue):
    recording = catalogue.recording
    chosen = "--exit", slow_disk_in(recording)["id"]
    (stall,) = ask("explain", recording, *chosen)["exits"]
    events = json.loads(kvmpt("export", "-i", recording, *chosen, "-o", "-").stdout)["traceEvents"]
    for hop in stall["chain"]:
        assert stall["begin_ns"] <= hop["spans_ns"][0][0]
        assert hop["spans_ns"][-1][1] <= stall["end_ns"]
        slices = [one["dur"] * 1000 for one in events if one["name"] == hop["text"]]
        assert hop["time_ns"] - 1000 <= sum(slices) <= stall["latency_ns"] + 1000
