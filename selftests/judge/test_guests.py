# SPDX-License-Identifier: GPL-2.0
"""What stock perf makes of the guests in a recording."""
import collections
import re
import struct

import pytest

from programs import PERFS, TOOLS, TOP, ask, kvmpt, run, walk

CODE, RAM = 0xFFFFC0DE40000000, 0x2BD00000
USER = CODE & 0x7FFFFFFFFFFF
SCRATCH, MMIO = 0x80000, 0xB0000


def labels(perf, recording):
    """The (VM, vCPU) labels that each thread's exits have."""
    found = collections.defaultdict(set)
    text = perf.script(recording, "-F", "trace:machine_pid,vcpu,pid,tid,event,trace")
    for vm, vcpu, pid, tid, own in re.findall(
        r"^(?:VM: *(\d+) +VCPU:(\S+))? +(\d+)/(\d+) +kvm:kvm_exit: vcpu (\d+)", text, re.M
    ):
        assert vm in ("", pid) and (vcpu == "" or int(vcpu) == int(own))
        found[pid, tid].add((vm, vcpu))
    return found


def test_every_exit_has_its_vm_and_vcpu(last_lane, perf):
    found = labels(perf, last_lane / "labels/perf.data")
    assert all(vm for one in found.values() for vm, _ in one)
    assert {int(vcpu) for one in found.values() for _, vcpu in one} == {0, 100, 200}
    assert len(found) == 3 + 3 + 2 + 2 + 1


def test_our_reader_keeps_vms_apart(last_lane):
    vms = collections.defaultdict(set)
    for row in ask("report", last_lane / "labels/perf.data")["rows"]:
        vms[row["vm"]["name"]].add((row["vm"]["pid"], row["vm"]["index"], row["vcpu"]))
    assert {name: len(vcpus) for name, vcpus in vms.items()} == {
        "sparse": 3,
        "moving": 1,
        "twins": 2,
        "left": 1,
        "right": 1,
        "reused0": 1,
        "reused1": 1,
    }
    assert vms["reused0"] == vms["reused1"] and vms["left"] != vms["right"]


@pytest.mark.slow_scene
def test_exits_past_the_limit_have_no_label(last_lane, perf):
    found = labels(perf, last_lane / "more_vcpus_than_labels/perf.data")
    assert collections.Counter(one == {("", "")} for one in found.values()) == {
        False: 8192,
        True: 8,
    }


def is_clock_reading(data, at):
    """After 278 s, the host's clock has the digits of a guest's address, a byte further down."""
    is_tsc_packet = data[at - 3] == 0x19 and data.startswith(b"\x02\x73", at + 5)
    is_record_time = at % 8 == 2 and data.startswith(b"\0\0\0", at + 3)
    return is_tsc_packet or is_record_time


def has_word(data, word):
    places = (found.start() for found in re.finditer(re.escape(word), data))
    return any(len(word) == 8 or not is_clock_reading(data, at) for at in places)


def guest_values_in(recording):
    words = [
        struct.pack("<Q", value) for value in (RAM, RAM + SCRATCH + 8, RAM + MMIO, RAM + MMIO + 4)
    ]
    words += [struct.pack("<Q", base)[3:] for base in (CODE, USER + RAM)]
    files = [path.read_bytes() for path in recording.rglob("*") if path.is_file()]
    return [word for word in words if any(has_word(data, word) for data in files)]


@pytest.mark.parametrize(
    "default, opted_in", [("secrets", "guest_state"), ("vmx_secrets", "vmx_exits")]
)
def test_guest_addresses_are_there_only_on_request(lane, default, opted_in):
    assert guest_values_in(lane / default / "perf.data") == []
    assert len(guest_values_in(lane / opted_in / "perf.data")) >= 4


@pytest.mark.parametrize("name", ["guest_state", "vmx_exits"])
def test_guest_state(lane, perf, name):
    text = perf.script(lane / name / "perf.data", "--no-itrace", "-F", "trace:event,trace")
    states = re.findall(
        r"guest_state: .* reason (\w+) rip (\w+) cr3 (\w+) cpl (\d) qualification (\w+)", text
    )
    assert len(states) == text.count("kvm:kvm_exit") > 100
    assert {(int(rip, 16) >> 24, int(cr3, 16), cpl) for _, rip, cr3, cpl, _ in states} == {
        (CODE >> 24, RAM, "0")
    }
    ports = {int(state[4], 16) >> 16 for state in states if state[0] in ("io", "IO_INSTRUCTION")}
    assert ports == {0x10, 0x11}


@pytest.mark.parametrize("name", ["guest_state", "vmx_exits"])
def test_fault_addresses(lane, perf, name):
    recording = lane / name / "perf.data"
    text = perf.script(
        recording, "--no-itrace", "-F", "sw:event,addr,phys_addr,data_src,ip", "-F", "trace:"
    )
    faults = {
        (int(line.split()[-1], 16), re.search(r"OP (\w+)", line)[1]): int(line.split()[1], 16)
        for line in text.splitlines()
        if "guest-faults" in line
    }
    assert {(RAM + SCRATCH + 8, "STORE"), (RAM + MMIO + 4, "LOAD"), (RAM + MMIO, "STORE")} <= set(
        faults
    )
    assert "EXEC" in {operation for _, operation in faults}
    assert faults[RAM + SCRATCH + 8, "STORE"] == (
        USER + RAM + SCRATCH + 8 if name == "vmx_exits" else 0
    )
    assert f" {RAM + MMIO:x}" in perf.script(recording, "--no-itrace", "-F", "+addr,+phys_addr")
    assert f"{RAM + MMIO:016x}" in perf.read(
        "report", recording, "--stdio", "--mem-mode", "--sort", "symbol,phys_daddr"
    )
    report = ask("report", recording)
    assert int(report["pages"][0]["address"], 16) == RAM + SCRATCH
    assert {(int(one["address"], 16), one["writes"] > 0) for one in report["mmio"]} == {
        (RAM + MMIO, True),
        (RAM + MMIO + 4, False),
    }


