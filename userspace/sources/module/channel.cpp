// SPDX-License-Identifier: GPL-2.0
// Speaks the module's netlink protocol.
#include "sources/module/channel.h"

#include <netlink/genl/ctrl.h>
#include <netlink/genl/genl.h>

#include <array>

#include "base/error.h"

namespace kvmpt {
namespace {

// The kernel fills a dump's messages up to this size.
constexpr size_t reply_size = 32 * kib;

struct Exchange {
    const std::function<void(nlmsghdr*)>& on_reply;
    std::exception_ptr failure;
    int error = 0;
    std::string reason;
};

int on_valid(nl_msg* message, void* data) {
    auto& exchange = *static_cast<Exchange*>(data);
    try {
        if (exchange.on_reply && !exchange.failure) exchange.on_reply(nlmsg_hdr(message));
    } catch (...) {
        exchange.failure = std::current_exception();  // it cannot unwind through libnl
    }
    return NL_OK;
}

int on_refusal(sockaddr_nl*, nlmsgerr* refusal, void* data) {
    auto& exchange = *static_cast<Exchange*>(data);
    exchange.error = -refusal->error;
    nlattr* reason = nlmsg_find_attr(reinterpret_cast<nlmsghdr*>(refusal) - 1, sizeof(*refusal),
                                     NLMSGERR_ATTR_MSG);
    exchange.reason = reason ? nla_get_string(reason) : strerror(exchange.error);
    return NL_STOP;
}

const char* remedy_for(int error) {
    switch (error) {
        case EBUSY:
            return "\nStop the other kvmpt record or kvmpt top first; pgrep -a kvmpt shows it.";
        case EPERM: return "\nRun kvmpt with sudo, on the host and outside any container.";
        case EPROTONOSUPPORT:
            // Ours is the first version.
            return "\nThe module is newer than this program. Upgrade kvmpt.";
        case EINVAL:
        case EOPNOTSUPP:
            return "\nUpgrade the module to " KVMPT_RELEASE
                   " and reload it: sudo modprobe -r kvmpt";
        default: return "";
    }
}

}  // namespace

Channel::Channel() : socket_(nl_socket_alloc()) {
    if (!socket_ || genl_connect(socket_.get()) < 0) check(-1, "open a generic netlink socket");
    family_ = genl_ctrl_resolve(socket_.get(), KVMPT_GENL_NAME);
    if (family_ < 0) throw Error("the kvmpt module is not loaded\nLoad it: sudo modprobe kvmpt");
    const int on = 1;
    for (const int option : {NETLINK_EXT_ACK, NETLINK_CAP_ACK})
        check(setsockopt(nl_socket_get_fd(socket_.get()), SOL_NETLINK, option, &on, sizeof(on)),
              "ask netlink for reasons");
    nl_socket_disable_auto_ack(socket_.get());
    nl_socket_disable_msg_peek(socket_.get());
    nl_socket_set_msg_buf_size(socket_.get(), reply_size);
}

void Channel::request(kvmpt_command command, Attributes attributes,
                      const std::function<void(nlmsghdr*)>& on_reply) {
    // Each request gets exactly one answer: a dump, a reply or an ack.
    const int flags = command == KVMPT_CMD_READ ? NLM_F_DUMP : on_reply ? 0 : NLM_F_ACK;
    const Owned<nl_msg, nlmsg_free> message(nlmsg_alloc());
    if (!message) throw std::bad_alloc();
    genlmsg_put(message.get(), NL_AUTO_PORT, NL_AUTO_SEQ, family_, 0, flags, command,
                KVMPT_GENL_VERSION);
    for (const auto& [name, value] : attributes) nla_put_u32(message.get(), name, value);

    Exchange exchange{on_reply};
    nl_socket_modify_cb(socket_.get(), NL_CB_VALID, NL_CB_CUSTOM, on_valid, &exchange);
    nl_socket_modify_err_cb(socket_.get(), NL_CB_CUSTOM, on_refusal, &exchange);
    int result = nl_send_auto(socket_.get(), message.get());
    if (result >= 0) result = nl_recvmsgs_default(socket_.get());
    if (exchange.failure) std::rethrow_exception(exchange.failure);
    if (exchange.error)
        throw Error("the module refused: {}{}", exchange.reason, remedy_for(exchange.error));
    if (result < 0) throw Error("cannot talk to the module: {}", nl_geterror(result));
}

ModuleInfo Channel::info() {
    ModuleInfo info;
    request(KVMPT_CMD_GET_INFO, {}, [&](nlmsghdr* reply) {
        const auto find = [&](kvmpt_attribute name) {
            nlattr* attribute = nlmsg_find_attr(reply, GENL_HDRLEN, name);
            if (!attribute) throw Error("the module's reply lacks attribute {}", int(name));
            return attribute;
        };
        info = {nla_get_string(find(KVMPT_A_RELEASE)), nla_get_u32(find(KVMPT_A_FEATURES)),
                nla_get_u32(find(KVMPT_A_ISA)), nla_get_u64(find(KVMPT_A_UNPAUSED))};
    });
    return info;
}

void Channel::pin() { request(KVMPT_CMD_PIN, {}); }

void Channel::subscribe(u32 ring_slots, u32 options) {
    request(KVMPT_CMD_SUBSCRIBE, {{KVMPT_A_RING_SLOTS, ring_slots}, {KVMPT_A_OPTIONS, options}});
}

void Channel::read(const std::function<void(const Batch&)>& take) {
    request(KVMPT_CMD_READ, {}, [&](nlmsghdr* message) {
        take(parse_batch({reinterpret_cast<const u8*>(message), message->nlmsg_len}));
    });
}

void Channel::flush_pt(u32 cpu) { request(KVMPT_CMD_FLUSH, {{KVMPT_A_CPU, cpu}}); }

}  // namespace kvmpt
