// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "base/periodic.h"
#include "base/temporary_directory.h"
#include "base/terminal.h"
#include "recorder/archive/guest_symbols.h"
#include "recorder/options.h"
#include "sources/process_table.h"
#include "store/catch_index.h"
#include "symbols/kernel_text.h"

namespace kvmpt {

// The recording being written: its data file or stream, and all that decoding it will need.
class Archive {
public:
    struct Setup {
        RecordingWriter::Setup file;
        GuestSymbols guests;
        bool with_kernel_text = false;
        std::function<u64()> clock;  // gives the present; without it, the last event's time does
        // With it, no call waits for the disk, and recording goes on after a write has failed.
        Worker* worker = nullptr;
        std::function<void(const std::string&)> tell = print_notice;
    };

    // The source keeps `vms` and `processes` up to date.
    Archive(Setup setup, const RecordOptions& options, const Vms& vms, ProcessTable& processes,
            Losses& losses);

    RecordingWriter& writer() { return *writer_; }
    ProcessTable& processes() { return processes_; }
    [[nodiscard]] const Disk& disk() const { return disk_; }
    // The errno of the failed write that ends the recording, or 0.
    [[nodiscard]] int error() const {
        return disk_.is_queued() ? 0 : first_error_ ? first_error_ : writer_->error();
    }
    // A write has failed, and all that is added is dropped until the next rotation.
    [[nodiscard]] bool is_down() const { return is_down_; }
    [[nodiscard]] bool is_stream() const { return scratch_.has_value(); }
    [[nodiscard]] const fs::path& root() const { return disk_.folders().root(); }
    [[nodiscard]] const Info& info() const { return setup_.info; }
    // Of the present file; null unless the recorder gives verdicts.
    CatchIndexWriter* index() { return index_ ? &*index_ : nullptr; }
    // The present file's number, from 1 on.
    [[nodiscard]] u64 file() const { return files_; }
    // What is added now is safe once disk().confirmed() has reached this.
    [[nodiscard]] u64 next_checkpoint() const { return checkpoints_ + 1; }
    [[nodiscard]] u64 wall_time_of(u64 time, u64 now) const;
    // Of all files.
    [[nodiscard]] u64 bytes_written() const {
        return rotated_bytes_ + (is_down_ ? 0 : writer_->size());
    }

    void on_sideband(const perfdata::Record& record, const perfdata::Origin& origin);
    void on_vm(const Vm& vm);
    void on_vm_gone(const Vm& vm);
    // Each later file has it too.
    void add(const UnseenIo& unseen);
    void on_guest_state(const GuestState& state) { guests_.observe(state); }
    // Saves the code that it needs too. `files` become its list of them.
    void add_excerpt(Excerpt excerpt, const std::vector<perfdata::CodeMapping>& files);
    // All that a trace of the process can enter.
    void save_code_of(u32 pid);
    void follow_modules();
    // Call it often, since a module that follow_modules() has found may soon be gone.
    void add_new_kernel_code(bool waits);
    void mark_caught();
    void set_counted_until(u64 time) { counted_until_ = time; }

    // Everything up to `now` must have been added.
    void end_round(u64 now);
    void checkpoint(u64 now);
    // In place of a checkpoint, so that readers can tell a quiet host from a recorder that is
    // stuck.
    void note_no_news(u64 now);
    // Call it often. With `now` as forever, it tries a failed disk once more, and waits a little.
    void watch_disk(u64 now);
    [[nodiscard]] bool is_due_to_rotate() const;
    void rotate(u64 now);
    // After a failed write, saves what can be saved.
    void finish(u64 now);

private:
    std::unique_ptr<perfdata::Output> open_destination();
    void save_kernel();
    void share_kernel();
    void require_room_for_kernel();
    void go_down();
    void open_file();
    void describe_processes();
    void add_mapping(const perfdata::CodeMapping& mapping, const perfdata::Origin& origin);
    void save_image(const perfdata::CodeMapping& mapping);
    Progress add_progress(u64 now);
    void close_file(u64 now, bool is_last);
    void attach_files();

    const RecordOptions& options_;
    RecordingWriter::Setup setup_;
    GuestSymbols guests_;
    std::function<u64()> clock_;
    const Vms& vms_;
    ProcessTable& processes_;
    std::set<u32> vmm_pids_, pids_with_new_vms_;
    std::map<u32, UnseenIo> unseen_io_;  // by serial
    Losses& losses_;
    Losses stored_losses_;
    std::optional<TemporaryDirectory> scratch_;  // a stream's files wait here until its end
    Disk disk_;
    ImageSaver images_;
    std::function<void(const std::string&)> tell_;
    std::optional<KernelText> kernel_;
    u64 kernel_size_ = 0, kernel_saved_by_ = 0;  // the second is a checkpoint
    std::optional<RecordingWriter> writer_;
    std::optional<CatchIndexWriter> index_;
    Fd reserve_;  // disk space to finish in, should the disk fill up
    u64 round_time_ = 1, size_when_opened_ = 0, rotated_bytes_ = 0, counted_until_ = 0;
    u64 files_ = 0, checkpoints_ = 0, checkpoints_when_opened_ = 0;
    int first_error_ = 0;
    bool is_marked_caught_ = false, is_down_ = false, has_told_of_hang_ = false;
    Periodic retry_timer_{10 * second};
};

}  // namespace kvmpt
