/* SPDX-License-Identifier: GPL-2.0 */
// Things that a busy host does. Each runs while a scene's guests do.
#ifndef KVMPT_FAULTS_H
#define KVMPT_FAULTS_H

#include "scene.h"

bool has_aux_pause(void);
void set_cpu_online(int cpu, bool online);
void move_guests(const struct scene* scene, int cpu);
void kill_a_new_vm(useconds_t after);
void reload_module(void);
void reload_kvm_amd(void);

enum foreign_use { CLOSED, DISABLED, GROUPED, PER_TASK, UNMAPPED, SAMPLED, STEERED, FOREIGN_USES };
// One life of another program's exclude_guest PT event. Returns false if the kernel cannot pause
// it.
bool use_pt_like_another_program(const struct scene* scene, enum foreign_use use, int cpu);

// Delivers a PMI at each instruction of a module's function in turn.
void sweep(const struct scene* scene, const char* module, const char* function);
// The same, for a scene that makes the calls itself, until RIG_SWEEPS rises.
void start_sweep(const char* module, const char* function);

#endif
