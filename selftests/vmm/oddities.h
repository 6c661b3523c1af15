/* SPDX-License-Identifier: GPL-2.0 */
// Uses of memory that a VMM may make, and that a recorder must cope with.
#ifndef KVMPT_ODDITIES_H
#define KVMPT_ODDITIES_H

#include "machine.h"

// Makes a file more of the guest's memory. Takes "rwxs:PATH", with permissions as /proc shows them.
void add_file_as_memory(const struct machine* machine, const char* permissions_and_path);
// Moves the command line to a "huge" page, or to a "hidden" one, as NUMA balancing leaves it.
void move_command_line(int count, char** words, const char* kind);

#endif
