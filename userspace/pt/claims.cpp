// SPDX-License-Identifier: GPL-2.0
#include "pt/claims.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/terminal.h"
#include "base/text.h"
#include "base/units.h"

namespace kvmpt {
namespace {

constexpr const char* directory = "/run/kvmpt";
constexpr int longest_wait_ms = 20'000;
constexpr int socket_type = SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK;

fs::path path_of(const PtOwner& owner) {
    return fs::path(directory) /
           fmt::format("{}.{}", owner.is_service ? "service" : "record", owner.pid);
}

// `act` is bind or connect. Is false, with errno set, on failure.
Fd socket_at(const fs::path& path, decltype(connect) act) {
    sockaddr_un address{AF_UNIX};
    path.native().copy(address.sun_path, sizeof(address.sun_path) - 1);
    Fd end(socket(AF_UNIX, socket_type, 0));
    return act(end.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0
               ? std::move(end)
               : Fd();
}

}  // namespace

std::string PtOwner::name() const {
    return fmt::format("{} (pid {})", is_service ? "the kvmpt service" : "kvmpt record", pid);
}

std::vector<PtOwner> pt_owners() {
    std::vector<PtOwner> owners;
    if (access(directory, R_OK)) return owners;
    for (const fs::path& file : files_in(directory)) {
        const std::string suffix = file.extension();
        const auto pid = to_number(suffix.empty() ? suffix : suffix.substr(1));
        if (!pid) continue;
        // One that never lends has a full queue in the end.
        if (socket_at(file, connect) || errno == EAGAIN)
            owners.push_back({u32(*pid), file.stem() == "service"});
        else if (errno == ECONNREFUSED)
            unlink(file.c_str());
    }
    return owners;
}

PtClaim::PtClaim(bool is_service) : path_(path_of({u32(getpid()), is_service})) {
    mkdir(directory, 0700);
    // Until it listens, others would take it for one that a dead recorder left.
    const fs::path draft = path_.string() + ".new";
    unlink(draft.c_str());
    socket_ = socket_at(draft, bind);
    if (socket_ && listen(socket_.get(), SOMAXCONN) == 0) rename(draft.c_str(), path_.c_str());
}

PtClaim::~PtClaim() { unlink(path_.c_str()); }

std::set<u32> PtClaim::wanted_cpus() {
    while (Fd other{accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)})
        borrowers_.push_back({std::move(other)});
    std::set<u32> wanted;
    std::erase_if(borrowers_, [&](Borrower& borrower) {
        std::array<u32, max_cpus> cpus;
        const ssize_t size = recv(borrower.socket.get(), cpus.data(), sizeof(cpus), 0);
        if (size == 0 || (size < 0 && errno != EAGAIN)) return true;
        if (size > 0) borrower.cpus = {cpus.begin(), cpus.begin() + size / ssize_t(sizeof(u32))};
        wanted.insert(borrower.cpus.begin(), borrower.cpus.end());
        return false;
    });
    return wanted;
}

void PtClaim::confirm() {
    for (Borrower& borrower : borrowers_)
        if (!borrower.cpus.empty() && !std::exchange(borrower.has_answer, true))
            send(borrower.socket.get(), "", 1, MSG_NOSIGNAL);
}

PtLoan::PtLoan(const std::set<u32>& cpus) {
    const std::vector<u32> list(cpus.begin(), cpus.end());
    for (const PtOwner& owner : pt_owners()) {
        Fd service = owner.is_service ? socket_at(path_of(owner), connect) : Fd();
        if (!service ||
            send(service.get(), list.data(), list.size() * sizeof(u32), MSG_NOSIGNAL) < 0)
            continue;
        pollfd answer{service.get(), POLLIN};
        if (poll(&answer, 1, longest_wait_ms) > 0)
            notice("borrowing Intel PT on CPUs {} from {}", format_cpus(cpus), owner.name());
        else
            notice("{} does not answer the request for Intel PT", owner.name());
        sockets_.push_back(std::move(service));
    }
}

}  // namespace kvmpt
