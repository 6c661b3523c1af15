# SPDX-License-Identifier: GPL-2.0
"""The recorder holds no vCPU up, misses no wait for a CPU, and saves no guest's memory."""
import os
import shutil
import struct

import pytest
from programs import ask, kvmpt

CAUSES = {"real_time_neighbour": "neighbour", "cpu_quota": "cpu_quota"}


def waited_for(chain):
    """The hops that a sleep leads to. A wait for a CPU leads to whoever ran there."""
    path = []
    for hop in chain:
        path[hop["depth"]:] = [hop]
        if len(path) > 1 and path[-2]["kind"] != "waiting":
            yield hop


@pytest.mark.slow_scene
def test_no_vcpu_of_a_swapped_guest_is_blocked_behind_the_recorder(last_lane):
    runs_with_swap = 0
    for run in range(10):
        recording = last_lane / f"linux_guest_in_slow_swap/run-{run}"
        stalls = ask("explain", recording, "--slowest", "100")["exits"]
        chains = [stall.get("chain", []) for stall in stalls]
        runs_with_swap += any("do_swap_page" in hop["stack"] for chain in chains for hop in chain)
        threads = [hop["thread"] for chain in chains for hop in waited_for(chain)]
        assert "kvmpt" not in {thread["name"] for thread in threads if thread}, recording
    # In a run, only another thread than the vCPU's may have been seen waiting for swap.
    assert runs_with_swap >= 5


@pytest.mark.parametrize("source", ["module", "bpf"])
@pytest.mark.parametrize("kernel", os.environ.get("PREEMPTION_KERNELS", "6.1").split())
def test_waits_for_a_cpu_are_caught_under_each_preemption_model(last_lane, kernel, source):
    scene = last_lane.parent / kernel / "each_preemption_model"
    stalls = ask("report", scene / source, "--slowest", "200")["slowest"]
    played = [line.split() for line in (scene / "stalls").read_text().splitlines()]
    models = {name.split("/")[0] for name, _, _ in played}
    assert "full" in models or (models == {"fixed"} and kernel.endswith("-rt"))
    for name, begin, end in played:
        causes = [
            one["root_cause"]["kind"]
            for one in stalls
            if int(begin) <= one["end_ns"] - one["latency_ns"] // 2 <= int(end)
        ]
        assert causes[:1] == [CAUSES[name.split("/")[1]]], name


@pytest.fixture
def image(golden, tmp_path):
    shutil.copytree(golden / "trace", tmp_path / "trace", symlinks=True)
    return next((tmp_path / "trace/images").glob("*/vmm"))


def test_verify_finds_guest_memory_after_a_program(image):
    with image.open("ab") as file:
        file.write(b"guest" * 1000)
    audit = ask("verify", image.parents[2], status=1)
    assert audit["verdict"] == "found"
    assert audit["guest_memory"][0]["first"].endswith("/vmm")
    assert "Guest memory:" in kvmpt("verify", "-i", image.parents[2], status=1).stdout


@pytest.mark.parametrize("start", [0, 4096])
def test_verify_cannot_clear_an_image_that_is_no_whole_program(image, start):
    image.write_bytes(image.read_bytes()[:start] + b"guest" * 1000)
    assert ask("verify", image.parents[2], status=1)["verdict"] == "cannot tell"


def test_verify_clears_a_copy_that_was_broken_off(image):
    (image.parents[1] / "partial").write_bytes(image.read_bytes()[:5000])
    assert ask("verify", image.parents[2])["verdict"] == "clean"


def test_verify_judges_the_images_of_a_stream(golden, tmp_path):
    data = bytearray((golden / "stream").read_bytes())
    assert ask("verify", golden / "stream")["images"] > 0
    # An attachment has its offset, its size and then its name.
    offset = data.rindex(b"images/", 0, data.rindex(b"/vmm\0")) - 16
    struct.pack_into("<Q", data, offset, 64 << 20)
    (tmp_path / "stream").write_bytes(data)
    with (tmp_path / "stream").open() as stream:
        assert "Guest memory:" in kvmpt("verify", "-i", "-", stdin=stream, status=1).stdout
