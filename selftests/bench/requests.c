// SPDX-License-Identifier: GPL-2.0
// Usage: requests read|pread|aio DISK COUNT
// A VMM whose guest halts at once. For each line of input, another thread reads from DISK, and
// prints the TSC ticks of a request.
#include <err.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/kvm.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <x86intrin.h>

enum { PAGE = 4096, HLT = 0xf4 };

static unsigned char rom[PAGE] __attribute__((aligned(PAGE)));
static unsigned char data[PAGE] __attribute__((aligned(PAGE)));
static int disk;
static long requests;
static aio_context_t context;
static long (*read_page)(void);

// A recorder learns of a VM by its first exit.
static void run_guest(void) {
    const int vm = ioctl(open("/dev/kvm", O_RDWR), KVM_CREATE_VM, 0);
    const struct kvm_userspace_memory_region below_4_gib = {
        .guest_phys_addr = (1UL << 32) - PAGE, .memory_size = PAGE, .userspace_addr = (__u64)rom};
    const struct kvm_ioeventfd kick = {.len = 1, .fd = eventfd(0, 0)};
    memset(rom, HLT, PAGE);
    if (ioctl(vm, KVM_SET_USER_MEMORY_REGION, &below_4_gib) || ioctl(vm, KVM_IOEVENTFD, &kick) ||
        ioctl(ioctl(vm, KVM_CREATE_VCPU, 0), KVM_RUN, 0))
        err(1, "run the guest");
}

static long by_read(void) { return read(disk, data, PAGE); }

static long by_pread(void) { return pread(disk, data, PAGE, 0); }

static long by_aio(void) {
    struct iocb request = {.aio_fildes = disk, .aio_buf = (__u64)data, .aio_nbytes = PAGE};
    struct iocb* list = &request;
    struct io_event result = {0};
    if (syscall(SYS_io_submit, context, 1, &list) == 1)
        syscall(SYS_io_getevents, context, 1, 1, &result, NULL);
    return result.res;
}

static void* make_requests(void* nothing) {
    while (getchar() == '\n') {
        const unsigned long long start = __rdtsc();
        for (long i = 0; i < requests; i++)
            if (read_page() != PAGE) err(1, "read");
        dprintf(STDOUT_FILENO, "%llu\n", (__rdtsc() - start) / requests);
    }
    return nothing;
}

int main(int count, char** words) {
    requests = count == 4 ? strtol(words[3], NULL, 10) : 0;
    if (requests < 1) errx(2, "usage: requests read|pread|aio DISK COUNT");
    read_page = strcmp(words[1], "read") == 0 ? by_read : by_pread;
    if (strcmp(words[1], "aio") == 0) read_page = by_aio;
    disk = open(words[2], O_RDONLY | O_DIRECT);
    if (disk < 0 || syscall(SYS_io_setup, 1, &context)) err(1, "%s", words[2]);

    run_guest();
    pthread_t thread = 0;
    return pthread_create(&thread, NULL, make_requests, NULL) || pthread_join(thread, NULL);
}
