// SPDX-License-Identifier: GPL-2.0
// Intel PT has one owner on each CPU. Recorders say that they have it by a socket in /run/kvmpt,
// through which the service lends it.
#pragma once

#include <list>
#include <set>

#include "base/files.h"

namespace kvmpt {

struct PtOwner {
    u32 pid = 0;
    bool is_service = false;

    [[nodiscard]] std::string name() const;
};

// Those that are alive, and that we may know of.
std::vector<PtOwner> pt_owners();

// Without the right to /run/kvmpt, it is just not known to others.
class PtClaim {
public:
    explicit PtClaim(bool is_service);
    ~PtClaim();

    // The CPUs that others want now. Call confirm() once they are free.
    std::set<u32> wanted_cpus();
    void confirm();

private:
    struct Borrower {
        Fd socket;
        std::set<u32> cpus;
        bool has_answer = false;
    };

    fs::path path_;
    Fd socket_;
    std::list<Borrower> borrowers_;
};

// The service stays off these CPUs for as long as this lasts, and no longer than this process.
class PtLoan {
public:
    // Returns when the service has let go, has not answered for long, or does not run.
    explicit PtLoan(const std::set<u32>& cpus);

    [[nodiscard]] bool is_granted() const { return !sockets_.empty(); }

private:
    std::vector<Fd> sockets_;
};

}  // namespace kvmpt
