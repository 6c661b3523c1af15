# SPDX-License-Identifier: GPL-2.0
"""The judges look at what the tests on the emulated hosts left in build/test/KERNEL."""
import os

import pytest
from catalogue import CAPTURES, Catalogue, replayed
from programs import GOLDEN, PERFS, RESULTS, TOOLS, Perf, run, scenes_in

# No test asks a server but its own.
os.environ.pop("DEBUGINFOD_URLS", None)
KERNELS = os.environ.get("KERNELS", "6.1 6.12 newest").split()
# The catalogues that ran live, like newest/catalogue_with_pt.
LIVE_CATALOGUES = os.environ.get("CATALOGUES", "").split()
RAN_SLOW_SCENES = os.environ.get("EXTENT") == "all"
LEFT_OUT = os.environ.get("LEFT_OUT", "").split()
# The scenes that run on the last kernel alone.
ONCE = {
    *scenes_in("*", "ONCE"),
    *(scene for program in ("linux", "flight", "setup") for scene in scenes_in(program)),
}


def own_perf(kernel):
    return next((version for version in PERFS if kernel.endswith(version)), "6.12")


def is_wanted(test):
    """Each perf reads the last kernel's recordings, and only its own perf another kernel's."""
    if not KERNELS:
        return not {"lane", "last_lane", "perf"} & set(test.fixturenames)
    if test.get_closest_marker("slow_scene") and not RAN_SLOW_SCENES:
        return False
    chosen = test.callspec.params if hasattr(test, "callspec") else {}
    if chosen.get("name") in LEFT_OUT:
        return False
    kernel = chosen.get("lane", KERNELS[-1])
    if kernel == KERNELS[-1]:
        return True
    if "vmx" in test.name and not RAN_SLOW_SCENES:
        return False
    return chosen.get("name") not in ONCE and chosen.get("perf") in (None, own_perf(kernel))


def pytest_configure(config):
    config.addinivalue_line("markers", "slow_scene: judges what the usual lane leaves out")


def pytest_collection_modifyitems(items):
    items[:] = filter(is_wanted, items)


@pytest.fixture(params=KERNELS)
def lane(request):
    return RESULTS / request.param


@pytest.fixture(params=[*CAPTURES, *LIVE_CATALOGUES])
def catalogue(request, tmp_path_factory):
    if request.param in CAPTURES:
        return replayed(request.param, tmp_path_factory.getbasetemp())
    return Catalogue(RESULTS / request.param)


@pytest.fixture
def last_lane():
    """For the scenes that are the same on every kernel, and so run on one."""
    return RESULTS / KERNELS[-1]


@pytest.fixture(params=PERFS, ids="perf-{}".format)
def perf(request, tmp_path):
    return Perf(request.param, tmp_path)


@pytest.fixture
def lanes_perf(lane, tmp_path):
    """For slow checks."""
    return Perf(own_perf(lane.name), tmp_path)


@pytest.fixture
def last_perf(last_lane, tmp_path):
    return Perf(own_perf(last_lane.name), tmp_path)


@pytest.fixture(scope="session")
def golden(tmp_path_factory):
    """The recordings of 0.1.0. Copy one before changing it."""
    directory = tmp_path_factory.mktemp("golden")
    run("tar", "-xf", GOLDEN / "format-1.tar.xz", "-C", directory)
    return directory


@pytest.fixture(scope="session")
def golden_chains(tmp_path_factory):
    """The recordings of 0.2.0. Copy one before changing it."""
    directory = tmp_path_factory.mktemp("golden-chains")
    run("tar", "-xf", GOLDEN / "format-1-chains.tar.xz", "-C", directory)
    return directory


@pytest.fixture(scope="session")
def many(tmp_path_factory):
    """A made-up service's files, with 1,000 catches of 500 VMs. Copy them before changing them."""
    recording = tmp_path_factory.mktemp("many") / "perf.data"
    run(TOOLS / "many_catches", recording, 1000, 16)
    return recording
