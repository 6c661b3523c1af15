// SPDX-License-Identifier: GPL-2.0
// The guest's own clock says when it was stalled, and the recorder must agree.
#include "../lib/test.h"
#include "../vmm/guests.h"

// The plants last 50 ms at most or 600 ms at least, and an emulated CPU can be away for 100 ms.
#define THRESHOLD 400000000UL
#define FLIGHT "--slower-than 400ms --aux-size 64K"

struct spans {
    size_t count;
    struct span {
        uint64_t begin, end;
    } all[1024];
};

static uint64_t length_of(struct span span) { return span.end - span.begin; }

// The most time that one of `others` shares with `span`.
static uint64_t best_overlap(struct span span, const struct spans* others) {
    uint64_t best = 0;
    for (const struct span* other = others->all; other < others->all + others->count; other++) {
        const uint64_t begin = span.begin > other->begin ? span.begin : other->begin;
        const uint64_t end = span.end < other->end ? span.end : other->end;
        if (end > begin + best) best = end - begin;
    }
    return best;
}

static void read_gaps(struct spans* gaps) {
    must("cat gaps");
    char* at = output;
    for (gaps->count = 0; (at = strstr(at, "gap ")); gaps->count++) {
        gaps->all[gaps->count].begin = strtoull(at + 4, &at, 10);
        gaps->all[gaps->count].end = strtoull(at, &at, 10);
    }
}

static uint64_t next_number(char** at, const char* key) {
    *at = strstr(*at, key);
    return *at ? strtoull(*at + strlen(key), at, 10) : 0;
}

// A stall ends with its exit, which may have begun with a halt. Leaves the report in `output`.
static void read_stalls(struct spans* stalls) {
    must("kvmpt report --json --slowest 200");
    stalls->count = 0;
    for (char* at = output; at;) {
        const uint64_t end = next_number(&at, "\"end_ns\":");
        const uint64_t latency = at ? next_number(&at, "\"latency_ns\":") : 0;
        if (latency > THRESHOLD) stalls->all[stalls->count++] = (struct span){end - latency, end};
    }
}

struct verdict {
    uint64_t seen, missed, invented, lost_records;
};

// Two spans are of one stall if they share at least half the threshold.
static uint64_t count_unmatched(const struct spans* spans, const struct spans* others,
                                const char* what) {
    uint64_t count = 0;
    for (const struct span* one = spans->all; one < spans->all + spans->count; one++) {
        if (length_of(*one) <= THRESHOLD || best_overlap(*one, others) >= THRESHOLD / 2) continue;
        fprintf(stderr, "# %s: %lu ns from %lu\n", what, length_of(*one), one->begin);
        count++;
    }
    return count;
}

static struct verdict judge(void) {
    static struct spans gaps, stalls;
    read_gaps(&gaps);
    read_stalls(&stalls);
    struct verdict verdict = {
        .missed = count_unmatched(&gaps, &stalls, "missed"),
        .invented = count_unmatched(&stalls, &gaps, "invented"),
        .lost_records = number_after("\"losses\":{\"exits\":") + number_after("\"records\":")};
    for (size_t i = 0; i < gaps.count; i++) verdict.seen += length_of(gaps.all[i]) > THRESHOLD;
    fprintf(stderr, "# the guest saw %lu stalls, and kvmpt %zu\n", verdict.seen, stalls.count);
    return verdict;
}

static void run_guest(const char* options, int steps) {
    must("taskset -c 1 test-vmm -guest clocked %s -rounds %d >gaps", options,
         steps * ROUNDS_A_STEP);
}

static struct verdict try_plant(struct scene* in, enum plant plant) {
    char options[32];
    snprintf(options, sizeof(options), "-plant %d", plant);
    start_recorder(in, FLIGHT);
    run_guest(options, 2);
    scene_conclude(in);
    return judge();
}

#define EXPECT_AGREEMENT(verdict, least_seen) \
    EXPECT_GE((verdict).seen, least_seen);    \
    EXPECT_EQ(0, (verdict).missed);           \
    EXPECT_EQ(0, (verdict).invented)

#define PAGE_SCENE(name, plant)                                \
    SCENE(name) {                                              \
        const struct verdict verdict = try_plant(here, plant); \
        EXPECT_AGREEMENT(verdict, 2);                          \
        must("kvmpt report --slowest 1");                      \
        EXPECT_TRUE(said("host page fault on guest memory"));  \
    }

