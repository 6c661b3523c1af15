// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "base/temporary_directory.h"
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
    };

    // The source keeps `vms` and `processes` up to date.
    Archive(Setup setup, const RecordOptions& options, const Vms& vms, ProcessTable& processes,
            Losses& losses);

    RecordingWriter& writer() { return *writer_; }
    ProcessTable& processes() { return processes_; }
    // The errno of the first write that failed, or 0.
    [[nodiscard]] int error() const { return first_error_ ? first_error_ : writer_->error(); }
    [[nodiscard]] bool is_stream() const { return scratch_.has_value(); }
    [[nodiscard]] const fs::path& root() const { return root_; }
    [[nodiscard]] const Info& info() const { return setup_.info; }
    // Of the present file; null unless the recorder gives verdicts.
    [[nodiscard]] const std::shared_ptr<CatchIndexWriter>& index() const { return index_; }
    [[nodiscard]] u64 checkpoints() const { return checkpoints_; }
    [[nodiscard]] u64 wall_time_of(u64 time, u64 now) const;
    // Of all files.
    [[nodiscard]] u64 bytes_written() const { return rotated_bytes_ + writer_->size(); }

    void on_sideband(const perfdata::Record& record, const perfdata::Origin& origin);
    void on_vm(const Vm& vm);
    void on_vm_gone(const Vm& vm);
    void on_guest_state(const GuestState& state) { guests_.observe(state); }
    // Saves the code that it needs too. `files` become its list of them.
    void add_excerpt(Excerpt excerpt, const std::vector<perfdata::CodeMapping>& files);
    // All that a trace of the process can enter.
    void save_code_of(u32 pid);
    void follow_modules();
    void mark_caught();
    void set_counted_until(u64 time) { counted_until_ = time; }

    // Everything up to `now` must have been added.
    void end_round(u64 now);
    void checkpoint(u64 now);
    // In place of a checkpoint, so that readers can tell a quiet host from a recorder that is
    // stuck.
    void note_no_news(u64 now);
    [[nodiscard]] bool is_due_to_rotate() const {
        return options_.keep && writer_->size() >= file_size_;
    }
    void rotate(u64 now);
    // After a failed write, saves what can be saved.
    void finish(u64 now);

private:
    [[nodiscard]] Fd open_destination() const;
    void open_file();
    void describe_processes();
    void add_mapping(const perfdata::CodeMapping& mapping, const perfdata::Origin& origin);
    void save_image(const perfdata::CodeMapping& mapping);
    Progress add_progress(u64 now);
    void close_file(u64 now, bool is_last);
    void attach_files();
    void plan_rotation();

    const RecordOptions& options_;
    RecordingWriter::Setup setup_;
    GuestSymbols guests_;
    std::function<u64()> clock_;
    const Vms& vms_;
    ProcessTable& processes_;
    std::set<u32> vmm_pids_, pids_with_new_vms_;
    Losses& losses_;
    Losses stored_losses_;
    std::optional<TemporaryDirectory> scratch_;  // a stream's files wait here until its end
    fs::path root_;
    std::optional<ImageSaver> images_;
    std::optional<KernelText> kernel_;
    std::optional<RecordingWriter> writer_;
    std::shared_ptr<CatchIndexWriter> index_;
    Fd reserve_;  // disk space to finish in, should the disk fill up
    u64 round_time_ = 1, file_size_ = 0, rotated_bytes_ = 0, counted_until_ = 0;
    u64 checkpoints_ = 0;
    int first_error_ = 0;
};

}  // namespace kvmpt
