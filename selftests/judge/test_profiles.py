# SPDX-License-Identifier: GPL-2.0
"""On each kind of host, the trees of real QEMU agree with the PT model's own record of calls."""
import re

import pytest

from programs import TOOLS, ask, kvmpt, run

MITIGATIONS = {
    "skylake": "spectre_v2:Mitigation: Retpolines",
    "icelake": "indirect_target_selection:Mitigation: Aligned branch/return thunks",
    "sapphire-rapids": "spectre_v2:Mitigation: Enhanced",
}


@pytest.fixture(
    params=[
        pytest.param(name, marks=() if name == "skylake" else pytest.mark.slow_scene)
        for name in MITIGATIONS
    ]
)
def host(request, last_lane):
    return last_lane / request.param


def compare_trees(host, name):
    done = run(TOOLS / "compare_trees", host / "linux_does_disk_io" / name, host / "calls")
    counts = {what: int(count) for what, count in map(str.split, done.stdout.splitlines())}
    assert counts["wrong"] == 0, done.stderr
    return counts


def folded(recording):
    return kvmpt("explain", "--folded", "-i", recording).stdout


def test_host_has_its_mitigations(host):
    assert MITIGATIONS[host.name] in (host / "linux_does_disk_io/mitigations").read_text()


def test_disk_io_has_right_trees(host):
    counts = compare_trees(host, "calm")
    assert counts["exits"] > 2000 and counts["calls"] > 200_000
    assert counts["with_gaps"] <= counts["exits"] // 1000
    # A coroutine's functions stand under the one that entered it.
    stacks = folded(host / "linux_does_disk_io/calm")
    assert re.search(r"virtio_blk_handle_vq;.*qemu_aio_coroutine_enter;.*bdrv_co_pwritev", stacks)
    assert not re.search(r"longjmp[^; ]*;.*bdrv_co_|__x86_indirect|_return_thunk", stacks)


def test_signals_nmis_and_patched_code_have_right_trees(host):
    counts = compare_trees(host, "disturbed")
    assert counts["with_gaps"] <= counts["exits"] // 20
    stacks = folded(host / "linux_does_disk_io/disturbed")
    for witness in ("kvm_cpu_exec;.*rt_sigreturn", "asm_exc_nmi", "raw_event_kvm_inj_virq"):
        assert re.search(witness, stacks), witness


def test_seccomp_filters_are_followed(host):
    stacks = folded(host / "seccomp_filters_are_saved/perf.data")
    assert "bpf_prog_unnamed" in stacks and "[gap" not in stacks


def test_stock_perf_follows_thunks_and_filters(host, last_perf):
    recording = host / "seccomp_filters_are_saved/perf.data"
    first_exit = min(
        one["begin_ns"] for one in ask("report", recording, "--slowest", "10000")["slowest"]
    )
    text = last_perf.script(recording, "--itrace=e", may_warn=True)
    errors = re.findall(r"trace error.* time ([\d.]+)", text)
    # The second filter runs before there is a VM, and only that makes the recorder look for it.
    assert errors and max(map(float, errors)) < first_exit / 1e9
