// SPDX-License-Identifier: GPL-2.0
/* Makes and ends readers. */
#include <linux/sizes.h>
#include <linux/slab.h>
#include <linux/tracepoint.h>
#include <linux/vmalloc.h>

#include "probes.h"
#include "ring.h"

static DEFINE_PER_CPU(struct ring, closed_rings);

struct kvmpt_reader *kvmpt_readers __read_mostly;
struct ring __percpu *kvmpt_lone_rings __read_mostly = &closed_rings;

/* Guards changes to the list, the count, and the record probes. Process context only. */
static DEFINE_MUTEX(lock);
static unsigned int reader_count;

/* Whole pages that can be mapped. */
static void *allocate(size_t size)
{
	return __vmalloc(PAGE_ALIGN(size), GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN);
}

int kvmpt_reader_cover_cpus(struct kvmpt_reader *reader)
{
	struct kvmpt_record *slots;
	struct ring *ring;
	unsigned int cpu;

	for_each_present_cpu(cpu) {
		ring = per_cpu_ptr(reader->rings, cpu);
		if (READ_ONCE(ring->slots))
			continue;
		slots = allocate(ring_size(reader));
		if (!slots)
			return -ENOMEM;
		/* Pairs with the acquire in kvmpt_ring_write(). Two mmap() calls can race here. */
		if (cmpxchg_release(&ring->slots, NULL, slots))
			vfree(slots);
	}
	return 0;
}

static void free_reader(struct kvmpt_reader *reader)
{
	unsigned int cpu;

	for_each_possible_cpu(cpu)
		vfree(reader->rings ? per_cpu_ptr(reader->rings, cpu)->slots : NULL);
	free_percpu(reader->rings);
	vfree(reader->area);
	kfree(reader);
}

static int furnish(struct kvmpt_reader *reader)
{
	unsigned int cpu;

	BUILD_BUG_ON(CONFIG_NR_CPUS > KVMPT_MAX_CPUS || PID_MAX_LIMIT > KVMPT_MAX_TIDS);
	BUILD_BUG_ON(sizeof(struct kvmpt_thread) != SZ_4K);
	reader->rings = alloc_percpu_gfp(struct ring, GFP_KERNEL_ACCOUNT);
	reader->area = allocate(kvmpt_area_size(&reader->settings, nr_cpu_ids));
	if (!reader->rings || !reader->area)
		return -ENOMEM;
	reader->rows = (void *)reader->area + kvmpt_row_offset(&reader->settings, 0);
	for_each_possible_cpu(cpu) {
		per_cpu_ptr(reader->rings, cpu)->reader = reader;
		per_cpu_ptr(reader->rings, cpu)->shared = &reader->area->cpus[cpu];
	}
	return kvmpt_reader_cover_cpus(reader);
}

static void count_readers(int change)
{
	reader_count += change;
	WRITE_ONCE(kvmpt_lone_rings, reader_count == 1 ? kvmpt_readers->rings : &closed_rings);
}

static int enlist(struct kvmpt_reader *reader)
{
	int err = 0;

	mutex_lock(&lock);
	if (reader_count >= KVMPT_MAX_READERS)
		err = -EUSERS;
	else if (!reader_count)
		err = kvmpt_attach(KVMPT_RECORD_PROBES);
	if (!err) {
		reader->next = kvmpt_readers;
		/* Probes that find the reader find it whole. */
		smp_store_release(&kvmpt_readers, reader);
		count_readers(1);
	}
	mutex_unlock(&lock);
	return err;
}

struct kvmpt_reader *kvmpt_reader_start(const struct kvmpt_settings *settings)
{
	struct kvmpt_reader *reader = kzalloc(sizeof(*reader), GFP_KERNEL_ACCOUNT);
	int err;

	if (!reader)
		return ERR_PTR(-ENOMEM);
	reader->settings = *settings;
	err = furnish(reader) ?: enlist(reader);
	if (!err)
		return reader;
	free_reader(reader);
	return ERR_PTR(err);
}

void kvmpt_reader_stop(struct kvmpt_reader *reader)
{
	struct kvmpt_reader **link = &kvmpt_readers;

	mutex_lock(&lock);
	while (*link != reader)
		link = &(*link)->next;
	WRITE_ONCE(*link, reader->next);
	count_readers(-1);
	/* Both wait for the running probes of every tracepoint. */
	if (reader_count)
		tracepoint_synchronize_unregister();
	else
		kvmpt_detach(KVMPT_RECORD_PROBES);
	mutex_unlock(&lock);
	free_reader(reader);
}
