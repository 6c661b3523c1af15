// SPDX-License-Identifier: GPL-2.0
// test-vmm: runs small guests. It prints the TSC ticks per round, over all vCPUs.
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>
#include <x86intrin.h>

#include "diary.h"
#include "oddities.h"
#include "plants.h"

static const char usage[] =
    "Usage: test-vmm [OPTION...]\n"
    "  -guest NAME   io (the default), cpuid, mixed, timer, halt, working, napping, planted,\n"
    "                clocked, idle or trap\n"
    "  -pace N       turns of the working guest's loop, or nanoseconds of a nap\n"
    "  -seed N, -plant N  what the clocked guest goes through: a mix, or one kind\n"
    "  -no-irqchip   the VMM does the halting; KVM has no APIC, and the guest no timer\n"
    "  -offline      each vCPU waits for a start-up IPI after its first round\n"
    "  -rounds N     for each vCPU; the default is no end\n"
    "  -warm-up N    so many rounds in all are left out of the ticks that it prints\n"
    "  -vms N, -vcpus N, -id-step N\n"
    "  -in-turn      each vCPU is created only when the one before it has finished\n"
    "  -threads N    each vCPU moves through N threads\n"
    "  -place HEX    see machine.h\n"
    "  -tsc HEX      the guest's TSC starts here\n"
    "  -bad-entry    ends with a VM entry that fails\n"
    "  -progress FILE  keeps the count of rounds there, as 64 bits\n"
    "  -ram rwxs:FILE, -move-arguments KIND  see oddities.h\n"
    "  -name NAME    is for others to read\n"
    "  -stay         stops itself at the end, so that they still can";

static uint64_t start;  // of the rounds that are timed

static struct {
    void (*guest)(uint8_t*);
    long rounds, vms, vcpus, id_step, threads, seed, plant, pace, warm_up;
    uint64_t place, tsc;
    const char *ram, *move_arguments;
    bool in_turn, bad_entry, stay, no_irqchip, offline;
} options = {.guest = guest_io,
             .rounds = LONG_MAX,
             .vms = 1,
             .vcpus = 1,
             .id_step = 1,
             .threads = 1,
             .plant = -1,
             .place = 0x10000000};

static uint64_t unwatched, *progress = &unwatched;
static pthread_barrier_t all_created;

__attribute__((noinline)) static bool handle_port(const struct vcpu* vcpu) {
    const struct kvm_run* run = vcpu->run;

    if (run->io.port == PORT_DROP_SCRATCH)
        madvise(vcpu->machine->ram + SCRATCH, 4096, MADV_DONTNEED);
    if (run->io.port == PORT_PLANT) plant(*(const struct step*)((char*)run + run->io.data_offset));
    if (options.offline)
        CHECKED(
            ioctl(vcpu->fd, KVM_SET_MP_STATE, &(struct kvm_mp_state){KVM_MP_STATE_INIT_RECEIVED}));
    return run->io.port == PORT_ROUND;
}

static void* run_rounds(void* argument) {
    const struct vcpu* vcpu = argument;

    ((struct diary*)(vcpu->machine->ram + DIARY))->pace = options.pace;
    if (options.guest == guest_clocked) diary_plan(vcpu, options.seed, (int)options.plant);
    if (options.guest == guest_planted || options.guest == guest_clocked)
        plants_prepare(vcpu->machine);
    for (long round = 0; round < options.rounds;) {
        if (ioctl(vcpu->fd, KVM_RUN, 0) < 0 && errno != EINTR) err(1, "KVM_RUN");
        const uint32_t reason = vcpu->run->exit_reason;
        if (reason == KVM_EXIT_IO && handle_port(vcpu)) {
            round++;
            if (__atomic_add_fetch(progress, 1, __ATOMIC_RELAXED) == (uint64_t)options.warm_up)
                start = __rdtsc();
        } else if (reason == KVM_EXIT_HLT) {
            pause();  // no interrupt ever comes
        } else if (reason != KVM_EXIT_IO && reason != KVM_EXIT_MMIO && reason != KVM_EXIT_INTR) {
            errx(1, "unexpected exit %u", reason);
        }
    }
    if (options.guest == guest_clocked) diary_print_gaps(vcpu);
    return NULL;
}

// VMX refuses to inject an interrupt into a guest that has them disabled.
static void fail_an_entry(const struct vcpu* vcpu) {
    struct kvm_regs registers;
    CHECKED(ioctl(vcpu->fd, KVM_GET_REGS, &registers));
    registers.rflags = 2;
    CHECKED(ioctl(vcpu->fd, KVM_SET_REGS, &registers));
    struct kvm_vcpu_events events;

    CHECKED(ioctl(vcpu->fd, KVM_GET_VCPU_EVENTS, &events));
    events.interrupt.injected = 1, events.interrupt.nr = 0x40;
    CHECKED(ioctl(vcpu->fd, KVM_SET_VCPU_EVENTS, &events));
    CHECKED(ioctl(vcpu->fd, KVM_RUN, 0));
    if (vcpu->run->exit_reason != KVM_EXIT_FAIL_ENTRY) errx(1, "the entry did not fail");
}

