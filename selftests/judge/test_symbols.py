# SPDX-License-Identifier: GPL-2.0
"""Source lines, and symbols from a server that the test starts."""
import os
import re
import socket
import subprocess
import time
import urllib.request

import pytest
from programs import TOP, ask, kvmpt, run, walk

PLANTS = (TOP / "selftests/vmm/plants.c").read_text().splitlines()


def line_of(text):
    return next(number for number, line in enumerate(PLANTS, 1) if text in line)


def planted(recording, *words, **options):
    exits = ask("explain", recording, "--slowest", 20, *words, **options)["exits"]
    return next(one for one in exits if one["cause"]["kind"] == "vmm")


def test_source_lines_and_inlined_functions(last_lane):
    recording = last_lane / "five_causes/perf.data"
    stall = planted(recording)
    from_stacks = stall["chain"][0]["source"]
    assert [one["function"] for one in from_stacks][:2] == ["disk_write_sector", "compute"]
    assert from_stacks[0]["line"] == line_of("void disk_write_sector")
    assert line_of("void compute") < from_stacks[1]["line"] < line_of("void disk_write_sector")
    calls = {call["name"]: call for call in walk(stall["calls"])}
    assert stall["calls_from"] == "trace"
    assert calls["disk_write_sector"]["source"][0]["file"].endswith("vmm/plants.c")
    text = kvmpt("explain", "-i", recording, "--exit", stall["id"]).stdout
    assert re.search(r"in disk_write_sector at plants.c:\d+, in inlined compute at plants.c:", text)


@pytest.fixture
def stripped(last_lane, tmp_path):
    """A recording of a VMM that is nowhere else, and a directory with its symbols."""
    run("cp", "-r", last_lane / "vmm_is_deleted_or_in_a_chroot/perf.data", tmp_path)
    (image,) = (tmp_path / "perf.data/images").glob("*/gone")
    (tmp_path / "served").mkdir()
    run("cp", image, tmp_path / "served")
    run("strip", image)
    return image


def explain(directory, url):
    env = {**os.environ, "DEBUGINFOD_URLS": url, "no_proxy": "*"}
    env["DEBUGINFOD_CACHE_PATH"] = directory / "cache"
    return kvmpt("explain", "--slowest", 200, "--fold", 0, cwd=directory, env=env)


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as one:
        yield one


def url_of(listener):
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
def server(stripped, listener, tmp_path):
    url, port = url_of(listener), listener.getsockname()[1]
    listener.close()
    command = ["debuginfod", "-F", "-d", ":memory:", "-p", str(port), tmp_path / "served"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            deadline = time.monotonic() + 60
            while not has_indexed(direct, f"{url}/buildid/{stripped.parent.name}/debuginfo"):
                assert time.monotonic() < deadline and process.poll() is None
                time.sleep(0.1)
            yield url
        finally:
            process.kill()


def has_indexed(opener, url):
    try:
        return opener.open(url).read()
    except OSError:
        return False


def test_symbols_and_programs_come_from_a_server(stripped, server, tmp_path):
    assert "gone+0x" in explain(tmp_path, "").stdout
    for step in (lambda: None, stripped.unlink):
        step()
        done = explain(tmp_path, server)
        assert re.search(r"run_rounds( \(gone\))? at \w+.c:\d+", done.stdout)
        assert not re.search(r"gone\+0x|no image", done.stdout) and server not in done.stderr


def test_silent_server_is_asked_once(stripped, listener, tmp_path):
    done = explain(tmp_path, url_of(listener))
    assert done.stderr.count("does not answer") == 1 and "gone+0x" in done.stdout
    listener.setblocking(False)
    listener.accept()[0].close()
    with pytest.raises(BlockingIOError):
        listener.accept()


def test_absent_server_is_a_notice(stripped, listener, tmp_path):
    url = url_of(listener)
    listener.close()
    assert explain(tmp_path, url).stderr.count("Connection refused") == 1
