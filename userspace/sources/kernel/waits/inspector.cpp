// SPDX-License-Identifier: GPL-2.0
#include "sources/kernel/waits/inspector.h"

#include "base/text.h"
#include "base/units.h"
#include "sources/bpf_tools.h"
#include "sources/kernel/names.h"
#include "sources/kernel/skeleton.h"
#include "sources/kernel/waits/disk_verdict.h"
#include "sources/kernel/waits/loads.h"

namespace kvmpt {
namespace {

// Of processes in one round, beside those that it is asked about.
constexpr size_t most_stuck = 32, most_holders = 32;
// It takes a fifth of a CPU at most. Its priority is not lowered, since a look cannot be made up
// for once the wait has ended.
constexpr u64 rest_for_each_round = 4, longest_rest = 1 * second;

Actor actor_of(const probe_actor& actor) { return {actor.pid, text_in(actor.name)}; }

u64 counter_in(std::string_view vmstat, std::string_view name) {
    const auto words = split(vmstat, " \n");
    const auto found = std::ranges::find(words, name);
    return words.end() - found > 1 ? to_number(found[1]).value_or(0) : 0;
}

// A fault in a system call has nothing to do with that call's file.
void forget_file(probe_clues& clues) {
    clues.end = {};
    clues.disk = clues.disk_of_bio;
    clues.direction = PROBE_ANY_DIRECTION;
    if (clues.state != PROBE_ASLEEP_ON_FROZEN_FILES) clues.files = clues.is_frozen = 0;
}

Blocker frozen_files(const probe_clues& clues) {
    return {Blocker::Kind::frozen_files, mount_of(clues.files), text_in(clues.freezers_parent.name),
            actor_of(clues.freezer)};
}

}  // namespace

bool Inspector::Seen::shows(Trait trait) const {
    return std::ranges::any_of(stack,
                               [&](const std::string& one) { return has_trait(one, trait); });
}

Inspector::Inspector(probes_bpf& programs)
    : programs_(programs), peers_(programs.progs.list_ends), disks_(programs.bss->disks) {
    // That takes longer than many a stall does.
    round_ = std::async(std::launch::async, [this] {
        disks_.prepare();
        return Found();
    });
}

void Inspector::ask(std::vector<Question> questions) try {
    if (!round_.valid() && monotonic_now() >= rests_until_)
        round_ = std::async(std::launch::async, &Inspector::run, this, std::move(questions));
} catch (const std::system_error&) {
    return;  // there is no room for a thread just now
}

Inspector::Found Inspector::take() try {
    const bool is_done =
        round_.valid() && round_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    return is_done ? round_.get() : Found();
} catch (const std::runtime_error&) {
    return {};  // as when a disk goes away while it is read
}

const std::string& Inspector::name_of(u64 function) {
    std::string& name = names_[function];
    if (name.empty()) name = kernel_symbol(programs_, function, PROBE_INSPECTOR);
    return name;
}

Blocker Inspector::kernel_lock(const probe_clues& clues) {
    std::string name = lock_name(programs_, clues.standing.object, PROBE_INSPECTOR);
    if (clues.is_lock_of_file) name = "the inode lock of " + path_of_file(clues.pid, clues.fd);
    return {Blocker::Kind::kernel_lock,
            name,
            clues.is_holder_a_reader ? last_reader : "",
            {},
            clues.holder,
            clues.holder_pid};
}

Blocker Inspector::dirty_limit(const probe_clues& clues) const {
    const u64 device = device_number(clues.dirty_device_name);
    const std::string name = has_disk(device) ? "disk " + disk_name(device) : mount_of(device);
    // As the kernel has it, nobody is throttled below the middle of the two.
    const std::string counters = read_file("/proc/vmstat").value_or("");
    const u64 dirty = counter_in(counters, "nr_dirty") + counter_in(counters, "nr_writeback");
    const u64 limit = (counter_in(counters, "nr_dirty_threshold") +
                       counter_in(counters, "nr_dirty_background_threshold")) /
                      2;
    // FUSE has a low limit of its own.
    if (2 * dirty < limit)
        return {Blocker::Kind::dirty_limit, name, has_disk(device) ? of_cgroup : ""};
    const Actor writer =
        heaviest_load(programs_.bss->loads, PROBE_DIRTY_PAGES_OF | clues.dirty_device,
                      PROBE_DIRTY_LOAD_SHIFT, clues.pid, dirty / 4);
    return {Blocker::Kind::dirty_limit, name, "", writer};
}

// A search for the other end is costly, and most threads that wait for one are merely idle.
Blocker Inspector::blocker_of(const Seen& seen) {
    using Kind = Blocker::Kind;
    const probe_clues& clues = seen.clues;
    const bool is_request = seen.subject.kind == Resource::Kind::file;
    if (clues.state == PROBE_ASLEEP_ON_KERNEL_LOCK) return kernel_lock(clues);
    const bool may_wait_for_thaw =
        is_request ? clues.direction == PROBE_WRITES : seen.shows(Trait::waits_for_thaw);
    if (clues.is_frozen && may_wait_for_thaw) return frozen_files(clues);
    if (seen.shows(Trait::obeys_dirty_limit)) return dirty_limit(clues);
    // KVM's worker takes the fault for the VMM.
    if (seen.shows(Trait::waits_for_userfault))
        return peers_.server_of_faults(clues.work ? clues.queuer.pid : clues.pid);
    if (seen.shows(Trait::waits_for_journal)) return {Kind::journal, mount_of(clues.files)};
    if (seen.shows(Trait::waits_for_flusher)) return {Kind::writeback, mount_of(clues.files)};
    if (seen.shows(Trait::waits_for_work))
        return {.kind = Kind::work, .holder = clues.holder, .holder_pid = clues.holder_pid};

    if (clues.end.kind) return seen.is_involved ? peers_.blocker_of(clues) : Blocker();
    if (seen.shows(Trait::obeys_io_controller)) return {};
    const bool waits_for_disk = is_request || clues.state == PROBE_ASLEEP_FOR_IO ||
                                seen.shows(Trait::waits_for_disk_quietly);
    const DiskWaiter waiter{seen.shows(Trait::waits_for_writeback),
                            seen.shows(Trait::waits_for_room_in_queue),
                            seen.shows(Trait::commits_journal) || seen.shows(Trait::flushes_pages)};
    const DiskReader state_of = std::bind_front(&DiskGauges::state_of, &disks_);
    return waits_for_disk ? judge_disk(clues, waiter, state_of, programs_.bss->loads) : Blocker();
}

void Inspector::look_at(const Question& question, bool is_involved) {
    const bool is_of_file = question.fd >= 0;
    if (!is_of_file && !seen_pids_.insert(question.pid).second) return;
    programs_.bss->inspected_fd = question.fd;
    programs_.bss->inspected_direction = question.direction;
    const Fd iterator = iterate_over(question.pid, programs_.progs.inspect_thread);
    for (const probe_clues& clues : read_items<probe_clues>(iterator)) {
        Seen seen{{Resource::Kind::thread, clues.tid, clues.pid}, clues};
        if (is_of_file) seen.subject = {Resource::Kind::file, u64(question.fd), clues.pid};
        // A return address can lie just past its function.
        for (const u64 address : std::span(clues.kernel).first(clues.kernel_frames))
            seen.stack.push_back(name_of(address - 1));
        if (clues.fd >= 0 && seen.shows(Trait::provides_page)) forget_file(seen.clues);
        seen.is_involved = is_involved;
        seen.blocker = blocker_of(seen);
        seen_.push_back(std::move(seen));
    }
}

// A wake-up may yet show that any of them was waited for, and by then it is too late to look.
void Inspector::look_at_stuck_threads() {
    std::vector<std::pair<u64, u32>> stuck;
    for (const probe_note& note : programs_.bss->notes)
        if (note.stuck_since) stuck.emplace_back(note.stuck_since, note.pid);
    std::ranges::sort(stuck, std::greater());
    const size_t most = seen_pids_.size() + most_stuck;
    // The youngest and the oldest, in turn.
    for (size_t i = 0; i < stuck.size() && seen_pids_.size() < most; ++i)
        if (const u32 pid = stuck[i % 2 ? stuck.size() - 1 - i / 2 : i / 2].second)
            look_at({pid}, false);
}

void Inspector::follow_holders() {
    const size_t most = seen_pids_.size() + most_holders;
    // NOLINTNEXTLINE(modernize-loop-convert): it grows meanwhile
    for (size_t i = 0; i < seen_.size(); ++i)
        if (const u32 pid = seen_[i].blocker.holder_pid; pid && seen_pids_.size() < most)
            look_at({pid}, true);
}

// The stack of a sleeping reader shows whether it has anybody's mmap_lock.
void Inspector::check_reader(Blocker& lock) const {
    const auto reader =
        std::ranges::find(seen_, lock.holder, [](const Seen& one) { return one.clues.tid; });
    if (lock.name != "mmap_lock" || reader == seen_.end() || reader->stack.empty()) return;
    lock.detail.clear();
    if (!reader->shows(Trait::reads_memory_map)) lock.holder = lock.holder_pid = 0;
}

// The thread of a journal, or of writeback, is known by its stack and its disk.
void Inspector::complete_kernels_job(Seen& waiter) {
    Blocker& job = waiter.blocker;
    const auto does_job = [&](const Seen& one) {
        if (job.kind == Blocker::Kind::work) return one.clues.tid == job.holder;
        const bool is_of_disk = waiter.clues.disk && one.clues.disk == waiter.clues.disk;
        return is_of_disk && &one != &waiter &&
               one.shows(job.kind == Blocker::Kind::journal ? Trait::commits_journal
                                                            : Trait::flushes_pages);
    };
    if (std::ranges::count_if(seen_, does_job) != 1) return;
    const probe_clues& worker = std::ranges::find_if(seen_, does_job)->clues;
    job.holder = worker.tid;
    job.holder_pid = worker.pid;
    if (job.kind != Blocker::Kind::work) return;
    const std::string& function = name_of(worker.work);
    job.name = function.substr(0, function.find(' '));
    job.actor = actor_of(worker.queuer);
}

// No event tells which of KVM's workers has a page until it has fetched it.
void Inspector::add_page_fetchers(Found& found) {
    for (const Seen& one : seen_) {
        const probe_clues& worker = one.clues;
        if (!worker.work || !worker.queuer.pid || !one.shows(Trait::fetches_guest_page)) continue;
        const Blocker job{
            .kind = Blocker::Kind::work, .holder = worker.tid, .holder_pid = worker.pid};
        found.push_back(
            {{Resource::Kind::page, 0, worker.queuer.pid}, {.time = worker.time, .blocker = job}});
    }
}

Inspector::Found Inspector::run(const std::vector<Question>& questions) {
    const u64 began = thread_cpu_time();
    seen_.clear();
    seen_pids_.clear();
    disks_.begin_round();
    peers_.begin_round();
    for (const Question& question : questions) look_at(question, true);
    follow_holders();
    look_at_stuck_threads();
    follow_holders();

    Found found;
    for (Seen& one : seen_) {
        if (one.blocker.is_kernels_job()) complete_kernels_job(one);
        if (one.blocker.detail == last_reader) check_reader(one.blocker);
        // A look that finds nothing has a say too, or a single chance one would decide.
        const probe_clues& clues = one.clues;
        const bool has_say = one.is_involved || clues.state == PROBE_ASLEEP_FOR_IO;
        if (one.blocker.kind == Blocker::Kind::none && !has_say) continue;
        found.push_back({one.subject,
                         {.time = clues.time,
                          .state = ThreadState(clues.state),
                          .switches = u16(clues.switches),
                          .site = {clues.standing.user_site, clues.standing.kernel_site},
                          .blocker = one.blocker}});
    }
    add_page_fetchers(found);
    for (const Question& question : questions)
        if (const auto saving =
                question.may_be_paused ? peers_.saver_of(question.pid) : std::nullopt)
            found.push_back({{Resource::Kind::process, 0, question.pid},
                             {.time = monotonic_now(), .blocker = *saving}});
    const u64 rest = rest_for_each_round * (thread_cpu_time() - began);
    rests_until_ = monotonic_now() + std::min(rest, longest_rest);
    return found;
}

}  // namespace kvmpt
