// SPDX-License-Identifier: GPL-2.0
/* The generic netlink family. include/kvmpt.h describes the protocol. */
#include <linux/file.h>
#include <linux/module.h>
#include <linux/pid_namespace.h>
#include <net/genetlink.h>
#include <net/sock.h>
#include <asm/msr.h>

#include "counting.h"
#include "internal.h"
#include "pause.h"
#include "pt_lookup.h"

/*
 * A socket that holds a reference on the module. A request or a dump holds its socket's file, so
 * its own client cannot end under it. The port would be no key: another socket can bind it before
 * the notifier has run for the first.
 */
struct client {
	struct list_head node;
	struct rcu_head rcu;
	struct sock *socket;
	/* Set once. Only this socket's dumps read the rings, and netlink runs those one at a time. */
	struct kvmpt_reader *subscription;
};

/*
 * Guards changes to the list and to its clients, in process context. Dumps walk the list under
 * RCU, because starting or ending another subscription can hold this for a grace period.
 */
static DEFINE_MUTEX(lock);
static LIST_HEAD(clients);

static struct genl_family family;

#define refuse(extack, err, reason)	({ NL_SET_ERR_MSG(extack, reason); (err); })

static int check_caller(const struct sk_buff *skb, const struct nlmsghdr *header,
			struct netlink_ext_ack *extack)
{
	if (!netlink_capable(skb, CAP_PERFMON) && !netlink_capable(skb, CAP_SYS_ADMIN))
		return refuse(extack, -EPERM,
			      "needs CAP_PERFMON or CAP_SYS_ADMIN in the initial user namespace");
	if (((struct genlmsghdr *)nlmsg_data(header))->version != KVMPT_GENL_VERSION)
		return refuse(extack, -EPROTONOSUPPORT, "unsupported protocol version");
	return 0;
}

static struct client *sender_of(const struct sk_buff *request)
{
	struct client *client;

	list_for_each_entry_rcu(client, &clients, node, lockdep_is_held(&lock)) {
		if (client->socket == NETLINK_CB(request).sk)
			return client;
	}
	return NULL;
}

static struct kvmpt_reader *subscription_of(const struct sk_buff *request)
{
	struct kvmpt_reader *reader;
	struct client *client;

	rcu_read_lock();
	client = sender_of(request);
	/* Pairs with the release in subscribe(). */
	reader = client ? smp_load_acquire(&client->subscription) : NULL;
	rcu_read_unlock();
	return reader;
}

static int pin(struct sk_buff *skb, struct genl_info *info)
{
	struct client *client = sender_of(skb);

	if (client)
		return 0;
	client = kzalloc(sizeof(*client), GFP_KERNEL_ACCOUNT);
	if (!client)
		return -ENOMEM;
	if (!try_module_get(THIS_MODULE)) {
		kfree(client);
		return refuse(info->extack, -ENODEV, "the module is being unloaded");
	}
	client->socket = NETLINK_CB(skb).sk;
	list_add_tail_rcu(&client->node, &clients);
	return 0;
}

/*
 * The values that attributes may have. This is not the family's policy, because the kernel would
 * then refuse with other error numbers than those that the protocol promises.
 */
static struct netlink_range_validation slot_range = {
	.min = KVMPT_MIN_RING_SLOTS, .max = KVMPT_MAX_RING_SLOTS,
};

static const struct nla_policy limits[KVMPT_A_MAX + 1] = {
	[KVMPT_A_RING_SLOTS] = NLA_POLICY_FULL_RANGE(NLA_U32, &slot_range),
	[KVMPT_A_OPTIONS] = NLA_POLICY_MASK(NLA_U32, KVMPT_WANT_ALL),
};

static bool is_within_limits(const struct nlattr *attribute, struct netlink_ext_ack *extack)
{
	return !nla_validate(attribute, attribute->nla_len, KVMPT_A_MAX, limits, extack);
}

static int refuse_reader(struct genl_info *info, int err)
{
	if (err == -EUSERS)
		NL_SET_ERR_MSG(info->extack, "there are 16 readers already");
	return err;
}

