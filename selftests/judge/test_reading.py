# SPDX-License-Identifier: GPL-2.0
"""Files that others wrote, and arguments that are wrong."""
import pytest

from programs import SAMPLES, ask, kvmpt

VERDICTS = {
    "perf.data.ctx_switch_namespaces-4.14": "clean",
    "perf.data.hybrid_topology": "clean",
    "perf.data.intel_pt-4.14": "clean",
    "perf.data.lost_samples-4.4": "clean",
    "perf.data.piped.header_features_aligned-6.12": "clean",
    "perf.data.weight_struct": "clean",
    "sleep.compressed.data": "clean",
    "sleep.compressed2.data": "clean",
    "tracepoints.pipe.data": "clean",
}


@pytest.mark.parametrize("name", VERDICTS)
def test_public_sample_is_read(name):
    if not SAMPLES.exists():
        pytest.skip("the public sample recordings are not beside the project")
    audit = ask("verify", SAMPLES / name, status=int(VERDICTS[name] != "clean"))
    assert audit["verdict"] == VERDICTS[name] and audit["records"] > 0


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("record --slower-than 5", "ms"),
        ("record --aux-size 3M", "power of two"),
        ("record --aux-size 3 M", "power of two"),
        ("record -p web1", "--vm"),
        ("record --guest-kernel vmlinux", "1234=vmlinux"),
        ("record --no-pt --require-pt", "excludes"),
        ("record -o /dev/null --keep 1G", "is a stream"),
        ("report -i nothing", "kvmpt record"),
        ("explain --time 3s", "FROM,TO"),
        ("reprot", "--help"),
    ],
)
def test_bad_argument_gets_a_remedy(tmp_path, arguments, message):
    assert message in kvmpt(*arguments.split(), cwd=tmp_path, status=2).stderr
    assert not list(tmp_path.iterdir())


def test_misspelt_reason_is_refused_even_in_a_list(lane):
    recording = lane / "two_vms/perf.data"
    assert ask("report", recording, "--reason", "io,shutdown")["exits"] > 0
    assert "'cpuuid'" in kvmpt("report", "-i", recording, "--reason", "io,cpuuid", status=2).stderr


def test_only_our_recordings_claim_a_split(last_lane):
    assert ask("report", last_lane / "two_vms/perf.data")["is_split"]
    assert not ask("report", last_lane / "perf_kvm_stat/perf.data")["is_split"]
