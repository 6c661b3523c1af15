# SPDX-License-Identifier: GPL-2.0
"""The PT model's packets must decode to the branches that ran, and real ones as perf has them."""
import collections
import re
import struct

import pytest

from programs import SAMPLES, TOOLS, run


def by_cpu(pattern, text):
    branches = collections.defaultdict(list)
    for cpu, source, target in re.findall(pattern, text, re.M):
        if source != "0" and target != "0":
            branches[int(cpu)].append((source, target))
    return branches


def assert_executed(decoded, lane):
    executed = by_cpu(r"^(\d+) (\w+) (\w+)$", (lane / "model/branches").read_text())
    assert sum(map(len, executed.values())) > 100_000
    for cpu, branches in executed.items():
        differences = (
            pair for pair in enumerate(zip(branches, decoded[cpu])) if pair[1][0] != pair[1][1]
        )
        assert next(differences, None) is None
        assert len(decoded[cpu]) == len(branches)


def test_perf_decodes_what_ran(lane, perf):
    text = perf.script(
        lane / "model/perf.data", "--itrace=be", "-F", "hw:cpu,ip,addr", "-F", "trace:"
    )
    assert "trace error" not in text
    assert_executed(by_cpu(r"^\[(\d+)\] +(\w+) => +(\w+)", text), lane)


def test_libipt_decodes_what_ran(lane):
    text = run(TOOLS / "libipt_branches", lane / "model/perf.data").stdout
    assert_executed(by_cpu(r"^(\d+) (\w+) (\w+)$", text), lane)


def test_model_compresses_and_keeps_time(lane):
    packets = run(TOOLS / "list_packets", lane / "model/perf.data").stdout
    assert {"MTC", "TMA", "CYC", "TSC", "CBR", "PIP", "FUP"} <= set(
        re.findall(r" ([A-Z]+)", packets)
    )
    assert {4, 8, 12} <= {len(address) for address in re.findall(r" TIP 0x(\w+)", packets)}


def as_stream(trace):
    """A bare trace in the least that perf accepts."""

    def record(kind, body):
        return struct.pack("<IHH", kind, 0, 8 + len(body)) + body

    trace += bytes(-len(trace) % 8)
    attr = struct.pack("<IIQQQ", 8, 128, 0, 1, 0x10007).ljust(128, b"\0")
    info = struct.pack("<II16Q", 1, 0, 8, 0, 1, *[0] * 13)
    return (
        b"PERFILE2"
        + struct.pack("<Q", 16)
        + record(64, attr + struct.pack("<Q", 1))
        + record(70, info)
        + record(71, struct.pack("<QQQIiiI", len(trace), 0, 1, 0, 1, -1, 0))
        + trace
    )


def sample(name, directory):
    if not SAMPLES.exists():
        pytest.skip("the public sample recordings are not beside the project")
    data = (SAMPLES / name).read_bytes()
    path = directory / "sample"
    path.write_bytes(as_stream(data) if name.endswith(".bin") else data)
    return path


def as_listed(line):
    offset, name, rest = line
    if name == "TNT":
        return f"{offset} TNT " + rest.split()[0].replace("T", "1").replace("N", "0")
    value = re.search(r"0x\w+", rest)
    return f"{offset} {name}" + (f" {value[0]}" if value and not name.startswith("MODE") else "")


@pytest.mark.parametrize("name", ["perf.data.intel_pt-4.14", "drpt2trace.pt.bin"])
def test_real_packets_decode_as_in_perf(name, perf, tmp_path):
    path = sample(name, tmp_path)
    command = (
        'cat sample | "$0" script -D -i -' if name.endswith(".bin") else '"$0" script -D -i sample'
    )
    dump = run("sh", "-c", command, *perf.command(path), cwd=tmp_path, env=perf.env).stdout
    lines = re.findall(r"^\.  (\w{8}):  (?:[0-9a-f]{2} )+ *([A-Z][A-Za-z.]{2,})(.*)$", dump, re.M)
    perfs = [as_listed(line) for line in lines if line[1] != "PAD"]
    assert len(perfs) > 1000
    assert run(TOOLS / "list_packets", path).stdout.splitlines() == perfs


@pytest.mark.parametrize("kind", ["clean", "popping", "overflows", "errata", "lost", "corrupt"])
def test_generated_streams_decode_as_in_libipt(kind):
    transfers, gaps = map(int, run(TOOLS / "compare_flows", kind, 20).stdout.split())
    assert transfers > 500_000 and (gaps > 1000) == (kind in ("overflows", "errata"))


# The second has timing packets, pauses and resumes, but no branch.
@pytest.mark.parametrize(
    "name, least", [("perf.data.intel_pt-4.14", 10_000), ("drpt2trace.pt.bin", 0)]
)
def test_real_packets_decode_as_in_libipt(name, least, tmp_path):
    transfers, gaps = map(int, run(TOOLS / "compare_flows", sample(name, tmp_path)).stdout.split())
    assert transfers >= least and gaps == 0
