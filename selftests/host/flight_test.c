// SPDX-License-Identifier: GPL-2.0
// The flight recorder and the live view.
#include "../lib/test.h"

#define CATCH_PLANTS "--slower-than 400ms --aux-size 64M --metrics kvmpt.prom"
// For scenes that want no storm. A guest that does nothing but exit has about half of its time in
// the emulator, so it is a storm on one machine and none on the next.
#define CALM_GUEST "-guest working -pace 1000000"

// selftests/judge has explain name the five.
SCENE(five_causes) {
    NEEDS_RIG();
    must("insmod $RIG_MODULES/rig/long_interrupt.ko");
    start_recorder(here, is_debug_kernel() ? OWN_TASKS CATCH_PLANTS : CATCH_PLANTS);
    must("taskset -c 1 test-vmm -name 'web \"1\" </script>' -guest planted -rounds 100100");
    scene_conclude(here);
    must("rmmod long_interrupt");
}

static bool shows_a_hang(void) {
    return run("kvmpt explain --json | grep '\"finished\":false'") == 0;
}

static void catch_a_hang(struct scene* in, const char* options) {
    start_recorder(in, options);
    start_guests(in, CALM_GUEST);
    advance_guests(in, 100);
    freeze(in->guests);
    WAIT_FOR(access("perf.data/caught", F_OK) == 0);
}

// The unit tests have how soon a catch is saved.
SCENE(exit_that_never_ends) {
    catch_a_hang(here, "--slower-than 1s");
    wait_until_recorded("\"ending\":1");
    finish(here->recorder, SIGKILL);
    EXPECT_TRUE(shows_a_hang());
}

SCENE(compressed_catch_outlasts_the_recorder) {
    catch_a_hang(here, "--slower-than 1s --no-pt -z");
    WAIT_FOR(shows_a_hang());
    finish(here->recorder, SIGKILL);
    EXPECT_TRUE(shows_a_hang());
}

SCENE(hang_is_kept_after_its_vm_is_killed) {
    catch_a_hang(here, "--slower-than 1s --no-pt");
    stop_guests(here);
    stop_recorder(here, SIGINT);
    EXPECT_TRUE(shows_a_hang());
}

static void kill_hung_vm_unseen(struct scene* in, const char* options) {
    start_recorder(in, options);
    start_guests(in, CALM_GUEST);
    advance_guests(in, 100);
    wait_until_recorded("\"command\":\"test-vmm\"");
    freeze(in->recorder);
    freeze(in->guests);
    sleep(3);
    stop_guests(in);
    kill(in->recorder, SIGCONT);
    stop_recorder(in, SIGINT);
    must("kvmpt explain --slowest 1");
}

SCENE(hang_is_kept_if_its_vm_dies_before_the_recorder_looks) {
    kill_hung_vm_unseen(here, "--no-pt --slower-than 1s");
    EXPECT_TRUE(said("unfinished") && said("% stopped by SIGSTOP"));
    kill_hung_vm_unseen(here, "--no-pt");
    EXPECT_TRUE(said("unfinished"));
}

SCENE(overwritten_trace_is_a_gap) {
    NEEDS_PT();
    start_recorder(here, "--slower-than 1s --aux-size 64K");
    start_guests(here, CALM_GUEST);
    move_to_cpu(here->guests, 0);
    freeze(here->recorder);
    freeze(here->guests);
    // Each turn makes hundreds of bytes of trace.
    must(
        "for cpu in 0 1; do taskset -c $cpu sh -c 'for i in $(seq 5000); do : $((i*i)); done'; "
        "done");
    kill(here->recorder, SIGCONT);
    WAIT_FOR(access("perf.data/caught", F_OK) == 0);
    kill(here->guests, SIGCONT);
    scene_conclude(here);
    must("kvmpt explain --slowest 1 --fold 0");
    EXPECT_TRUE(said("[gap: trace lost or overwritten]"));
}

// The short stall ends first, and so is the first that the recorder hears of.
SCENE(late_recorder_knows_all_of_each_stall) {
    const volatile uint64_t *web_rounds = open_progress("web"), *db_rounds = open_progress("db");
    const pid_t web = spawn("test-vmm -name web1 -progress web " CALM_GUEST),
                db = spawn("test-vmm -name db -progress db " CALM_GUEST);
    start_recorder(here, "--slower-than 500ms --no-pt --metrics kvmpt.prom");
    WAIT_FOR(run("grep web1 kvmpt.prom && grep '\"db\"' kvmpt.prom") == 0);
    freeze(here->recorder);
    freeze(web);
    sleep(4);
    freeze(db);
    sleep(1);
    kill(db, SIGCONT);
    // The first round may be of the exit that was stopped.
    advance(db_rounds, 2);
    kill(web, SIGCONT);
    advance(web_rounds, 2);
    kill(here->recorder, SIGCONT);
    WAIT_FOR(access("perf.data/caught", F_OK) == 0);
    stop_recorder(here, SIGINT);
    finish(web, SIGKILL);
    finish(db, SIGKILL);
    must("kvmpt explain --vm web1 --slowest 1");
    EXPECT_TRUE(said("% stopped by SIGSTOP") && !said("history lacks")) TH_LOG("%s", output);
}

