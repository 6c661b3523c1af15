// SPDX-License-Identifier: GPL-2.0
// What the scenes of causes_test.c share.
#pragma once

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../lib/errand_vm.h"
#include "../../lib/scene.h"

#define STALL_MS 2000
#define CGROUPS "/sys/fs/cgroup"
#define WEB1 CGROUPS "/web1"

enum { MAIN_CPU, VCPU_CPU, RECORDERS_CPU };

static char buffer[8 << 20] __attribute__((aligned(4096)));

#define OK(call) checked((long)(call), #call)

static long checked(long result, const char* call) {
    if (result < 0) err(1, "%s", call);
    return result;
}

static void let_it_last(void) { usleep(STALL_MS * 1000); }

static void run_on_vcpu(void (*errand)(void)) {
    begin_errand(ON_VCPU, errand);
    end_errands();
}

// The vCPU, and a request of its guest.
static void begin_on_both(void (*of_vcpu)(void), void (*of_request)(void)) {
    begin_errand(ON_IO_THREAD, of_request);
    begin_errand(ON_VCPU, of_vcpu);
}

static void run_on_both(void (*of_vcpu)(void), void (*of_request)(void)) {
    begin_on_both(of_vcpu, of_request);
    end_errands();
}

// What comes before this, such as making a disk, is no part of the scene.
static uint64_t scene_began;
static void begin_scene(void) { scene_began = perf_now(); }
