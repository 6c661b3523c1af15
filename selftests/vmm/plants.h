/* SPDX-License-Identifier: GPL-2.0 */
// Ways to keep a guest waiting.
#ifndef KVMPT_PLANTS_H
#define KVMPT_PLANTS_H

#include "guests.h"
#include "machine.h"

// Call it on the vCPU's thread, before the guest runs.
void plants_prepare(const struct machine* machine);
void plant(struct step step);

#endif