SCENE(stalls_past_the_ration_are_summed) {
    start_recorder(here, "--slower-than 1ns --aux-size 64K");
    start_guests(here, "");
    advance_guests(here, 2000);
    scene_conclude(here);
    must("sed -n 's/.* caught and \\(.*\\) summed.*/\\1/p' log | tr -d ,");
    EXPECT_GT(number_after(""), 1000);
}

SCENE(files_rotate) {
    start_recorder(here, "--no-pt --keep 3M");
    start_guests(here, "");
    advance_guests(here, 40000);
    stop_guests(here);
    stop_recorder(here, SIGINT);
    must("du -cB1 perf.data* | tail -1");
    EXPECT_LE(number_after(""), 3 << 20);
    EXPECT_LT(accounted_exits(), count_of(here->kernel_exits));
    must("for one in perf.data.2*; do kvmpt report -i $one | grep test-vmm || exit; done");
    must("kvmpt verify");
    EXPECT_TRUE(said("rotated away"));

    must("ls -i perf.data* >before");
    EXPECT_EQ(2, run("kvmpt record --no-pt --keep 1M"));
    EXPECT_TRUE(said("too small"));
    must("ls -i perf.data* | cmp before");

    must("kvmpt record --no-pt --duration 1ms");
    EXPECT_EQ(0, accounted_exits());
}

SCENE(service_tells_of_an_incident) {
    NEEDS_RIG();
    must("mkdir -p /var/lib/kvmpt && rm -rf /var/lib/kvmpt/*");
    must("echo 'KVMPT_OPTIONS=\"--slower-than 1s --no-pt --metrics /tmp/kvmpt.prom\"' >options");
    const pid_t service = spawn("kvmpt service --file options 2>journal");
    wait_for_lines("journal", "recording exits", 1);
    // They leave no CPU idle, and the cause must come all the same.
    const pid_t web = spawn("taskset -c 0 test-vmm -name web1 " CALM_GUEST),
                db = spawn("taskset -c 1 test-vmm -name db " CALM_GUEST);
    WAIT_FOR(run("grep web1 /tmp/kvmpt.prom && grep '\"db\"' /tmp/kvmpt.prom") == 0);
    must("kvmpt stalls --vm web1 --since -1h");
    EXPECT_TRUE(said("reading the service's recording") && said(" over 1.00s"));

    EXPECT_EQ(2, run("kvmpt record --no-pt --duration 1ms && kvmpt stalls"));
    EXPECT_TRUE(said("for the service's recording, add -i /var/lib/kvmpt/perf.data"));
    must("rm -r perf.data");

    must("date +%%T >began; kill -STOP %d %d; sleep 3; kill -CONT %d %d", web, db, web, db);
    wait_for_lines("journal", "stalled for .* stopped by SIGSTOP.* 2 stalls cost", 1);
    // On a slow machine there are other stalls too.
    must("kvmpt stalls --since $(cat began) | grep 'stopped by SIGSTOP'");
    EXPECT_TRUE((strstr(output, "web1, db") || said("db, web1")) && said("2 stalls cost"));
    must("$(grep 'SIGSTOP.* 2 stalls cost' journal | grep -o 'kvmpt explain.*' | tail -1)");
    EXPECT_TRUE(said("stopped by SIGSTOP") && (strstr(output, "VM web1") || said("VM db")));
    wait_for_lines("/tmp/kvmpt.prom", "stalls_total{vm=\"db\",cause=\"stopped\"} 1", 1);
    finish(web, SIGKILL);
    finish(db, SIGKILL);
    EXPECT_EQ(0, finish(service, SIGINT));
    EXPECT_NE(0, run("grep -v 'at least' journal | grep -o 'exit .*@.*' | sort | uniq -d | grep ."))
    TH_LOG("told twice: %s", output);
    must("rm -r /var/lib/kvmpt");
}

SCENE(vm_of_a_moment_has_its_name) {
    start_recorder(here, "--slower-than 10s --no-pt");
    freeze(here->recorder);
    must("test-vmm -name mayfly -rounds 1");
    kill(here->recorder, SIGCONT);
    stop_recorder(here, SIGINT);
    must("kvmpt report --vm mayfly");
    must("kvmpt record --no-pt -- test-vmm -name gnat -rounds 1 && kvmpt report --vm gnat");
}

SCENE(top_prints_lines_into_a_pipe) {
    start_guests(here, "-name web1");
    must("kvmpt top -n 2 --interval 1s --sort max");
    EXPECT_TRUE(said("web1:") && !strchr(output, '\033'));
}

SCENE(top_shows_a_stall_that_has_not_ended) {
    start_guests(here, "");
    const pid_t top = spawn("kvmpt top --json --interval 300ms >updates");
    wait_for_lines("updates", "test-vmm", 1);
    freeze(here->guests);
    WAIT_FOR(run("grep -E 'longest_stall_ns\":[0-9]{10}' updates") == 0);
    EXPECT_EQ(0, finish(top, SIGINT));
}

SCENE(top_draws_on_a_terminal) {
    start_guests(here, "-name web1");
    // Of "sort (by p50)", only what has changed is drawn again.
    must(DEFINE_SEE
         "(see web1; printf s; see 'p50)'; printf q) |"
         "TERM=vt100 script -qfec 'stty cols 80 rows 24; kvmpt top' screen");
    EXPECT_TRUE(said("web1:") && said("p50)") && said("#"));
}

TEST_HARNESS_MAIN