def test_guest_code_decodes_in_host_time(lane, perf):
    recording = lane / "guest_code/perf.data"
    text = perf.script(
        recording,
        "--guest-code",
        "--itrace=ce",
        "--ns",
        "-F",
        "hw:time,ip,sym,addr",
        "-F",
        "trace:time,event",
    )
    assert "trace error" not in text
    steps = re.findall(
        r"^ *([\d.]+):.* (kvm:kvm_entry|tenant_secret|kvm:kvm_exit|kvm_io_bus_write)(?::|$)",
        text,
        re.M,
    )
    story = " ".join(name for _, name in steps)
    assert story.count("kvm:kvm_entry tenant_secret kvm:kvm_exit") > 2900
    assert story.count("kvm:kvm_exit kvm_io_bus_write") == 3000
    packets = run(TOOLS / "list_packets", recording).stdout
    assert " VMCS " in packets and " TSC 0x12345" not in packets


def test_host_calls_are_followed_between_traced_guest_runs(lane):
    text = kvmpt("explain", "-i", lane / "guest_code/perf.data", "--folded").stdout
    assert "run_rounds" in text and "does not fit" not in text


def guest_symbols(perf, recording):
    names = {str(row["vm"]["pid"]): row["vm"]["name"] for row in ask("report", recording)["rows"]}
    fields = ["-F", "trace:pid,event,trace", "-F", "sw:event,ip,sym"]
    text = perf.script(recording, "--no-itrace", *fields, may_warn=True)
    found = collections.defaultdict(collections.Counter)
    pattern = r"^ *(\d+) +kvmpt:guest_state: .* reason (\w+) .*\n.*guest-rips: .* (\S+)$"
    for pid, reason, symbol in re.findall(pattern, text, re.M):
        found[names[pid]][reason, symbol] += 1
    return found


def test_each_guest_has_only_its_own_symbols(last_lane, perf):
    found = guest_symbols(perf, last_lane / "guest_kernels/perf.data")
    # Whether a timer fires in so short a run is chance.
    assert {vm: {name for _, name in seen} - {f"{vm}_on_timer"} for vm, seen in found.items()} == {
        "alpha": {"alpha_guest_mixed"},
        "beta": {"beta_guest_mixed"},
        "windows": {"[unknown]"},
        "wrong": {"[unknown]"},
    }


def test_linux_guests_exits_have_its_kernels_names(last_lane, perf):
    seen = guest_symbols(perf, last_lane / "linux_guest/perf.data")["linux"]
    commonest = [key for key, _ in seen.most_common(20)]
    assert {("io", "pci_conf1_read"), ("msr", "native_write_msr")} <= set(commonest)


def test_build_ids(last_lane, perf):
    recording = last_lane / "guest_kernels/perf.data"
    listed = perf.read("buildid-list", recording)
    assert (
        "[kernel.kallsyms]" in listed
        and "test-vmm" in listed
        and "[guest.kernel.kallsyms." in listed
    )
    perf.run("inject", "-b", "-i", recording, "-o", "injected")
    assert perf.exits(perf.home / "injected") == perf.exits(recording)

    archive = next(PERFS[perf.version].parents[1].glob("lib*/perf*-core/perf-archive"))
    run("ln", "-s", recording, perf.home / "perf.data")
    run(
        archive,
        cwd=perf.home,
        env={
            **perf.env,
            "PATH": f"{PERFS[perf.version].parent}:/usr/bin:/bin",
            "PERF_BUILDID_DIR": recording / "images",
        },
    )
    assert "test-vmm" in run("tar", "-tf", perf.home / "perf.data.tar.bz2").stdout


def test_compression(last_lane, perf):
    recording = last_lane / "compressed/perf.data"
    assert sum(map(len, perf.exits(recording).values())) == ask("report", recording)["exits"] > 1600
    assert "COMPRESSED events" in perf.read("report", recording, "--stats")


@pytest.mark.parametrize("name", ["stream", "exits-only"])
def test_perf_reads_a_stream(last_lane, perf, name):
    stream = last_lane / "stream" / name
    done = run(
        "sh",
        "-c",
        'cat "$1" | "$0" script --itrace=e -F +machine_pid,+vcpu -i -',
        PERFS[perf.version],
        stream,
        env=perf.env,
    )
    assert (
        len(re.findall(r"^VM:.*kvm:kvm_exit", done.stdout, re.M))
        == ask("report", stream)["exits"]
        > 400
    )
    assert name == "stream" or done.stderr == ""


def test_our_commands_read_a_stream(last_lane):
    def piped(*arguments):
        return run(
            "sh",
            "-c",
            'cat "$0" | "$@" -i -',
            last_lane / "stream/stream",
            TOP / "build/dev/kvmpt",
            *arguments,
        ).stdout

    assert "clean" in piped("verify")
    assert (
        piped("explain", "--json")
        == kvmpt("explain", "--json", "-i", last_lane / "stream/stream").stdout
    )
    explained = ask("explain", last_lane / "stream/stream", "--reason", "io", "--slowest", "9")
    names = {call["name"] for call in walk(explained["exits"][0]["calls"])}
    assert {"io_interception", "run_rounds"} <= names
