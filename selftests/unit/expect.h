// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "base/error.h"

#define EXPECT_REFUSAL(call, words)    \
    EXPECT_THAT([&] { (void)(call); }, \
                testing::ThrowsMessage<kvmpt::Error>(testing::HasSubstr(words)))
