// SPDX-License-Identifier: GPL-2.0
// The JSON form of a VM in a recording. A field that it lacks gets its default.
#pragma once

#include <nlohmann/json.hpp>

#include "model/vm.h"

namespace kvmpt {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Vm, serial, pid, index, name, command, path,
                                                build_id)

}  // namespace kvmpt
