// SPDX-License-Identifier: GPL-2.0
#include "faults.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

bool has_aux_pause(void) {
    static int answer = -1;

    if (answer < 0) answer = run("kvmpt doctor | grep 'by AUX pause'") == 0;
    return answer;
}

void set_cpu_online(int cpu, bool online) {
    must("echo %d >/sys/devices/system/cpu/cpu%d/online", online, cpu);
}

// Returns the last thread, which is a vCPU's.
static pid_t move_threads(pid_t pid, int cpu) {
    char path[64];
    pid_t last = 0;

    snprintf(path, sizeof(path), "/proc/%d/task", pid);
    DIR* threads = opendir(path);
    if (!threads) err(1, "%s", path);
    for (const struct dirent* entry = NULL; (entry = readdir(threads));)
        if (entry->d_name[0] != '.')
            move_to_cpu(last = (pid_t)strtol(entry->d_name, NULL, 10), cpu);
    closedir(threads);
    return last;
}

void move_guests(const struct scene* scene, int cpu) { move_threads(scene->guests, cpu); }

void kill_a_new_vm(useconds_t after) {
    const pid_t vmm = spawn("test-vmm -guest mixed -vcpus 2");

    usleep(after);
    finish(vmm, SIGKILL);
}

void reload_module(void) { must("/busybox/rmmod kvmpt && /busybox/insmod $RIG_MODULES/kvmpt.ko"); }

void reload_kvm_amd(void) {
    // A dead VM lets go of the module a moment later.
    WAIT_FOR(run("/busybox/rmmod kvm_amd") == 0);
    must("/busybox/insmod /modules/kvm?amd.ko");
}

static int open_sibling(enum foreign_use use, int cpu, int leader) {
    struct perf_event_attr attr = {
        .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_CPU_CLOCK, .sample_period = 5000000};

    if (use == SAMPLED) attr.sample_type = PERF_SAMPLE_AUX, attr.aux_sample_size = 1024;
    // It fires between our pause and the VM entry.
    if (use == STEERED) attr = steering("kvm/kvm_entry", RESUME_ON_SAMPLE);
    const int sibling = open_event(attr, -1, cpu, leader);
    if (sibling < 0 || ioctl(sibling, PERF_EVENT_IOC_SET_OUTPUT, leader)) err(1, "open a sibling");
    return sibling;
}

bool use_pt_like_another_program(const struct scene* scene, enum foreign_use use, int cpu) {
    if (use >= SAMPLED && !has_aux_pause()) return false;

    const pid_t vcpu = move_threads(scene->guests, cpu);
    const struct pt pt = pt_open((struct pt_options){.cpu = cpu,
                                                     .per_task = use == PER_TASK,
                                                     .pid = vcpu,
                                                     .watermark = use == UNMAPPED ? 65536 : 0});
    const int sibling = use == GROUPED || use >= SAMPLED ? open_sibling(use, cpu, pt.fd) : -1;
    for (int i = 0; i < 4; i++) {
        if (use == DISABLED || (sibling >= 0 && i == 0)) pt_restart(&pt);
        if (use == UNMAPPED && i == 2) munmap(pt.trace, pt.page->aux_size);
        advance_guests(scene, 5);
    }
    if (use != PER_TASK && use != UNMAPPED) wait_until_traced(cpu);
    // A sample that comes while the buffer is being unmapped hits a WARN, with or without the
    // module.
    if (sibling >= 0) close(sibling);
    pt_close(&pt);
    return true;
}

void start_sweep(const char* module, const char* function) {
    must("grep -m1 ' %s.\\[%s]' /proc/kallsyms", function, module);
    rig(RIG_SET_SWEEP, strtoull(output, NULL, 16));
}

void sweep(const struct scene* scene, const char* module, const char* function) {
    const uint64_t done = rig_total(RIG_SWEEPS), pmis = rig_total(RIG_PMIS);

    start_sweep(module, function);
    while (rig_total(RIG_SWEEPS) < done + 2) advance_guests(scene, 50);
    rig(RIG_SET_SWEEP, 0);
    fprintf(stderr, "# %lu PMIs in two sweeps of %s\n", rig_total(RIG_PMIS) - pmis, function);
}
