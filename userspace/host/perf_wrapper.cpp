// SPDX-License-Identifier: GPL-2.0
// Stock perf clears exclude_guest on PT events. This sets it again in each perf_event_open call,
// by tracing perf's main thread until its buffers are mapped. perf's workload is never traced.
#include "host/perf_wrapper.h"

#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <csignal>

#include "base/binary.h"
#include "base/terminal.h"
#include "base/workload.h"
#include "host/checks.h"

namespace kvmpt {
namespace {

// Set before the handler is installed.
pid_t perf_pid = 0;

// The terminal sends its signals to perf as well.
void forward_signal(int number, siginfo_t* info, void*) {
    if (info->si_code != SI_KERNEL) kill(perf_pid, number);
}

bool is_uncore(u32 type) {
    return type >= PERF_TYPE_MAX &&
           std::ranges::any_of(fs::directory_iterator("/sys/bus/event_source/devices"),
                               [&](const fs::path& pmu) {
                                   return read_line(pmu / "type") == std::to_string(type) &&
                                          fs::exists(pmu / "cpumask");
                               });
}

// Debian 12's headers call aux_action reserved.
bool steers_aux(const perf_event_attr& attr) {
    constexpr u32 pause_or_resume = 0b110;
    constexpr size_t aux_action = offsetof(perf_event_attr, aux_sample_size) + sizeof(u32);
    return Parser(bytes_of(attr).subspan(aux_action)).get<u32>() & pause_or_resume;
}

class EventWatcher {
public:
    EventWatcher(std::optional<u32> pt_type, bool has_aux_pause)
        : pt_type_(pt_type), has_aux_pause_(has_aux_pause) {}

    // Returns whether perf has opened all its events.
    bool on_system_call() {
        __ptrace_syscall_info call{};
        if (ptrace(PTRACE_GET_SYSCALL_INFO, perf_pid, sizeof(call), &call) < 0)
            return false;  // perf was killed
        if (call.op == PTRACE_SYSCALL_INFO_EXIT) {
            if (const auto opened = std::exchange(opening_, {}); opened && !call.exit.is_error)
                groups_[int(call.exit.rval)] = *opened;
            return false;
        }
        const auto& arguments = call.entry.args;
        if (call.entry.nr == SYS_perf_event_open) before_open(arguments[0], int(arguments[3]));
        if (call.entry.nr == SYS_close) groups_.erase(int(arguments[0]));
        // Only an AUX buffer is mapped at an offset.
        return call.entry.nr == SYS_mmap && arguments[5] && groups_.contains(int(arguments[4]));
    }

    [[nodiscard]] bool saw_pt() const { return saw_pt_; }

private:
    struct Group {
        bool has_pt = false, has_uncore = false, is_sampled = false, is_steered = false;
    };

    void require_pausable(const Group& group) const {
        // The kernels that keep such a group out of the module's sight all lack AUX pause.
        if (group.has_uncore && !has_aux_pause_)
            throw Error(
                "on this kernel the module cannot pause PT in a group with an uncore event\nTake "
                "it out of the braces.");
        if (group.is_sampled && !has_aux_pause_)
            throw Error(
                "on this kernel the module cannot pause PT that is sampled\nLeave out "
                "--aux-sample, or boot a newer kernel.");
        if (group.is_sampled && group.is_steered)
            throw Error(
                "the module cannot pause PT that is both sampled and steered\nLeave out "
                "--aux-sample or aux-action.");
    }

    void before_open(u64 address, int leader) {
        const Fd memory(
            check(open(fmt::format("/proc/{}/mem", perf_pid).c_str(), O_RDWR | O_CLOEXEC),
                  "reach perf's memory"));
        perf_event_attr attr{};
        if (pread(memory.get(), &attr, perfdata::attr_size, off_t(address)) < PERF_ATTR_SIZE_VER0)
            return;
        Group& group = groups_.contains(leader) ? groups_[leader] : opening_.emplace(Group{});
        group.has_pt |= attr.type == pt_type_;
        group.has_uncore |= is_uncore(attr.type);
        // An attr may end before these two.
        if (attr.size >= PERF_ATTR_SIZE_VER6) {
            group.is_sampled |= attr.aux_sample_size != 0;
            group.is_steered |= steers_aux(attr);
        }
        opening_ = Group(group);
        if (group.has_pt) require_pausable(group);
        if (attr.type != pt_type_) return;
        attr.exclude_guest = saw_pt_ = true;
        check(pwrite(memory.get(), &attr, PERF_ATTR_SIZE_VER0, off_t(address)),
              "set exclude_guest in perf's event");
    }

    std::optional<u32> pt_type_;
    bool has_aux_pause_, saw_pt_ = false;
    std::map<int, Group> groups_;  // by descriptor
    std::optional<Group> opening_;
};

// Returns perf's wait status.
int follow_perf(EventWatcher& watcher) {
    for (int status = 0;;) {
        check(waitpid(perf_pid, &status, 0), "wait for perf");
        if (!WIFSTOPPED(status)) return status;
        const int number = WSTOPSIG(status), event = status >> 16;
        if (number == (SIGTRAP | 0x80))
            ptrace(watcher.on_system_call() ? PTRACE_DETACH : PTRACE_SYSCALL, perf_pid, 0, 0);
        else if (event == PTRACE_EVENT_STOP && number != SIGTRAP)
            ptrace(PTRACE_LISTEN, perf_pid, 0, 0);
        else
            ptrace(PTRACE_SYSCALL, perf_pid, 0, long(event ? 0 : number));
    }
}

}  // namespace

int run_wrapped_perf(const std::vector<std::string>& arguments) {
    std::vector<std::string> command{"perf"};
    command.insert(command.end(), arguments.begin(), arguments.end());
    // perf must not outlive the pin.
    Workload perf(command, [] { prctl(PR_SET_PDEATHSIG, SIGKILL); });
    perf_pid = perf.pid();
    require(check_basics(Host::inspect(Host::Module::load), true));
    Channel module;
    module.pin();

    struct sigaction forwarding{};
    forwarding.sa_sigaction = forward_signal;
    forwarding.sa_flags = SA_SIGINFO | SA_RESTART;
    for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2})
        sigaction(number, &forwarding, nullptr);
    check(ptrace(PTRACE_SEIZE, perf_pid, 0,
                 long(PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC | PTRACE_O_EXITKILL)),
          "trace perf (is kernel.yama.ptrace_scope 3?)");
    perf.release();
    EventWatcher watcher(PtUnit::pmu_type(), module.info().features & KVMPT_FEATURE_AUX_PAUSE);
    int status = 0;
    try {
        status = follow_perf(watcher);
    } catch (...) {
        kill(perf_pid, SIGKILL);
        waitpid(perf_pid, nullptr, 0);
        throw;
    }
    perf.confirm();
    if (!watcher.saw_pt()) notice("perf opened no Intel PT event, so nothing was paused");
    return exit_status_of(status);
}

}  // namespace kvmpt
