// SPDX-License-Identifier: GPL-2.0
#include "plants.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

// The vCPU's thread writes these before it wakes the thread that reads them.
static long delay_ms, hog_waits_ms;
static uint8_t* lazy_page;
static sem_t hog_may_run, lock_is_wanted, lock_is_held;
static pthread_mutex_t device_lock = PTHREAD_MUTEX_INITIALIZER;
static int faults;

static long milliseconds(void) {
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static inline __attribute__((always_inline)) void compute(void) {
    for (const long end = milliseconds() + delay_ms; milliseconds() < end;)
        for (int i = 0; i < 1000; i++)
            __asm__ volatile(".rept 64; rdtsc; .endr" : : : "rax", "rdx");
}

__attribute__((noinline)) static void disk_write_sector(void) { compute(); }

__attribute__((noinline)) static void serial_lock_device(void) {
    pthread_mutex_lock(&device_lock);
    pthread_mutex_unlock(&device_lock);
    __asm__ volatile("");  // keeps this frame
}

static void* serve_faults(void* unused) {
    for (struct uffd_msg fault; read(faults, &fault, sizeof(fault)) > 0;) {
        usleep(delay_ms * 1000);
        struct uffdio_zeropage page = {.range = {(uintptr_t)lazy_page, 4096}};
        CHECKED(ioctl(faults, UFFDIO_ZEROPAGE, &page));
    }
    return NULL;
}

static void* hog(void* unused) {
    while (sem_wait(&hog_may_run) == 0) {
        if (hog_waits_ms) usleep(hog_waits_ms * 1000);
        compute();
    }
    return NULL;
}

static void* hold_lock(void* unused) {
    while (sem_wait(&lock_is_wanted) == 0) {
        pthread_mutex_lock(&device_lock);
        sem_post(&lock_is_held);
        usleep(delay_ms * 1000);
        pthread_mutex_unlock(&device_lock);
    }
    return NULL;
}

static pthread_t start(void* (*job)(void*), const char* name) {
    pthread_t thread = 0;

    CHECKED(-pthread_create(&thread, NULL, job, NULL));
    pthread_setname_np(thread, name);
    return thread;
}

void plants_prepare(const struct machine* machine) {
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    CHECKED(sched_setaffinity(0, sizeof(here), &here));

    struct uffdio_api api = {.api = UFFD_API};
    lazy_page = machine->ram + LAZY_PAGE;
    struct uffdio_register lazy = {{(uintptr_t)lazy_page, 4096}, UFFDIO_REGISTER_MODE_MISSING};
    faults = (int)CHECKED(syscall(SYS_userfaultfd, O_CLOEXEC));
    CHECKED(ioctl(faults, UFFDIO_API, &api));
    CHECKED(ioctl(faults, UFFDIO_REGISTER, &lazy));

    sem_init(&hog_may_run, 0, 0), sem_init(&lock_is_wanted, 0, 0), sem_init(&lock_is_held, 0, 0);
    start(serve_faults, "pager");
    start(hold_lock, "iothread");
    CHECKED(-pthread_setschedparam(start(hog, "hog"), SCHED_FIFO, &(struct sched_param){1}));
}

static void raise_long_interrupt(void) {
    FILE* trigger = fopen("/sys/module/long_interrupt/parameters/milliseconds", "we");

    if (!trigger) err(1, "long_interrupt.ko");
    fprintf(trigger, "%ld", delay_ms);
    CHECKED(fclose(trigger));
}

void plant(struct step step) {
    delay_ms = step.milliseconds;
    // Time for the guest to halt.
    hog_waits_ms = step.plant == LATE_WAKE ? 50 : 0;
    switch (step.plant) {
        case SLOW_DEVICE: disk_write_sector(); break;
        case LONG_INTERRUPT: raise_long_interrupt(); break;
        case PREEMPTION:
        case LATE_WAKE: sem_post(&hog_may_run); break;
        case SLOW_FAULT:
        case FAULT_WITH_IRQS_OFF:
        case ANNOUNCED_FAULT: CHECKED(madvise(lazy_page, 4096, MADV_DONTNEED)); break;
        case HELD_LOCK:
            sem_post(&lock_is_wanted);
            sem_wait(&lock_is_held);
            serial_lock_device();
            break;
        default: break;
    }
}
