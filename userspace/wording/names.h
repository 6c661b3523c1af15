// SPDX-License-Identifier: GPL-2.0
// The words for tasks, waits and a vCPU's own time.
#pragma once

#include "diagnose/own_time.h"
#include "model/stall.h"
#include "store/facts.h"

namespace kvmpt {

// Like "hog (tid 12)", or "the idle task".
std::string name_of(const Party& party, const Facts& facts);
// Like "[waiting for a CPU behind hog (tid 12)]".
std::string name_of(const Absence& absence, const Facts& facts);
AbsenceNamer absence_namer(const Facts& facts);

// Like " at disk.c:40, in inlined checksum at util.h:7"; empty if there are none.
std::string text_of(const SourceLines& source);

// For JSON.
const char* key_of(OwnTime::Kind kind);
// To follow a share, like "on a lock in the VMM, in serial_write".
std::string text_of(const OwnTime& own, const Facts& facts);

// Like "port 0x3fd (the serial port COM1)"; empty if the storm's target is not known.
std::string target_text(const Storm& storm);

// Like "virtio-blk vda on /dev/sda"; empty if neither is known.
std::string disk_text(const std::string& device, const std::string& backing);
// Of slow I/O, like "a read of virtio-blk vda on /dev/sda".
std::string request_text(const Stall& stall);

}  // namespace kvmpt
