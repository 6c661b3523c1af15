# SPDX-License-Identifier: GPL-2.0
"""Stock perf reads what kvmpt record wrote, and agrees with the kernel."""
import collections
import re

import pytest

from programs import ask, ftrace_exits, scenes_in

FAULTS = scenes_in("fault")


def paired(report):
    counts = collections.Counter()
    for row in report["rows"]:
        counts[row["reason"]] += row["paired"]
    return +counts


def test_handlers_lie_between_exit_and_entry(lane, perf):
    text = perf.script(
        lane / "two_vms/perf.data",
        "--itrace=be",
        "--comms",
        "test-vmm",
        "-F",
        "hw:tid,ip,sym",
        "-F",
        "trace:tid,event,trace",
    )
    assert "trace error" not in text and "tenant_secret" not in text
    handlers = {
        "io": "io_interception",
        "npf": "npf_interception",
        "cpuid": "kvm_emulate_cpuid",
        "hlt": "kvm_emulate_halt",
        "msr": ("svm_get_msr", "svm_set_msr"),
    }
    owed, seen = {}, 0
    for tid, rest in re.findall(r"^ *(\d+) +(.*)$", text, re.M):
        if rest.startswith("kvm:kvm_exit"):
            owed[tid] = handlers.get(rest.split()[-1])
        elif rest.startswith("kvm:kvm_entry"):
            assert owed.get(tid) is None
        elif owed.get(tid) and rest.endswith(owed[tid]):
            owed[tid], seen = None, seen + 1
    threads = ftrace_exits(lane / "two_vms/ftrace").values()
    assert seen == sum(reason in handlers for exits in threads for _, reason in exits) > 0


@pytest.mark.parametrize("name", ["two_vms", "vmx_exits"])
def test_records_equal_the_kernels(lane, perf, name):
    kernels = ftrace_exits(lane / name / "ftrace")
    assert len(kernels) == (4 if name == "two_vms" else 1)
    assert perf.exits(lane / name / "perf.data") == kernels


def test_kvm_stat_counts_all_but_the_last_exits(lane, perf):
    threads = ftrace_exits(lane / "two_vms/ftrace").values()
    expected = collections.Counter(reason for exits in threads for _, reason in exits[:-1])
    assert perf.kvm_stat(lane / "two_vms/perf.data") == expected


@pytest.mark.parametrize("name", ["linux_guest", "vmx_secrets", "perf_kvm_stat"])
def test_report_pairs_as_kvm_stat_does(lane, perf, name):
    recording = lane / name / "perf.data"
    assert paired(ask("report", recording)) == perf.kvm_stat(recording) != {}


def test_vmx_has_each_kind_of_exit(lane):
    reasons = {row["reason"] for row in ask("report", lane / "vmx_exits/perf.data")["rows"]}
    assert {
        "IO_INSTRUCTION",
        "CPUID",
        "MSR_READ",
        "HLT",
        "EPT_VIOLATION",
        "EPT_MISCONFIG",
        "INVALID_STATE",
    } <= reasons


def test_vmx_pauses_at_each_entry_and_resumes_at_its_exit(lane):
    log = re.findall(
        r"kvm_entry|kvm_exit|stand-in st\w+", (lane / "vmx_pause_order/ftrace").read_text()
    )
    # The module's probes were there first, so they run before the kernel's own.
    order = ["stand-in stop", "kvm_entry", "stand-in start", "kvm_exit"]
    assert len(log) > 4 * 160 and log == order * (len(log) // 4)


@pytest.mark.parametrize("name", FAULTS + ["mix"])
def test_recording_opens_after_a_fault(lane, perf, name):
    recording = lane / name / "perf.data"
    report, exits = ask("report", recording), sum(map(len, perf.exits(recording).values()))
    assert exits == report["exits"] or report["slower_than_ns"]


@pytest.mark.parametrize(
    "name",
    [
        "vmm_is_deleted_or_in_a_chroot",
        "snapshot",
        "hybrid_cpus_get_common_settings",
        "compressed",
        "linux_guest",
    ],
)
def test_trace_decodes_without_error(lane, lanes_perf, name):
    assert "trace error" not in lanes_perf.script(
        lane / name / "perf.data", "--itrace=e", "-F", "trace:"
    )


def test_full_buffer_derails_perf_only_at_the_marked_gaps(lane, perf):
    recording = lane / "full_buffer_on_each_cpu/perf.data"
    fields = "-F", "synth:cpu,event", "-F", "trace:"
    text = perf.script(recording, "--itrace=ep", *fields, may_warn=True)
    assert text.count("code 8:") == ask("report", recording)["losses"]["trace_full"]
    for cpu in range(2):
        events = "".join(re.findall(rf"(?:\[00{cpu}\] +|cpu {cpu} .* code )(psb|6|8):", text))
        # After a gap that began in a pause, perf overlooks interrupts up to the next PSB.
        assert "psb" in events and len(re.findall("6[68]*", events)) <= events.count("8")


def test_call_trace(lane, perf):
    # Not the exit's handler: that is called through a retpoline, and perf names the thunk.
    calls = perf.script(lane / "model/perf.data", "--call-trace").split()
    assert calls.count("kvm_cpuid") == 2 * 10


def test_snapshot_is_saved_on_the_signal_and_at_the_end(lane, perf):
    dump = perf.read("report", lane / "snapshot/perf.data", "--stats")
    assert int(re.search(r"AUXTRACE events: +(\d+)", dump)[1]) == 2 * 2


def test_perf_follows_kernel_code_that_came_and_went(lane, perf):
    # By address, since perf may give new code the name of an older neighbour.
    recording = lane / "kernel_code_changes/perf.data"
    events = perf.script(recording, "--no-itrace", "--show-bpf-events", "-F", "trace:")
    new = re.findall(r"addr (\w+) len (\d+) .* name (?:slow_nic_interrupt|\w+_passing)", events)
    new = {range(int(start, 16), int(start, 16) + int(size)) for start, size in new}
    wanted = ",".join([hex(code.start) for code in new] + ["trace_event_raw_event_kvm_pio"])
    fields = "-F", "hw:sym,ip", "-F", "trace:"
    # It warns of code that no recording has: that of other programs, and a module's init.
    text = perf.script(
        recording, "--itrace=be", "-S", wanted, "--addr-range", "256", *fields, may_warn=True
    )
    branches = {int(ip, 16) for ip in re.findall(r"^ *(ffff\w{12}) ", text, re.M)}
    assert [any(ip in code for ip in branches) for code in new] == [True, True]
    assert "trace_event_raw_event_kvm_pio" in text and "code 6:" not in text
