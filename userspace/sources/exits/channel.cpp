// SPDX-License-Identifier: GPL-2.0
// Speaks the module's netlink protocol.
#include "sources/exits/channel.h"

#include <netlink/genl/ctrl.h>
#include <netlink/genl/genl.h>

#include "base/error.h"

namespace kvmpt {
namespace {

// The kernel fills a dump's messages up to this size.
constexpr size_t reply_size = 32 * kib;

const char* remedy_for(int error) {
    switch (error) {
        case EUSERS: return "Stop one of them; pgrep -a kvmpt shows them.";
        case EPERM: return "Run kvmpt with sudo, on the host and outside any container.";
        case EPROTONOSUPPORT:
        case EOPNOTSUPP: return reload_remedy;
        default: return "";
    }
}

// An acknowledgement is an error message with no error.
void throw_if_refusal(nlmsghdr* message) {
    const int error = -static_cast<const nlmsgerr*>(nlmsg_data(message))->error;
    if (!error) return;
    nlattr* reason = nlmsg_find_attr(message, sizeof(nlmsgerr), NLMSGERR_ATTR_MSG);
    const char* remedy = remedy_for(error);
    throw Error("the module refused: {}{}{}", reason ? nla_get_string(reason) : strerror(error),
                *remedy ? "\n" : "", remedy);
}

}  // namespace

Channel::Channel() : socket_(nl_socket_alloc()), reply_(reply_size) {
    if (!socket_ || genl_connect(socket_.get()) < 0) check(-1, "open a generic netlink socket");
    family_ = genl_ctrl_resolve(socket_.get(), KVMPT_GENL_NAME);
    if (family_ < 0) throw Error("the kvmpt module is not loaded\nLoad it: sudo modprobe kvmpt");
    const int on = 1;
    for (const int option : {NETLINK_EXT_ACK, NETLINK_CAP_ACK})
        check(setsockopt(nl_socket_get_fd(socket_.get()), SOL_NETLINK, option, &on, sizeof(on)),
              "ask netlink for reasons");
    nl_socket_disable_auto_ack(socket_.get());
}

void Channel::send(kvmpt_command command, int flags, Attributes attributes) {
    const Owned<nl_msg, nlmsg_free> message(nlmsg_alloc());
    if (!message) throw std::bad_alloc();
    genlmsg_put(message.get(), NL_AUTO_PORT, NL_AUTO_SEQ, family_, 0, flags, command,
                KVMPT_GENL_VERSION);
    for (const auto& [name, value] : attributes)
        nla_put(message.get(), name, int(value.size()), value.data());
    if (const int result = nl_send_auto(socket_.get(), message.get()); result < 0)
        throw Error("cannot talk to the module: {}", nl_geterror(result));
}

// libnl would clear and copy each message, which for a dump is much of what an exit costs.
void Channel::request(kvmpt_command command, Attributes attributes,
                      const std::function<void(nlmsghdr*)>& on_reply) {
    // Each request gets exactly one answer: a dump, a reply or an ack.
    const int flags = command == KVMPT_CMD_READ ? NLM_F_DUMP : on_reply ? 0 : NLM_F_ACK;
    send(command, flags, attributes);
    for (;;) {
        const int fd = nl_socket_get_fd(socket_.get());
        int size = int(check(TEMP_FAILURE_RETRY(recv(fd, reply_.data(), reply_.size(), 0)),
                             "talk to the module"));
        auto* message = reinterpret_cast<nlmsghdr*>(reply_.data());
        for (; nlmsg_ok(message, size); message = nlmsg_next(message, &size)) {
            if (message->nlmsg_type == NLMSG_ERROR) return throw_if_refusal(message);
            if (message->nlmsg_type == NLMSG_DONE) return;
            on_reply(message);
            if (!(message->nlmsg_flags & NLM_F_MULTI)) return;
        }
    }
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
                nla_get_u64(find(KVMPT_A_UNPAUSED))};
    });
    return info;
}

void Channel::pin() { request(KVMPT_CMD_PIN, {}); }

Fd Channel::open(const kvmpt_settings& settings) {
    pin();
    Fd file;
    request(KVMPT_CMD_OPEN, {{KVMPT_A_SETTINGS, bytes_of(settings)}}, [&](nlmsghdr* reply) {
        if (const nlattr* fd = nlmsg_find_attr(reply, GENL_HDRLEN, KVMPT_A_FD))
            file = Fd(int(nla_get_u32(fd)));
    });
    return file;
}

void Channel::subscribe(u32 ring_slots, u32 options) {
    request(KVMPT_CMD_SUBSCRIBE,
            {{KVMPT_A_RING_SLOTS, bytes_of(ring_slots)}, {KVMPT_A_OPTIONS, bytes_of(options)}});
}

void Channel::read(const std::function<void(const Batch&)>& take) {
    request(KVMPT_CMD_READ, {}, [&](nlmsghdr* message) {
        take(parse_batch({reinterpret_cast<const u8*>(message), message->nlmsg_len}));
    });
}

void Channel::flush_pt(u32 cpu) { request(KVMPT_CMD_FLUSH, {{KVMPT_A_CPU, bytes_of(cpu)}}); }

}  // namespace kvmpt
