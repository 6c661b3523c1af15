/* SPDX-License-Identifier: GPL-2.0 */
/* What include/kvmpt_counting.h needs of the module. */
#ifndef KVMPT_MODULE_COUNTING_H
#define KVMPT_MODULE_COUNTING_H

#include <kvmpt_split.h>

#include "ring.h"

/* Used by its own CPU with IRQs off. */
DECLARE_PER_CPU(struct kvmpt_walk, kvmpt_walk);

#define KVMPT_SLOW_PATH			inline
#define area_of(reader)			((reader)->area)
#define settings_of(reader)		(&(reader)->settings)
#define has_bucket(...)			true
#define send_record(reader, record)	kvmpt_ring_write(reader, record, NULL, 0)
#define hold_ring(reader)		this_cpu_write((reader)->rings->is_held, true)
#define release_ring(reader)		ring_publish(this_cpu_ptr((reader)->rings))
#define walk_back(reader, walk, step)	kvmpt_walk_back(walk, step, settings_of(reader))
#define highest_bit(value)		__fls(value)

static inline struct kvmpt_row *row_at(struct kvmpt_reader *reader, u64 index)
{
	return reader->rows + index * reader->settings.row_size;
}

static inline struct kvmpt_walk *walk_of(struct kvmpt_reader *reader)
{
	return this_cpu_ptr(&kvmpt_walk);
}

#include <kvmpt_counting.h>

#endif
