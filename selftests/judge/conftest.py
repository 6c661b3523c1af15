# SPDX-License-Identifier: GPL-2.0
"""The judges look at what the tests on the emulated hosts left in build/test/KERNEL."""
import os

import pytest

from programs import PERFS, RESULTS, Perf

KERNELS = os.environ.get("KERNELS", "6.1 6.12").split()


@pytest.fixture(params=KERNELS)
def lane(request):
    return RESULTS / request.param


@pytest.fixture
def last_lane():
    return RESULTS / KERNELS[-1]


@pytest.fixture(params=PERFS, ids="perf-{}".format)
def perf(request, tmp_path):
    return Perf(request.param, tmp_path)


@pytest.fixture
def lanes_perf(lane, tmp_path):
    """For slow checks: each lane gets one of the two."""
    return Perf("6.1" if lane.name.endswith("6.1") else "6.12", tmp_path)
