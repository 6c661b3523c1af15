// SPDX-License-Identifier: GPL-2.0
#include "pt/packets.h"

#include "expect.h"

namespace kvmpt {
namespace {

TEST(Packets, PsbIsFoundAtAnyAlignmentAndOnlyWhole) {
    for (u64 skew = 0; skew < 8; ++skew)
        for (u64 before = 0; before < 20; ++before) {
            std::vector<u8> bytes(skew + before);
            // The packet before it can end in the same two bytes.
            const u64 lookalikes = before >= 4 ? 1 : 0;
            for (u64 pair = 0; pair < 8 + lookalikes; ++pair)
                bytes.insert(bytes.end(), {0x02, 0x82});
            EXPECT_EQ(find_psb(Bytes(bytes).subspan(skew)), before + 2 * lookalikes);
            EXPECT_FALSE(find_psb(Bytes(bytes).subspan(skew, before + psb_size - 1)));
            bytes.resize(bytes.size() + 9);
            EXPECT_EQ(find_psb(Bytes(bytes).subspan(skew)), before + 2 * lookalikes);
        }
    EXPECT_FALSE(find_psb({}));
}

}  // namespace
}  // namespace kvmpt
