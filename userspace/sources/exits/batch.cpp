// SPDX-License-Identifier: GPL-2.0
#include "sources/exits/batch.h"

#include <netlink/attr.h>
#include <netlink/genl/genl.h>

#include <array>

#include "base/error.h"

namespace kvmpt {

Batch parse_batch(Bytes message) {
    static const auto policy = [] {
        std::array<nla_policy, KVMPT_A_MAX + 1> types{};
        types[KVMPT_A_CPU].type = NLA_U32;
        for (const int name : {KVMPT_A_SEQUENCE, KVMPT_A_DROPPED, KVMPT_A_DROPPED_EXITS})
            types[name].type = NLA_U64;
        return types;
    }();
    auto* header = reinterpret_cast<nlmsghdr*>(const_cast<u8*>(message.data()));
    std::array<nlattr*, KVMPT_A_MAX + 1> found{};
    if (!nlmsg_ok(header, int(message.size())) ||
        genlmsg_parse(header, 0, found.data(), KVMPT_A_MAX, policy.data()) < 0 ||
        !found[KVMPT_A_CPU] || !found[KVMPT_A_SEQUENCE] || !found[KVMPT_A_DROPPED] ||
        !found[KVMPT_A_DROPPED_EXITS] || !found[KVMPT_A_RECORDS] ||
        nla_len(found[KVMPT_A_RECORDS]) % sizeof(kvmpt_record) != 0 ||
        nla_get_u32(found[KVMPT_A_CPU]) >= max_cpus)
        throw Error("the module sent a malformed batch; please report it");
    return {nla_get_u32(found[KVMPT_A_CPU]),
            nla_get_u64(found[KVMPT_A_SEQUENCE]),
            nla_get_u64(found[KVMPT_A_DROPPED]),
            nla_get_u64(found[KVMPT_A_DROPPED_EXITS]),
            {static_cast<const u8*>(nla_data(found[KVMPT_A_RECORDS])),
             size_t(nla_len(found[KVMPT_A_RECORDS]))}};
}

}  // namespace kvmpt
