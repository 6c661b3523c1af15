# SPDX-License-Identifier: GPL-2.0
"""Runs kvmpt and stock perf on this machine."""
import collections
import json
import os
import pathlib
import re
import subprocess

TOP = pathlib.Path(__file__).resolve().parents[2]
RESULTS = TOP / "build/test"
TOOLS = TOP / "build/dev/selftests"
GOLDEN = TOP / "selftests/golden"
SAMPLES = TOP.parent / "shared/samples"
KVMPT = os.environ.get("KVMPT", TOP / "build/dev/kvmpt")
PERFS = {name: TOP / f"build/deps/perf-{name}/usr/bin/perf" for name in ("6.1", "6.12", "newest")}


def run(*command, status=0, **options):
    done = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        errors="replace",
        timeout=900,
        **options
    )
    assert done.returncode == status, done.stderr[-2000:]
    return done


def kvmpt(*arguments, **options):
    return run(KVMPT, *arguments, **options)


def ask(command, recording, *arguments, **options):
    return json.loads(kvmpt(command, "--json", "-i", recording, *arguments, **options).stdout)


def scenes_in(program, macro="SCENE|ONCE"):
    sources = (path.read_text() for path in TOP.glob(f"selftests/host/{program}_test.c"))
    return re.findall(rf"^(?:{macro})\((\w+)\)", "".join(sources), re.M)


def is_debug(lane):
    return lane.name.startswith("debug")


def walk(calls):
    for call in calls:
        yield call
        yield from walk(call["children"])


def ftrace_exits(path):
    """Each thread's (vCPU, reason) in order, as the kernel's own tracepoint gave them."""
    exits = collections.defaultdict(list)
    pattern = r"-(\d+) +\[.* kvm_exit: vcpu (\d+) reason (\w+(?: FAILED_VMENTRY)?)"
    for tid, vcpu, reason in re.findall(pattern, path.read_text()):
        exits[tid].append((vcpu, reason))
    return exits


class Perf:
    """Stock perf with a home of its own, so that no cache carries over."""

    def __init__(self, version, home):
        self.version, self.home = version, home
        self.env = {"HOME": str(home), "PATH": os.environ["PATH"], "PERF_PAGER": "cat"}

    def command(self, recording):
        # The recordings were moved after they were made.
        images = recording / "images"
        return [PERFS[self.version], *(["--buildid-dir", images] if images.exists() else [])]

    def run(self, *arguments, **options):
        return run(PERFS[self.version], *arguments, env=self.env, cwd=self.home, **options)

    def read(self, tool, recording, *arguments, may_warn=False):
        done = run(*self.command(recording), tool, "-i", recording, *arguments, env=self.env)
        assert may_warn or done.stderr == "", done.stderr[-2000:]
        return done.stdout

    def script(self, recording, *arguments, **options):
        return self.read("script", recording, *arguments, **options)

    def exits(self, recording):
        """As ftrace_exits(), from a recording."""
        exits = collections.defaultdict(list)
        text = self.script(recording, "--no-itrace", "-F", "trace:tid,event,trace", may_warn=True)
        pattern = r"(\d+) +kvm:kvm_exit: vcpu (\d+) reason (\w+(?: FAILED_VMENTRY)?)"
        for tid, vcpu, reason in re.findall(pattern, text):
            exits[tid].append((vcpu, reason))
        return exits

    def kvm_stat(self, recording):
        plain = [] if self.version == "6.1" else ["--stdio"]
        done = self.run("kvm", "-i", recording, "stat", "report", *plain)
        rows = re.findall(r"^ *(\S+(?: excp)?) +(\d+) +[\d.]+%", done.stdout + done.stderr, re.M)
        return {reason: int(count) for reason, count in rows}
