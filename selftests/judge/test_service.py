# SPDX-License-Identifier: GPL-2.0
"""The service's file, as people save and type it."""
import os

import pytest
from programs import TOP, kvmpt

BOM = "\ufeff"


def check(tmp_path, text, status=0, encoding="utf-8", **variables):
    (tmp_path / "kvmpt").write_bytes(text.encode(encoding))
    env = {**os.environ, **variables}
    done = kvmpt("service", "--check", "--file", tmp_path / "kvmpt", status=status, env=env)
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    "text",
    [
        'KVMPT_OPTIONS="--slower-than 5ms --keep 2GiB"\n',
        'export KVMPT_OPTIONS="--slower-than 5ms --keep 2GiB"',
        BOM + 'KVMPT_OPTIONS="--slower-than 5ms --keep 2GiB"\r\n',
        'KVMPT_OPTIONS="--slower-than 5 ms --keep 2 GiB"\n',
        'export\u00a0KVMPT_OPTIONS="--slower-than\u00a05ms --keep 2\u00a0GiB"\n',
        "KVMPT_OPTIONS='--slower-than=5 ms --keep=2G'  # it's ours\n",
        "  KVMPT_OPTIONS = --slower-than 5ms \\\r\n  --keep 2GiB\r\n",
        'KVMPT_OPTIONS="--slower-than 5ms \\\n --keep 2GiB\n --vm \'web 1\'"\n',
        '# KVMPT_OPTIONS="--keep 1G"\nTMPDIR=/srv\nKVMPT_OPTIONS=\n'
        + 'KVMPT_OPTIONS="--slower-than 5ms --keep 2G"',
    ],
)
def test_options_as_saved(tmp_path, text):
    assert "stalls over 5.00ms and keeps 2 GiB" in check(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    ["", "KVMPT_OPTIONS=\n", 'KVMPT_OPTIONS=""\n', 'KVMPT_OPTIONS="--metrics /tmp/kvmpt.prom"\n']
    + [(TOP / "packaging/kvmpt.default").read_text()],
)
def test_service_is_always_a_bounded_flight_recorder(tmp_path, text):
    assert "stalls over 10.0ms and keeps 1 GiB" in check(tmp_path, text)


def test_unit_may_still_set_the_options(tmp_path):
    assert "keeps 3 GiB, by the environment" in check(tmp_path, "", KVMPT_OPTIONS="--keep 3G")


@pytest.mark.parametrize(
    "text, message",
    [
        ('KVMPT_OPTIONS="--snapshot"', "flight recorder"),
        ('KVMPT_OPTIONS="--max-size 1G"', "Use --keep"),
        ('KVMPT_OPTIONS="-o /tmp/other"', "Take -o out"),
        ('KVMPT_OPTIONS="--keep 2G reboot"', "'reboot' is no option"),
        ('KVMPT_OPTIONS="--slower-than 5"', "no unit"),
        ('KVMPT_OPTIONS="--keep 10"', "too small"),
        ('KVMPT_OPTIONS="--metrics /no/such/kvmpt.prom"', "there is no directory"),
        ('KVMPT_OPTIONS="--guest-kernel 1=/no/such/file"', "/no/such/file"),
        ('KVMPT_OPTIONS="--kep 2G"', "--kep"),
        ('KVMPT_OPTIONS="--aux-size 3M"', "power of two"),
        ("KVMPT_OPTIONS=\u201c--keep 2G\u201d", "plain quotes"),
        ('\nKVMPT_OPTIONS="--keep 2G\n', "line 2: its quote is never closed"),
        ('KVMPT_OPTION="--keep 2G"', "KVMPT_OPTION is not KVMPT_OPTIONS"),
        ("# mine\n\n--keep 2G\n", "line 3: it sets no variable"),
    ],
)
def test_faulty_file_is_refused_by_its_cause(tmp_path, text, message):
    assert message in check(tmp_path, text, status=2)


def test_utf_16_is_refused_by_name(tmp_path):
    assert "UTF-8" in check(tmp_path, 'KVMPT_OPTIONS="--keep 2G"', status=2, encoding="utf-16")