static void* run_vcpu(void* vcpu) {
    if (!options.in_turn) pthread_barrier_wait(&all_created);
    for (long i = 1; i < options.threads; i++) {
        pthread_t thread = 0;
        CHECKED(-pthread_create(&thread, NULL, run_rounds, vcpu));
        pthread_join(thread, NULL);
    }
    run_rounds(vcpu);
    if (options.bad_entry) fail_an_entry(vcpu);
    return NULL;
}

static void choose_guest(const char* name) {
    static const struct {
        const char* name;
        void (*code)(uint8_t*);
    } guests[] = {
        {"io", guest_io},           {"cpuid", guest_cpuid},     {"mixed", guest_mixed},
        {"timer", guest_timer},     {"halt", guest_halt},       {"planted", guest_planted},
        {"clocked", guest_clocked}, {"working", guest_working}, {"napping", guest_napping},
        {"idle", guest_idle},       {"trap", guest_trap}};

    options.guest = NULL;
    for (size_t i = 0; i < sizeof(guests) / sizeof(guests[0]); i++)
        if (strcmp(guests[i].name, name) == 0) options.guest = guests[i].code;
    if (!options.guest) errx(2, "%s", usage);
}

static void parse(int count, char** words) {
    static const struct option known[] = {{"guest", 1, 0, 'g'},
                                          {"rounds", 1, 0, 'r'},
                                          {"vms", 1, 0, 'm'},
                                          {"vcpus", 1, 0, 'c'},
                                          {"id-step", 1, 0, 's'},
                                          {"in-turn", 0, 0, 'i'},
                                          {"threads", 1, 0, 't'},
                                          {"place", 1, 0, 'p'},
                                          {"tsc", 1, 0, 'T'},
                                          {"bad-entry", 0, 0, 'b'},
                                          {"progress", 1, 0, 'P'},
                                          {"name", 1, 0, 'n'},
                                          {"stay", 0, 0, 'S'},
                                          {"seed", 1, 0, 'e'},
                                          {"plant", 1, 0, 'l'},
                                          {"no-irqchip", 0, 0, 'I'},
                                          {"offline", 0, 0, 'o'},
                                          {"pace", 1, 0, 'a'},
                                          {"warm-up", 1, 0, 'w'},
                                          {"ram", 1, 0, 'R'},
                                          {"move-arguments", 1, 0, 'M'},
                                          {0}};

    for (int key = 0; (key = getopt_long_only(count, words, "", known, NULL)) > 0;) {
        const uint64_t number = optarg ? strtoull(optarg, NULL, 0) : 0;
        switch (key) {
            case 'g': choose_guest(optarg ?: ""); break;
            case 'r': options.rounds = (long)number; break;
            case 'm': options.vms = (long)number; break;
            case 'c': options.vcpus = (long)number; break;
            case 's': options.id_step = (long)number; break;
            case 't': options.threads = (long)number; break;
            case 'p': options.place = number; break;
            case 'T': options.tsc = number; break;
            case 'i': options.in_turn = true; break;
            case 'b': options.bad_entry = true; break;
            case 'P':
                progress = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED,
                                (int)CHECKED(open(optarg ?: "", O_RDWR)), 0);
                break;
            case 'e': options.seed = (long)number; break;
            case 'l': options.plant = (long)number; break;
            case 'I': options.no_irqchip = true; break;
            case 'o': options.offline = true; break;
            case 'a': options.pace = (long)number; break;
            case 'w': options.warm_up = (long)number; break;
            case 'R': options.ram = optarg; break;
            case 'M': options.move_arguments = optarg; break;
            case 'n': break;
            case 'S': options.stay = true; break;
            default: errx(2, "%s", usage);
        }
    }
}

int main(int count, char** words) {
    enum { MOST = 1024 };
    static struct machine machines[MOST];
    static struct vcpu vcpus[MOST];
    static pthread_t threads[MOST];

    parse(count, words);
    if (options.move_arguments) move_command_line(count, words, options.move_arguments);
    const long total = options.vms * options.vcpus;
    if (total > MOST || options.rounds <= options.warm_up / total) errx(2, "%s", usage);
    pthread_barrier_init(&all_created, NULL, total + 1);
    for (long i = 0; i < total; i++) {
        struct machine* machine = &machines[i / options.vcpus];
        if (i % options.vcpus == 0) machine_create(machine, options.place, !options.no_irqchip);
        if (i == 0 && options.ram) add_file_as_memory(machine, options.ram);
        vcpu_create(&vcpus[i], machine, (int)(i % options.vcpus * options.id_step), options.guest);
        if (options.tsc) vcpu_set_tsc(&vcpus[i], options.tsc);
        CHECKED(-pthread_create(&threads[i], NULL, run_vcpu, &vcpus[i]));
        if (options.in_turn) pthread_join(threads[i], NULL);
    }
    start = __rdtsc();
    if (!options.in_turn) pthread_barrier_wait(&all_created);
    for (long i = 0; i < total && !options.in_turn; i++) pthread_join(threads[i], NULL);
    printf("%llu\n", (__rdtsc() - start) / (*progress - options.warm_up));
    if (options.stay) raise(SIGSTOP);
    return 0;
}