static int subscribe(struct sk_buff *skb, struct genl_info *info)
{
	struct nlattr *slots = info->attrs[KVMPT_A_RING_SLOTS];
	struct nlattr *options = info->attrs[KVMPT_A_OPTIONS];
	struct kvmpt_settings settings = {};
	struct kvmpt_reader *reader;
	int err;

	if (options && !is_within_limits(options, info->extack))
		return refuse(info->extack, -EOPNOTSUPP, "OPTIONS has a bit that needs a newer module");
	if (task_active_pid_ns(current) != &init_pid_ns)
		return refuse(info->extack, -EPERM, "needs the initial pid namespace");
	if (!slots || !is_within_limits(slots, info->extack) || !is_power_of_2(nla_get_u32(slots)))
		return refuse(info->extack, -EINVAL,
			      "RING_SLOTS must be a power of two from 64 to 1048576");
	if (subscription_of(skb))
		return refuse(info->extack, -EBUSY, "this socket is subscribed already");

	settings.ring_slots = nla_get_u32(slots);
	settings.options = options ? nla_get_u32(options) : 0;
	err = pin(skb, info);
	if (err)
		return err;
	reader = kvmpt_reader_start(&settings);
	if (IS_ERR(reader))
		return refuse_reader(info, PTR_ERR(reader));
	/* A dump that finds the reader finds it whole. */
	smp_store_release(&sender_of(skb)->subscription, reader);
	return 0;
}

static bool is_table_size(u32 size)
{
	return is_power_of_2(size) && size > KVMPT_FIRST_THREAD && size <= KVMPT_MAX_TABLE;
}

/* With these, no probe can reach outside the area. */
static bool are_safe(const struct kvmpt_settings *settings)
{
	u64 least_row = sizeof(struct kvmpt_row) + kvmpt_buckets_needed(settings) * sizeof(u32);

	if ((settings->options & ~KVMPT_WANT_ALL) || !is_power_of_2(settings->ring_slots) ||
	    settings->ring_slots < KVMPT_MIN_RING_SLOTS || settings->ring_slots > KVMPT_MAX_RING_SLOTS)
		return false;
	return is_table_size(settings->threads) && is_table_size(settings->rows) &&
	       settings->row_size % 64 == 0 &&
	       settings->row_size >= least_row && settings->row_size <= KVMPT_MAX_ROW_SIZE &&
	       settings->mult && settings->longest_quick <= U64_MAX / settings->mult;
}

static int reply_with_fd(struct genl_info *info, int fd)
{
	struct sk_buff *reply = genlmsg_new(nla_total_size(sizeof(u32)), GFP_KERNEL);
	void *header = reply ? genlmsg_put_reply(reply, info, &family, 0, KVMPT_CMD_OPEN) : NULL;

	if (!header || nla_put_u32(reply, KVMPT_A_FD, fd)) {
		nlmsg_free(reply);
		return -ENOMEM;
	}
	genlmsg_end(reply, header);
	return genlmsg_reply(reply, info);
}

/* For a reader that counts. A request runs in its sender, who gets the descriptor. */
static int open_mapping(struct genl_info *info)
{
	struct nlattr *attribute = info->attrs[KVMPT_A_SETTINGS];
	struct kvmpt_settings settings = {};
	struct file *file;
	int err, fd;

	if (task_active_pid_ns(current) != &init_pid_ns)
		return refuse(info->extack, -EPERM, "needs the initial pid namespace");
	if (attribute)
		nla_memcpy(&settings, attribute, sizeof(settings));
	if (settings.version != KVMPT_AREA_VERSION)
		return refuse(info->extack, -EOPNOTSUPP, "SETTINGS are not of this module's release");
	if (!are_safe(&settings))
		return refuse(info->extack, -EINVAL, "SETTINGS are out of range");
	file = kvmpt_open_mapping(&settings);
	if (IS_ERR(file))
		return refuse_reader(info, PTR_ERR(file));
	fd = get_unused_fd_flags(O_CLOEXEC);
	err = fd < 0 ? fd : reply_with_fd(info, fd);
	if (!err) {
		fd_install(fd, file);
		return 0;
	}
	if (fd >= 0)
		put_unused_fd(fd);
	fput(file);
	return err;
}

/*
 * A socket is dead by the time that this runs for it, and is freed only afterwards. Unregistering
 * the notifier waits for this function, so it may drop the last reference.
 */
static int on_socket_release(struct notifier_block *block, unsigned long state, void *data)
{
	struct netlink_notify *released = data;
	struct client *client, *next;

	if (state != NETLINK_URELEASE || released->protocol != NETLINK_GENERIC)
		return NOTIFY_DONE;
	mutex_lock(&lock);
	list_for_each_entry_safe(client, next, &clients, node) {
		if (!sock_flag(client->socket, SOCK_DEAD))
			continue;
		if (client->subscription)
			kvmpt_reader_stop(client->subscription);
		list_del_rcu(&client->node);
		kfree_rcu(client, rcu);
		module_put(THIS_MODULE);
	}
	mutex_unlock(&lock);
	return NOTIFY_OK;
}

