/* SPDX-License-Identifier: GPL-2.0 */
// Guests, a recorder, and the witnesses that judge them.
#ifndef KVMPT_SCENE_H
#define KVMPT_SCENE_H

#include <signal.h>

#include "../rig/rig.h"
#include "events.h"
#include "shell.h"

struct scene {
    const char* name;
    pid_t recorder, guests;
    bool traces;
    volatile uint64_t* rounds;
    int kernel_exits;  // counts the kernel's own kvm_exit in all of this process's children
    uint64_t leaks_before;
    time_t opened;
};

// Works in /tmp/NAME, where the recording is perf.data and the recorder's messages are in log.
void scene_open(struct scene* scene, const char* name);
// For `options`: only this process and its later children, which makes for far less trace.
#define OWN_TASKS "-p $PPID "
// There the recorder makes more trace by saving a page of it than a page holds.
bool is_debug_kernel(void);
// With the PT model or without.
bool is_emulated(void);
// A count of repeats. The debug kernel is ten times slower, so there it is a tenth.
int repeats(int count);
// Returns once it is recording.
void start_recorder(struct scene* scene, const char* options);
void stop_recorder(struct scene* scene, int signal);
void start_guests(struct scene* scene, const char* options);
void advance_guests(const struct scene* scene, uint64_t rounds);
// For a test-vmm with a -progress file of its own.
volatile uint64_t* open_progress(const char* name);
void advance(const volatile uint64_t* progress, uint64_t rounds);
void stop_guests(struct scene* scene);

// VM entries with tracing on since the scene opened. Only the emulated host can count them.
uint64_t leaks(const struct scene* scene);
void wait_until_traced(int cpu);
// For what the recorder must read while it lasts: a process, or a function of new kernel code.
void wait_until_recorded(const char* text);
void wait_until_named(const char* vm);
// The recorder makes one only if it has news, such as trace.
void wait_for_checkpoints(const char* data, int count);
// Lets a test-vmm with -stay finish, and end once the recorder has read its name.
void see_off(pid_t vmm, const char* vm);
// Runs report --json into `output`, and returns the exits that were written or counted as lost.
uint64_t accounted_exits(void);
// Adds a line to the file "stalls", for a part of the scene that ends now.
void note_scene(const char* name, uint64_t began);
// Moves the scene's directory to where the test started, for the checks outside the emulated host.
void scene_keep(struct scene* scene);
// Ends a recording, and demands all that a fault must leave true.
void scene_conclude(struct scene* scene);

// The kernel's own log of exits, saved in the file "ftrace".
void start_ftrace(const char* events);
void save_ftrace(void);

#endif
