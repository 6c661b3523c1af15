// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "host/host.h"

namespace kvmpt {

struct Check {
    enum class Grade : u8 {
        ok,
        limited,  // recording works, with less in it
        no_pt,    // exits can be recorded, but no trace
        failed,
    };

    std::string name;
    Grade grade = Grade::ok;
    std::string text, remedy;

    [[nodiscard]] std::string message() const {
        return remedy.empty() ? text : text + "\n" + remedy;
    }
};

Check check_namespaces(const Namespaces& namespaces);
// What recording exits needs.
std::vector<Check> check_basics(const Host& host, bool needs_module = false);
// What tracing needs as well, with buffers of `aux_size`. Until it has been asked, the service
// is taken to lend what it has.
std::vector<Check> check_pt(const Host& host, u64 aux_size, bool may_borrow = false);
// Empty if there is none.
std::string obstacle_to_bpf(const Host& host);
// What following a stall to its root cause needs.
Check check_stacks(const Host& host);
// For a host that passed that check, and then refused the BPF programs.
Check refusal_of_stacks(const std::string& error);
// Throws the first failure.
void require(const std::vector<Check>& checks);

// The same, and tells of each limit.
void require_and_tell(const std::vector<Check>& checks);
u64 default_aux_size(u64 cpus);

std::string describe_unpaused(u64 entries);

}  // namespace kvmpt
