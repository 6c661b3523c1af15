// SPDX-License-Identifier: GPL-2.0
/*
 * Reads the prototypes of tracepoints from the kernel's BTF. The kernel exports no parser, but it
 * shows the BTF in sysfs. All of this runs at load, and is discarded then.
 */
#include <linux/btf.h>
#include <linux/fs.h>
#include <linux/vmalloc.h>

#include "probes.h"

/* A module's types and strings are numbered on from the kernel's. */
enum { KERNEL, KVM, FILES };

struct kvmpt_types {
	struct btf_header *files[FILES];
	u32 count;
	const struct btf_type *by_id[];
};

static const void * __init section(const struct btf_header *file, u32 offset)
{
	return (const void *)file + file->hdr_len + offset;
}

static bool __init is_whole(const struct btf_header *file, u64 size)
{
	return size >= offsetofend(struct btf_header, str_len) && file->magic == BTF_MAGIC &&
	       (u64)file->hdr_len + file->type_off + file->type_len <= size &&
	       (u64)file->hdr_len + file->str_off + file->str_len <= size;
}

/* Not kernel_read_file(): IPE warns of a file that is neither firmware, a module nor a policy. */
static struct btf_header * __init read_btf(const char *path)
{
	struct file *file = filp_open(path, O_RDONLY, 0);
	loff_t size, done = 0;
	void *bytes;

	if (IS_ERR(file))
		return NULL;
	size = i_size_read(file_inode(file));
	/* One more, to end the last string. */
	bytes = vzalloc(size + 1);
	while (bytes && done < size && kernel_read(file, bytes + done, size - done, &done) > 0)
		;
	filp_close(file, NULL);
	if (bytes && is_whole(bytes, done))
		return bytes;
	vfree(bytes);
	return NULL;
}

/* 0 for a kind that is newer than this code. */
static size_t __init size_of_type(const struct btf_type *type)
{
	/* The bytes that follow a type once, and those for each of its members. */
	static const struct { u8 once, each; } tails[BTF_KIND_ENUM64 + 1] __initconst = {
		[BTF_KIND_INT] = { 4, 0 },	[BTF_KIND_ARRAY] = { 12, 0 },
		[BTF_KIND_STRUCT] = { 0, 12 },	[BTF_KIND_UNION] = { 0, 12 },
		[BTF_KIND_ENUM] = { 0, 8 },	[BTF_KIND_FUNC_PROTO] = { 0, 8 },
		[BTF_KIND_VAR] = { 4, 0 },	[BTF_KIND_DATASEC] = { 0, 12 },
		[BTF_KIND_DECL_TAG] = { 4, 0 },	[BTF_KIND_ENUM64] = { 0, 12 },
	};
	u32 kind = BTF_INFO_KIND(type->info);

	if (kind >= ARRAY_SIZE(tails))
		return 0;
	return sizeof(*type) + tails[kind].once + tails[kind].each * BTF_INFO_VLEN(type->info);
}

static bool __init number_types(struct kvmpt_types *types, const struct btf_header *file)
{
	const void *next = section(file, file->type_off), *end = next + file->type_len;
	size_t size;

	for (; end - next >= sizeof(struct btf_type); next += size) {
		size = size_of_type(next);
		if (!size || size > end - next)
			return false;
		types->by_id[types->count++] = next;
	}
	return true;
}

struct kvmpt_types * __init kvmpt_types_read(void)
{
	struct btf_header *kernel = read_btf("/sys/kernel/btf/vmlinux");
	struct btf_header *kvm = kernel ? read_btf("/sys/kernel/btf/kvm") : NULL;
	struct kvmpt_types *types;
	size_t most;

	if (!kernel)
		return NULL;
	most = 1 + ((size_t)kernel->type_len + (kvm ? kvm->type_len : 0)) / sizeof(struct btf_type);
	types = vzalloc(struct_size(types, by_id, most));
	if (!types) {
		vfree(kernel);
		vfree(kvm);
		return NULL;
	}
	types->files[KERNEL] = kernel;
	types->files[KVM] = kvm;
	/* Type 0 is void. */
	types->count = 1;
	if (number_types(types, kernel) && (!kvm || number_types(types, kvm)))
		return types;
	kvmpt_types_free(types);
	return NULL;
}

void __init kvmpt_types_free(struct kvmpt_types *types)
{
	if (!types)
		return;
	vfree(types->files[KERNEL]);
	vfree(types->files[KVM]);
	vfree(types);
}

static const char * __init name_of(const struct kvmpt_types *types, const struct btf_type *type)
{
	u32 offset = type ? type->name_off : 0;
	int i;

	for (i = 0; i < FILES && types->files[i]; i++) {
		if (offset < types->files[i]->str_len)
			return section(types->files[i], types->files[i]->str_off + offset);
		offset -= types->files[i]->str_len;
	}
	return "?";
}

static bool __init is_kind(const struct btf_type *type, u32 kinds)
{
	return type && (BIT(BTF_INFO_KIND(type->info)) & kinds);
}

/* Without typedefs and qualifiers. Null for void. */
static const struct btf_type * __init resolve(const struct kvmpt_types *types, u32 id)
{
	const u32 aliases = BIT(BTF_KIND_TYPEDEF) | BIT(BTF_KIND_CONST) | BIT(BTF_KIND_VOLATILE) |
			    BIT(BTF_KIND_RESTRICT) | BIT(BTF_KIND_TYPE_TAG);

	while (id < types->count && is_kind(types->by_id[id], aliases))
		id = types->by_id[id]->type;
	return id < types->count ? types->by_id[id] : NULL;
}

/* For BPF's sake, each tracepoint has a typedef of a pointer to its probes. */
static const struct btf_type * __init find_probe_type(const struct kvmpt_types *types,
						      const char *tracepoint)
{
	const struct btf_type *type;
	char wanted[64];
	u32 id;

	snprintf(wanted, sizeof(wanted), "btf_trace_%s", tracepoint);
	/* From the end, where KVM's are. */
	for (id = types->count - 1; id; id--) {
		type = types->by_id[id];
		if (!is_kind(type, BIT(BTF_KIND_TYPEDEF)) || strcmp(name_of(types, type), wanted))
			continue;
		type = resolve(types, id);
		return is_kind(type, BIT(BTF_KIND_PTR)) ? resolve(types, type->type) : NULL;
	}
	return NULL;
}

bool __init kvmpt_arguments_of(const struct kvmpt_types *types, const char *tracepoint, char *text,
			       size_t size)
{
	const struct btf_type *function = find_probe_type(types, tracepoint), *type;
	const struct btf_param *parameters;
	const char *comma = "";
	size_t used;
	u32 i;

	if (!is_kind(function, BIT(BTF_KIND_FUNC_PROTO)))
		return false;
	parameters = (const struct btf_param *)(function + 1);
	used = scnprintf(text, size, "(");
	/* The first is the probe's own data. */
	for (i = 1; i < BTF_INFO_VLEN(function->info); i++) {
		type = resolve(types, parameters[i].type);
		if (is_kind(type, BIT(BTF_KIND_PTR)))
			used += scnprintf(text + used, size - used, "%s%s*", comma,
					  name_of(types, resolve(types, type->type)));
		else
			used += scnprintf(text + used, size - used, "%s%u", comma,
					  type ? BITS_PER_BYTE * type->size : 0);
		comma = ", ";
	}
	scnprintf(text + used, size - used, ")");
	return true;
}
