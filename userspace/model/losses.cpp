// SPDX-License-Identifier: GPL-2.0
#include "model/losses.h"

#include <fmt/format.h>

#include "base/text.h"

namespace kvmpt {

void Losses::add(const Losses& other) {
    for (size_t i = 0; i < counts.size(); ++i) counts[i] += other.counts[i];
}

Losses Losses::since(const Losses& earlier) const {
    Losses difference = *this;
    for (size_t i = 0; i < counts.size(); ++i) difference.counts[i] -= earlier.counts[i];
    return difference;
}

std::string Losses::describe() const {
    std::string text;
    for (size_t i = 0; i < counts.size(); ++i)
        if (counts[i])
            text += fmt::format("Lost: {} {}\n", grouped(counts[i]), loss_causes[i].text);
    return text;
}

}  // namespace kvmpt
