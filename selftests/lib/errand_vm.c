// SPDX-License-Identifier: GPL-2.0
#include "errand_vm.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <linux/kvm.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

enum { GUEST_CODE = 0x1000, TO_TOUCH = 0x2000 };

// It computes for some milliseconds, exits, and touches the pages that it has been told of.
extern const char errand_guest[], errand_guest_end[];
__asm__(
    ".pushsection .rodata\n"
    ".code32\n"
    "errand_guest: rdtsc\n"
    "mov %eax, %ebx\n"
    "1: rdtsc\n"
    "sub %ebx, %eax\n"
    "cmp $20000000, %eax\n"
    "jb 1b\n"
    "out %al, $0x10\n"
    "mov 0x2000, %esi\n"
    "2: cmp 0x2004, %esi\n"
    "jae 3f\n"
    "movb $1, (%esi)\n"
    "add 0x2008, %esi\n"
    "jmp 2b\n"
    "3: movl $0, 0x2004\n"
    "jmp errand_guest\n"
    "errand_guest_end:\n"
    ".code64\n"
    ".popsection");

struct errand_vm* vm;

static int checked(int result) {
    if (result < 0) err(1, "the errand VM");
    return result;
}

void put(const char* path, const char* text) {
    const int file = open(path, O_WRONLY | O_CLOEXEC);
    if (file < 0 || write(file, text, strlen(text)) < 0) err(1, "%s", path);
    close(file);
}

pid_t start_task(const char* name, int cpu) {
    char own_name[16];
    // It has its name from the start.
    prctl(PR_GET_NAME, own_name);
    prctl(PR_SET_NAME, name);
    const pid_t child = fork();
    if (child) prctl(PR_SET_NAME, own_name);
    if (child) return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    move_to_cpu(0, cpu);
    return 0;
}

void let_guest_touch(uint32_t address, uint32_t size, uint32_t page_size) {
    const uint32_t range[] = {address, address + size, page_size};
    memcpy(vm->ram + TO_TOUCH, range, sizeof(range));
}

static void* serve_io(void* nothing) {
    prctl(PR_SET_NAME, "io-thread");
    vm->threads[ON_IO_THREAD] = gettid();
    for (;;) {
        syscall(SYS_futex, &vm->errands[ON_IO_THREAD], FUTEX_WAIT, 0, NULL);
        if (!vm->errands[ON_IO_THREAD]) continue;
        vm->errands[ON_IO_THREAD]();
        vm->errands[ON_IO_THREAD] = NULL;
    }
    return NULL;
}

static int create_vcpu(void) {
    const int machine = checked(ioctl(checked(open("/dev/kvm", O_RDWR)), KVM_CREATE_VM, 0));
    // Where it is aligned for huge pages.
    vm->ram = mmap((void*)(1UL << 40), GUEST_RAM_SIZE, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(vm->ram, GUEST_RAM_SIZE, MADV_NOHUGEPAGE);
    memcpy(vm->ram + GUEST_CODE, errand_guest,
           (uintptr_t)errand_guest_end - (uintptr_t)errand_guest);
    checked(
        ioctl(machine, KVM_SET_USER_MEMORY_REGION,
              &(struct kvm_userspace_memory_region){0, 0, 0, GUEST_RAM_SIZE, (uintptr_t)vm->ram}));
    const int vcpu = checked(ioctl(machine, KVM_CREATE_VCPU, 0));
    struct kvm_sregs modes;
    checked(ioctl(vcpu, KVM_GET_SREGS, &modes));
    modes.cr0 |= 1;
    modes.cs = (struct kvm_segment){
        .limit = ~0U, .selector = 8, .type = 11, .present = 1, .db = 1, .s = 1, .g = 1};
    modes.ds = modes.cs;
    modes.ds.type = 3;
    modes.ss = modes.es = modes.ds;
    checked(ioctl(vcpu, KVM_SET_SREGS, &modes));
    checked(ioctl(vcpu, KVM_SET_REGS, &(struct kvm_regs){.rip = GUEST_CODE, .rflags = 2}));
    return vcpu;
}

// An errand ends only once the guest has run again, and has touched its pages.
__attribute__((noinline)) static void run_vcpu(int vcpu) {
    for (bool has_run_errand = false;;) {
        if (ioctl(vcpu, KVM_RUN, 0) < 0) continue;
        vm->threads[ON_VCPU] = gettid();
        if (has_run_errand) vm->errands[ON_VCPU] = NULL;
        has_run_errand = vm->errands[ON_VCPU];
        if (has_run_errand) vm->errands[ON_VCPU]();
    }
}

void start_errand_vm(const char* cgroup, int vcpus_cpu) {
    vm = mmap(NULL, sizeof(*vm), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    const pid_t child = start_task("web1", 0);
    if (!child) {
        char members[128];
        pthread_t thread = 0;
        snprintf(members, sizeof(members), "%s/cgroup.procs", cgroup);
        put(members, "0");
        pthread_create(&thread, NULL, serve_io, NULL);
        move_to_cpu(0, vcpus_cpu);
        run_vcpu(create_vcpu());
    }
    vm->pid = child;
    WAIT_FOR(__atomic_load_n(&vm->threads[ON_VCPU], __ATOMIC_ACQUIRE) && vm->threads[ON_IO_THREAD]);
}

void begin_errand(enum runner runner, void (*errand)(void)) {
    vm->errands[runner] = errand;
    syscall(SYS_futex, &vm->errands[runner], FUTEX_WAKE, 1);
}

void end_errands(void) { WAIT_FOR(!vm->errands[ON_VCPU] && !vm->errands[ON_IO_THREAD]); }

static bool is_stuck(pid_t thread) {
    char path[64], status[256] = "";
    snprintf(path, sizeof(path), "/proc/%1$d/task/%1$d/stat", thread);
    const int file = checked(open(path, O_RDONLY));
    checked((int)read(file, status, sizeof(status) - 1));
    close(file);
    return strstr(status, ") D ");
}

void wait_until_stuck(pid_t thread) { WAIT_FOR(is_stuck(thread)); }
