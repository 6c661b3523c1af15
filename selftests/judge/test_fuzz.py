# SPDX-License-Identifier: GPL-2.0
"""libFuzzer, from our own files and with a fixed seed. FUZZ_RUNS makes it longer."""
import os
import shutil

import pytest

from programs import TOP, run

SEEDS = {
    "reader": [
        "stream/exits-only",
        "labels/perf.data/data",
        "stalls_past_the_ration_are_summed/perf.data/data",
        "kcore_is_out_of_reach/perf.data/data",
    ],
    "netlink": ["records_come_in_batches/batch"],
}


@pytest.mark.parametrize("name, runs", [("reader", 1000), ("netlink", 50000)])
def test_fuzz(last_lane, tmp_path, name, runs):
    for number, seed in enumerate(SEEDS[name]):
        shutil.copy(last_lane / seed, tmp_path / str(number))
    runs = os.environ.get("FUZZ_RUNS", runs)
    done = run(
        TOP / f"build/sanitize/selftests/{name}_fuzz",
        "-seed=1",
        f"-runs={runs}",
        "-timeout=20",
        "-malloc_limit_mb=512",
        f"-artifact_prefix={last_lane}/",
        tmp_path,
    )
    assert f"Done {runs} runs" in done.stderr