static int get_info(struct genl_info *info)
{
	bool vmx = boot_cpu_has(X86_FEATURE_VMX);
	struct sk_buff *reply;
	u32 features = KVMPT_FEATURE_PAGE_WAITS | KVMPT_FEATURE_OPEN;
	void *header;
	u64 misc;

	if (kvmpt_driver_has_aux_pause())
		features |= KVMPT_FEATURE_AUX_PAUSE;
	if (!vmx || (!rdmsrq_safe(MSR_IA32_VMX_MISC, &misc) && (misc & BIT(14))))
		features |= KVMPT_FEATURE_PT_WITH_KVM;

	reply = genlmsg_new(GENLMSG_DEFAULT_SIZE, GFP_KERNEL);
	if (!reply)
		return -ENOMEM;
	header = genlmsg_put_reply(reply, info, &family, 0, KVMPT_CMD_GET_INFO);
	if (!header || nla_put_string(reply, KVMPT_A_RELEASE, KVMPT_RELEASE) ||
	    nla_put_u32(reply, KVMPT_A_FEATURES, features) ||
	    nla_put_u32(reply, KVMPT_A_ISA, vmx ? KVMPT_ISA_VMX : KVMPT_ISA_SVM) ||
	    nla_put_u64_64bit(reply, KVMPT_A_UNPAUSED, kvmpt_unpaused_entries(), KVMPT_A_PAD)) {
		nlmsg_free(reply);
		return -EMSGSIZE;
	}
	genlmsg_end(reply, header);
	return genlmsg_reply(reply, info);
}

static int flush(struct genl_info *info)
{
	struct nlattr *cpu = info->attrs[KVMPT_A_CPU];

	if (!cpu || nla_get_u32(cpu) >= nr_cpu_ids)
		return refuse(info->extack, -EINVAL, "CPU is missing or out of range");
	/* Fails only if the CPU is offline, and then its events are stopped. */
	smp_call_function_single(nla_get_u32(cpu), kvmpt_flush, current, true);
	return 0;
}

static int handle_request(struct sk_buff *skb, struct genl_info *info)
{
	int err = check_caller(skb, info->nlhdr, info->extack);

	if (err)
		return err;
	if (info->genlhdr->cmd == KVMPT_CMD_GET_INFO)
		return get_info(info);
	if (info->genlhdr->cmd == KVMPT_CMD_FLUSH)
		return flush(info);
	if (info->genlhdr->cmd == KVMPT_CMD_OPEN)
		return open_mapping(info);
	mutex_lock(&lock);
	err = info->genlhdr->cmd == KVMPT_CMD_PIN ? pin(skb, info) : subscribe(skb, info);
	mutex_unlock(&lock);
	return err;
}

/* Where a dump goes on. Each ring is read only up to @end, so a busy CPU cannot prolong it. */
struct cursor {
	struct kvmpt_reader *reader;
	unsigned int cpu;
	bool started;
	u64 end;
};

/* Newer kernels' memcpy() is a loop of moves on a CPU without FSRM, even for 32 KiB. */
static void copy_records(void *to, const struct kvmpt_record *from, size_t count)
{
	size_t words = count * sizeof(*from) / sizeof(u64);

	asm volatile("rep movsq" : "+D" (to), "+S" (from), "+c" (words) : : "memory");
}

static void next_cpu(struct cursor *cursor)
{
	cursor->cpu = cpumask_next(cursor->cpu, cpu_possible_mask);
	cursor->started = false;
}

