/* SPDX-License-Identifier: GPL-2.0 */
/* Someone who gets records: a subscriber, or a program that maps what the probes count. */
#ifndef KVMPT_READER_H
#define KVMPT_READER_H

#include <linux/percpu.h>
#include <kvmpt_area.h>

/* Only @next changes while the probes can see it. */
struct kvmpt_reader {
	struct kvmpt_reader *next;
	struct kvmpt_area *area;
	void *rows;
	struct ring __percpu *rings;
	struct kvmpt_settings settings;
};

/* Changed under reader.c's lock. Probes walk it, and a reader is freed after they have returned. */
extern struct kvmpt_reader *kvmpt_readers;

#define first_reader()	READ_ONCE(kvmpt_readers)
#define for_each_reader(reader) \
	for (reader = first_reader(); reader; reader = READ_ONCE(reader->next))

/* These sleep. The first gives an ERR_PTR() if it fails. */
struct kvmpt_reader *kvmpt_reader_start(const struct kvmpt_settings *settings);
void kvmpt_reader_stop(struct kvmpt_reader *reader);
/* Gives a ring to each CPU that is present and has none. */
int kvmpt_reader_cover_cpus(struct kvmpt_reader *reader);

#endif