PAGE_SCENE(page_wait_is_a_stall, SLOW_FAULT)
PAGE_SCENE(page_wait_that_the_guest_halts_for_is_a_stall, ANNOUNCED_FAULT)

ONCE(late_wake_is_a_stall) {
    const struct verdict verdict = try_plant(here, LATE_WAKE);
    EXPECT_AGREEMENT(verdict, 1);
}

ONCE(nap_is_no_stall) {
    const struct verdict verdict = try_plant(here, NAP);
    EXPECT_AGREEMENT(verdict, 0);
    EXPECT_EQ(0, verdict.seen);
}

// Halted in the kernel, halted in the VMM, and taken offline.
SCENE(idle_vcpus_are_no_stall) {
    start_recorder(here, "--slower-than 1s --aux-size 64K");
    const pid_t others[] = {spawn("test-vmm -guest halt -rounds 2 -progress progress -no-irqchip"),
                            spawn("test-vmm -guest halt -rounds 2 -progress progress -offline")};
    here->guests = spawn("test-vmm -guest halt -rounds 2 -progress progress");
    WAIT_FOR(*here->rounds >= 3);
    sleep(3);
    for (size_t i = 0; i < ARRAY_SIZE(others); i++)
        EXPECT_EQ(128 + SIGKILL, finish(others[i], SIGKILL));
    stop_guests(here);
    stop_recorder(here, SIGINT);
    EXPECT_TRUE(said("of 3 VMs") && said(" 0 caught"));
}

// STALL_SEED varies the mixes. Odd seeds use the flight recorder, and even ones record every exit.
SCENE(each_gap_in_the_guests_clock_is_caught) {
    NEEDS_RIG();
    const uint64_t first = strtoull(getenv("STALL_SEED") ?: "1", NULL, 0);
    must("insmod $RIG_MODULES/rig/long_interrupt.ko");
    for (uint64_t seed = first; seed < first + 2; seed++) {
        char options[32];
        snprintf(options, sizeof(options), "-seed %lu", seed);
        start_recorder(here, seed % 2 ? FLIGHT : "--no-pt");
        run_guest(options, 20);
        stop_recorder(here, SIGINT);
        const struct verdict verdict = judge();
        EXPECT_AGREEMENT(verdict, 4) TH_LOG("seed %lu", seed);
    }
    must("rmmod long_interrupt");
}

ONCE(gap_that_is_not_caught_is_a_loss) {
    start_recorder(here, FLIGHT);
    freeze(here->recorder);
    // That fills this CPU's ring.
    must("taskset -c 1 test-vmm -rounds 17000");
    run_guest("-plant 0", 2);
    kill(here->recorder, SIGCONT);
    scene_conclude(here);
    const struct verdict verdict = judge();
    EXPECT_GT(verdict.missed, 0);
    EXPECT_GT(verdict.lost_records, 0);
    must("kvmpt explain");
    EXPECT_TRUE(said("Lost:"));
}

// The pager and the lock's holder fall asleep before the stall is old, and timers wake them.
SCENE(stopped_recorder_learns_where_sleepers_slept) {
    NEEDS_RIG();
    if (is_debug_kernel()) SKIP(return, "the debug kernel has no BTF, and so no chains");
    must("insmod $RIG_MODULES/rig/long_interrupt.ko");
    start_recorder(here, "--slower-than 120ms --no-pt");
    here->guests = spawn("taskset -c 1 test-vmm -guest planted -progress progress");
    WAIT_FOR(access("perf.data/caught", F_OK) == 0);
    freeze(here->recorder);
    freeze(here->guests);
    // Until the watch that the first catch began runs out, these give more samples than fit.
    must("for cpu in 0 1; do taskset -c $cpu timeout 3 sh -c 'while :; do :; done' & done; wait");
    kill(here->guests, SIGCONT);
    advance_guests(here, (HELD_LOCK + 1) * ROUNDS_BETWEEN_PLANTS + 1 - *here->rounds);
    kill(here->recorder, SIGCONT);
    scene_conclude(here);
    must("rmmod long_interrupt && kvmpt report --slowest 40");
    EXPECT_TRUE(said("in serve_faults of pager") && said("in hold_lock of iothread"))
    TH_LOG("%s", output);
}

TEST_HARNESS_MAIN
