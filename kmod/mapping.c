// SPDX-License-Identifier: GPL-2.0
/* The file through which a reader that counts maps its area and its rings. */
#include <linux/anon_inodes.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/vmalloc.h>

#include "internal.h"
#include "ring.h"

static int map_pages(struct vm_area_struct *vma, unsigned long at, void *pages, size_t size)
{
	size_t done;
	int err = 0;

	for (done = 0; done < size && pages && !err; done += PAGE_SIZE)
		err = vm_insert_page(vma, vma->vm_start + at + done, vmalloc_to_page(pages + done));
	return err;
}

/* The area is at offset 0, and the rings after it. Mapping those again covers CPUs added since. */
static int map(struct file *file, struct vm_area_struct *vma)
{
	struct kvmpt_reader *reader = file->private_data;
	size_t area_size = kvmpt_area_size(&reader->settings, nr_cpu_ids);
	size_t size = vma->vm_end - vma->vm_start;
	unsigned int cpu;
	int err;

	if (vma->vm_pgoff == 0 && size == area_size)
		return map_pages(vma, 0, reader->area, size);
	if (vma->vm_pgoff != area_size >> PAGE_SHIFT || size != nr_cpu_ids * ring_size(reader))
		return -EINVAL;
	err = kvmpt_reader_cover_cpus(reader);
	for_each_possible_cpu(cpu)
		err = err ?: map_pages(vma, cpu * ring_size(reader),
				       READ_ONCE(per_cpu_ptr(reader->rings, cpu)->slots),
				       ring_size(reader));
	return err;
}

static int release(struct inode *inode, struct file *file)
{
	kvmpt_reader_stop(file->private_data);
	return 0;
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.mmap = map,
	.release = release,
};

struct file *kvmpt_open_mapping(const struct kvmpt_settings *settings)
{
	struct kvmpt_reader *reader = kvmpt_reader_start(settings);
	struct file *file;

	if (IS_ERR(reader))
		return ERR_CAST(reader);
	file = anon_inode_getfile("[kvmpt]", &operations, reader, O_RDWR);
	if (IS_ERR(file))
		kvmpt_reader_stop(reader);
	return file;
}
