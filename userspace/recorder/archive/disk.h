// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "base/worker.h"
#include "perfdata/output.h"
#include "recorder/archive/folders.h"

namespace kvmpt {

// All that is done to a recording's disk goes through here. With a worker, nothing waits for the
// disk or throws: the work is queued, and after a failure it is dropped until start_over().
class Disk {
public:
    // Of what waits in the queue. Past the first there is no room for evidence, and past the second
    // a disk that hangs has failed.
    static constexpr u64 full_backlog = 64 * mib, longest_backlog = 128 * mib;

    Disk(fs::path root, u64 keep, Worker* worker);
    Disk(const Disk&) = delete;
    ~Disk();

    Folders& folders() { return folders_; }
    [[nodiscard]] const Folders& folders() const { return folders_; }
    [[nodiscard]] bool is_queued() const { return worker_; }
    // `bytes` is the memory that the job holds. It may throw.
    void post(std::function<void()> job, u64 bytes = 0);
    void wait(u64 patience) const;

    // The files of the next two go into the new folder.
    void begin_folder();
    std::unique_ptr<perfdata::Output> create(const fs::path& name, bool is_locked = false);
    void write(const fs::path& name, std::string_view text);
    // Throws for an errno that one of those files gave, unless the work is queued.
    void check_write(int error) const;
    void publish_folder();
    [[nodiscard]] const std::shared_ptr<Folder>& folder() const { return folder_; }
    // The last that was whole before it, if there is one.
    [[nodiscard]] const std::shared_ptr<Folder>& earlier_folder() const { return earlier_folder_; }

    // Once all that was posted so far is written, confirmed() gives this number.
    void confirm(u64 number);
    [[nodiscard]] u64 confirmed() const { return state_->confirmed; }
    // Call it often.
    void watch(u64 now);
    [[nodiscard]] bool hangs() const { return hangs_; }
    [[nodiscard]] bool has_room() const { return !worker_ || worker_->backlog() < full_backlog; }
    // Empty while all is well.
    [[nodiscard]] std::string failure() const;

    // After a failure: finds out whether that much could be written now.
    void probe(u64 bytes);
    [[nodiscard]] bool has_passed_probe() const { return state_->has_passed_probe; }
    void start_over();

private:
    class File;
    // From one start_over() to the next. The worker's jobs share it with the caller.
    struct State {
        std::atomic<bool> has_failed = false, has_passed_probe = false;
        std::atomic<u64> confirmed = 0;
        std::mutex lock;  // guards the next
        std::string failure;

        void fail(std::string why);
    };

    Folders folders_;
    Worker* worker_;
    std::shared_ptr<State> state_ = std::make_shared<State>();
    std::shared_ptr<Folder> folder_, earlier_folder_;
    u64 jobs_done_ = 0, last_progress_ = 0;
    bool hangs_ = false;
};

}  // namespace kvmpt
