# SPDX-License-Identifier: GPL-2.0
"""Each stall of the catalogue gets its root cause, live and in each kernel's replay."""
import re
import struct

import pytest
from catalogue import CAUSES, MAIN
from programs import Perf, ask, walk

# firmware/guest.c has the same sum.
SECRET = 0x6B766D70 * 0x9E3779B1 % 2**32


@pytest.mark.parametrize("stall", CAUSES)
def test_first_line_has_the_root_cause(catalogue, stall):
    kind, words = CAUSES[stall]
    text = catalogue.explain(stall)
    share, cause = re.match(r".*? exits?: (\d+)% (.*)", text).groups()
    assert re.match(words, cause) and int(share) >= 50, text.split("TOTAL")[0]
    assert catalogue.stalls(stall)[0]["root_cause"]["kind"] == kind
    assert "+0x" not in cause and "To change: " in text
    # A tree may show its small share of the CPU.
    if stall != "retries_on_full_pipe":
        assert "bystander" not in text.split("TOTAL")[0]


def test_bystander_has_only_its_true_share_of_many_wake_ups(catalogue):
    """Some of those hundreds do wait behind it, while the emulator runs another CPU."""
    stall = catalogue.json("retries_on_full_pipe")
    behind = [hop for hop in stall["chain"] if hop["thread"]["name"] == "bystander"]
    assert sum(hop["time_ns"] for hop in behind) <= stall["split_ns"]["waiting"]
    assert "bystander" not in catalogue.explain("retries_on_full_pipe").splitlines()[0]


def test_quota_is_not_blamed_on_who_used_the_spare_time(catalogue):
    assert "bystander" not in catalogue.explain("cpu_quota")
    assert "bystander" not in catalogue.json("cpu_quota")["cause"]["text"]


@pytest.mark.parametrize("state", ["idle_guest", "busy_guest"])
def test_healthy_guest_yields_no_catch(catalogue, state):
    assert catalogue.stalls(state) == []


def test_chain_has_a_line_for_each_hop(catalogue):
    stall = catalogue.json("threaded_read_of_slow_disk")
    vcpu, holder, worker = stall["chain"][:3]
    assert [hop["depth"] for hop in (vcpu, holder, worker)] == [0, 1, 2]
    assert (vcpu["thread"]["tid"], holder["thread"]["tid"]) == (stall["tid"], stall["vm"]["pid"])
    # Debian's QEMU has no frame pointers, so these are found only by its CFI.
    assert {"kvm_cpu_exec", "futex_wait"} <= set(vcpu["stack"])
    assert {"main_loop_wait", "hmp_qemu_io", "aio_poll"} <= set(holder["stack"])


def test_culprit_has_its_tree_with_all_callers(catalogue):
    stall = catalogue.json("long_computation")
    holder = stall["other_calls"][0]
    assert holder["thread"]["tid"] == stall["vm"]["pid"]
    names = {call["name"] for call in walk(holder["calls"])}
    assert {"main_loop_wait", "address_space_ldub"} <= names
    assert holder["calls_from"] == ("trace" if catalogue.has_pt else "stacks")


def test_many_short_waits_are_summed_in_their_place(catalogue):
    stall = catalogue.json("retries_on_full_pipe")
    hops = [hop for hop in stall["chain"] if hop["kind"] == "asleep" and hop["depth"] == 0]
    assert sum(hop["count"] for hop in hops) > 200
    sleeps = [call for call in walk(stall["calls"]) if call["name"] == "g_usleep"]
    blocked = sum(call["self_ns"] for call in walk(sleeps) if call["kind"] == "blocked")
    by_split, by_chain = stall["split_ns"]["blocked"], sum(hop["time_ns"] for hop in hops)
    assert blocked == pytest.approx(by_split if catalogue.has_pt else by_chain, rel=0.25)
    # Two probes read the clock at each switch. In the emulator they are a good part of such a
    # sleep apart, and another CPU may take its turn between them.
    assert by_split / 2 < blocked < 2 * by_split


def test_hang_shows_where_each_thread_stands(catalogue):
    stall = catalogue.json("hang")
    standing = {one["thread"]["tid"]: one for one in stall["threads"]}
    assert not stall["finished"] and len(standing) >= 3
    assert re.search(f"{MAIN} holds it", standing[stall["tid"]]["text"])
    assert "fifo_open" in standing[stall["vm"]["pid"]]["stack"]


def test_guest_secret_is_in_no_byte(catalogue):
    forms = [struct.pack("<I", SECRET) * 2, struct.pack("<Q", SECRET)]
    forms += [str(SECRET).encode(), f"{SECRET:x}".encode(), str(SECRET << 32 | SECRET).encode()]
    for path in catalogue.recording.rglob("*"):
        data = path.read_bytes() if path.is_file() else b""
        assert [form for form in forms if form in data] == [], path
    assert not ask("verify", catalogue.recording)["guest_state"]
    found = ask("verify", catalogue.directory / "with-state", status=1)["guest_state"]
    assert any("storms" in one["what"] for one in found)


@pytest.mark.parametrize("version", ["6.1", "newest"])
def test_stock_perf_reads_it(catalogue, version, tmp_path):
    exits = Perf(version, tmp_path).exits(catalogue.recording)
    assert len(exits[str(catalogue.stalls("stop_signal")[0]["tid"])]) > 20