/* Moves @cursor on, to the next CPU if this one is finished. Returns false if @skb is full. */
static bool put_batch(struct sk_buff *skb, struct netlink_callback *cb, struct cursor *cursor)
{
	struct ring *ring = per_cpu_ptr(cursor->reader->rings, cursor->cpu);
	struct kvmpt_cpu *shared = ring->shared;
	/* Both pair with the releases in the ring's writer. */
	u64 head = smp_load_acquire(&shared->head), dropped = smp_load_acquire(&shared->dropped);
	u64 tail = shared->tail, slots = cursor->reader->settings.ring_slots;
	void *header;
	u32 count;

	if (!cursor->started)
		cursor->end = head;
	cursor->started = true;
	if (tail >= cursor->end && dropped == ring->reported_drops) {
		next_cpu(cursor);
		return true;
	}

	header = genlmsg_put(skb, NETLINK_CB(cb->skb).portid, cb->nlh->nlmsg_seq, &family,
			     NLM_F_MULTI, KVMPT_CMD_READ);
	if (!header || nla_put_u32(skb, KVMPT_A_CPU, cursor->cpu) ||
	    nla_put_u64_64bit(skb, KVMPT_A_SEQUENCE, tail, KVMPT_A_PAD) ||
	    nla_put_u64_64bit(skb, KVMPT_A_DROPPED, dropped, KVMPT_A_PAD) ||
	    nla_put_u64_64bit(skb, KVMPT_A_DROPPED_EXITS, READ_ONCE(shared->dropped_exits),
			      KVMPT_A_PAD) ||
	    skb_tailroom(skb) < nla_total_size(sizeof(*ring->slots))) {
		genlmsg_cancel(skb, header);
		return false;
	}
	count = (min_t(int, skb_tailroom(skb), U16_MAX) - NLA_HDRLEN) / sizeof(*ring->slots);
	/* A batch ends where the ring wraps, so that it is one copy. */
	count = min3((u64)count, head - tail, slots - (tail & (slots - 1)));
	copy_records(nla_data(nla_reserve(skb, KVMPT_A_RECORDS, count * sizeof(*ring->slots))),
		     ring_slot(cursor->reader, ring, tail), count);
	genlmsg_end(skb, header);
	ring->reported_drops = dropped;
	/* Gives the slots back to the writer. */
	smp_store_release(&shared->tail, tail + count);
	if (tail + count >= cursor->end)
		next_cpu(cursor);
	return true;
}

static int start_read(struct netlink_callback *cb)
{
	struct cursor *cursor = (struct cursor *)cb->ctx;
	int err = check_caller(cb->skb, cb->nlh, cb->extack);

	BUILD_BUG_ON(sizeof(*cursor) > sizeof(cb->ctx));
	if (err)
		return err;
	cursor->reader = subscription_of(cb->skb);
	if (!cursor->reader)
		return refuse(cb->extack, -ENOTCONN, "subscribe first");
	/* For hot-added CPUs. If it fails, their records are counted as dropped. */
	kvmpt_reader_cover_cpus(cursor->reader);
	return 0;
}

static int read_records(struct sk_buff *skb, struct netlink_callback *cb)
{
	struct cursor *cursor = (struct cursor *)cb->ctx;

	while (cursor->cpu < nr_cpu_ids) {
		if (!put_batch(skb, cb, cursor))
			return skb->len;
	}
	return 0;
}

static const struct nla_policy policy[KVMPT_A_MAX + 1] = {
	[KVMPT_A_RING_SLOTS] = { .type = NLA_U32 },
	[KVMPT_A_CPU] = { .type = NLA_U32 },
	[KVMPT_A_OPTIONS] = { .type = NLA_U32 },
	[KVMPT_A_SETTINGS] = { .type = NLA_BINARY },
};

static const struct genl_ops ops[] = {
	{ .cmd = KVMPT_CMD_GET_INFO, .doit = handle_request },
	{ .cmd = KVMPT_CMD_PIN, .doit = handle_request },
	{ .cmd = KVMPT_CMD_SUBSCRIBE, .doit = handle_request },
	{ .cmd = KVMPT_CMD_READ, .start = start_read, .dumpit = read_records },
	{ .cmd = KVMPT_CMD_FLUSH, .doit = handle_request },
	{ .cmd = KVMPT_CMD_OPEN, .doit = handle_request },
};

static struct genl_family family __ro_after_init = {
	.name = KVMPT_GENL_NAME,
	.version = KVMPT_GENL_VERSION,
	.module = THIS_MODULE,
	/* Visible everywhere, so that a container is told why it is refused. */
	.netnsok = true,
	.parallel_ops = true,
	.maxattr = KVMPT_A_MAX,
	.policy = policy,
	.ops = ops,
	.n_ops = ARRAY_SIZE(ops),
};

static struct notifier_block release_notifier = { .notifier_call = on_socket_release };

int __init kvmpt_netlink_init(void)
{
	int err = netlink_register_notifier(&release_notifier);

	if (err)
		return err;
	err = genl_register_family(&family);
	if (err)
		netlink_unregister_notifier(&release_notifier);
	return err;
}

void kvmpt_netlink_exit(void)
{
	genl_unregister_family(&family);
	netlink_unregister_notifier(&release_notifier);
}
