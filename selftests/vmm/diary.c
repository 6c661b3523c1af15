// SPDX-License-Identifier: GPL-2.0
#include "diary.h"

#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "guests.h"

static struct diary* diary_of(const struct vcpu* vcpu) {
    return (struct diary*)(vcpu->machine->ram + DIARY);
}

void diary_plan(const struct vcpu* vcpu, unsigned seed, int only) {
    struct diary* diary = diary_of(vcpu);
    diary->tsc_a_millisecond = CHECKED(ioctl(vcpu->fd, KVM_GET_TSC_KHZ, 0));
    srandom(seed);
    for (size_t i = 0; i < sizeof(diary->steps) / sizeof(diary->steps[0]); i++) {
        const int plant = only >= 0 ? only : (int)(random() % PLANTS);
        const bool is_long = only >= 0 || random() % 3;
        diary->steps[i] = (struct step){plant, is_long ? 600 + random() % 100 : 1 + random() % 50};
    }
}

static uint64_t tsc_offset_of(const struct vcpu* vcpu) {
    uint64_t offset = 0;
    const struct kvm_device_attr request = {
        .group = KVM_VCPU_TSC_CTRL, .attr = KVM_VCPU_TSC_OFFSET, .addr = (uintptr_t)&offset};
    CHECKED(ioctl(vcpu->fd, KVM_GET_DEVICE_ATTR, &request));
    return offset;
}

static uint64_t perf_time(const struct perf_event_mmap_page* clock, uint64_t tsc) {
    return clock->time_zero + (uint64_t)((__uint128_t)tsc * clock->time_mult >> clock->time_shift);
}

void diary_print_gaps(const struct vcpu* vcpu) {
    struct perf_event_attr dummy = {
        .type = PERF_TYPE_SOFTWARE, .size = sizeof(dummy), .config = PERF_COUNT_SW_DUMMY};
    const int event = (int)CHECKED(syscall(SYS_perf_event_open, &dummy, 0, -1, -1, 0));
    const struct perf_event_mmap_page* clock = mmap(NULL, 4096, PROT_READ, MAP_SHARED, event, 0);
    if (clock == MAP_FAILED || !clock->cap_user_time_zero) errx(1, "perf's clock is not the TSC");

    const struct diary* diary = diary_of(vcpu);
    const uint64_t offset = tsc_offset_of(vcpu);
    for (uint32_t i = 0; i < diary->gap_count; i++)
        printf("gap %lu %lu\n", perf_time(clock, diary->gaps[i].begin - offset),
               perf_time(clock, diary->gaps[i].end - offset));
}
