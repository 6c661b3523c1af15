// SPDX-License-Identifier: GPL-2.0
// Opens, checkpoints and rotates the files of a recording.
#include "recorder/archive/archive.h"

#include "sources/exits/host_clock.h"
#include "store/directory.h"

namespace kvmpt {

using namespace perfdata;

namespace {

constexpr u64 reserve_size = 256 * kib, smallest_file = 512 * kib, files_kept = 8;

}  // namespace

Archive::Archive(Setup setup, const RecordOptions& options, const Vms& vms, ProcessTable& processes,
                 Losses& losses)
    : options_(options),
      setup_(std::move(setup.file)),
      guests_(std::move(setup.guests)),
      clock_(std::move(setup.clock)),
      vms_(vms),
      processes_(processes),
      losses_(losses) {
    setup_.options = {options.is_stream(), options.compress};
    root_ = setup_.options.pipe ? scratch_.emplace().path() / "stream"
                                : directory::normal(options.output);
    const bool had_earlier = fs::exists(root_);
    directory::create(root_, options.keep != 0);
    images_.emplace(root_, !is_stream());
    if (setup.with_kernel_text) kernel_.emplace(root_ / directory::kernel);
    open_file();
    if (!options.keep) return;
    if (const u64 least = directory::disk_usage({root_}) + 4 * smallest_file;
        options.keep < least) {
        // A service would try again and again, and leave a kernel image each time.
        fs::remove_all(root_);
        if (had_earlier) fs::rename(directory::rotated(root_).back(), root_);
        throw Error(
            "--keep {} is too small for this host's kernel image and a few files\nGive at least "
            "{}M.",
            format_size(options.keep), least / mib + 1);
    }
    plan_rotation();
}

Fd Archive::open_destination() const {
    if (!is_stream()) return create_private(root_ / directory::data);
    if (options_.output == "-") return Fd(dup(STDOUT_FILENO));
    return Fd(
        check(open(options_.output.c_str(), O_WRONLY | O_CLOEXEC), "open {}", options_.output));
}

void Archive::open_file() {
    writer_.emplace(open_destination(), setup_, vms_, losses_);
    if (options_.keep) create_private(root_ / directory::rotating);
    if (options_.gives_verdicts() && !is_stream())
        index_ = std::make_shared<CatchIndexWriter>(root_, setup_.info);
    if (!reserve_) {
        reserve_ = create_private(root_ / "reserve");
        fs::remove(root_ / "reserve");
        posix_fallocate(reserve_.get(), 0, reserve_size);
    }
    for (const BuildId& id : kernel_build_ids()) {
        writer_->add(id);
        if (kernel_ && id.path == "[kernel.kallsyms]")
            images_->adopt(id.id, fs::path(directory::kernel) / "kallsyms");
    }
    // Without a kernel mapping, perf report warns.
    const CodeMapping unknown_kernel{
        u32(-1), 0, 0xffffffff80000000, 2 * gib - 1, 0xffffffff80000000, "[kernel.kallsyms]_text",
        ""};
    for (const Draft& record :
         kernel_ ? kernel_->describe()
                 : KernelText::Drafts{draft(unknown_kernel, PERF_RECORD_MISC_KERNEL)})
        writer_->add(record, {});
    describe_processes();
    for (const auto& [serial, vm] : vms_) on_vm(vm);
    writer_->checkpoint();
}

void Archive::describe_processes() {
    for (const auto& [pid, process] : processes_.all()) {
        for (const auto& [tid, name] : process.thread_names)
            writer_->add(draft(Comm{pid, tid, name}), {pid, tid});
        if (!setup_.info.pt || !process.is_target || process.thread_names.empty()) continue;
        for (const auto& [start, mapping] : process.code) add_mapping(mapping, {pid, pid});
    }
}

void Archive::add_mapping(const CodeMapping& mapping, const Origin& origin) {
    writer_->add(draft(images_->as_recorded(mapping), PERF_RECORD_MISC_USER), origin);
}

void Archive::save_image(const CodeMapping& mapping) {
    if (!images_->save(mapping)) return;
    if (const CodeMapping recorded = images_->as_recorded(mapping); !recorded.build_id.empty())
        writer_->add(BuildId{-1, PERF_RECORD_MISC_USER, recorded.build_id, recorded.path});
}

void Archive::on_sideband(const Record& record, const Origin& origin) {
    if (record.type == PERF_RECORD_TEXT_POKE || record.type == PERF_RECORD_KSYMBOL) {
        for (const Draft& change : kernel_ ? kernel_->apply(record) : KernelText::Drafts())
            writer_->add(change, origin);
    } else if (record.type == PERF_RECORD_MMAP2) {
        if (!setup_.info.pt) return;
        const CodeMapping mapping = parse_mapping(record);
        const bool is_target = processes_[mapping.pid].is_target;
        if (vmm_pids_.contains(mapping.pid) || (is_target && options_.command_is_target))
            save_image(mapping);
        if (is_target) add_mapping(mapping, origin);
    } else if (record.type == PERF_RECORD_LOST) {
        writer_->add_lost(parse_lost(record.body), origin, Stream::sideband);
    } else {
        writer_->add(draft(record), origin);
    }
}

void Archive::save_code_of(u32 pid) {
    if (!setup_.info.pt || !processes_[pid].is_target) return;
    for (const auto& [start, mapping] : processes_[pid].code) save_image(mapping);
}

void Archive::add_excerpt(Excerpt excerpt, const std::vector<CodeMapping>& files) {
    for (const CodeMapping& mapping : files) {
        save_image(mapping);
        const CodeMapping recorded = images_->as_recorded(mapping);
        excerpt.timeline.files.push_back({recorded.path, recorded.build_id});
    }
    writer_->add(Note(std::move(excerpt)));
}

void Archive::on_vm(const Vm& vm) {
    vmm_pids_.insert(vm.pid);
    if (index_) index_->add(vm);
    save_code_of(vm.pid);
    if (kernel_) pids_with_new_vms_.insert(vm.pid);
    guests_.introduce(vm, *writer_, root_, round_time_);
}

void Archive::on_vm_gone(const Vm& vm) {
    vmm_pids_.erase(vm.pid);
    if (index_) index_->add_end_of(vm);
}

// A module's code is dated as early as the file's order allows, since it has run already.
void Archive::follow_modules() {
    if (std::ranges::any_of(std::exchange(pids_with_new_vms_, {}), has_seccomp_filter))
        kernel_->expect_new_filters();
    for (const Draft& change : kernel_ ? kernel_->follow_modules() : KernelText::Drafts())
        writer_->add(change, {.time = round_time_});
}

void Archive::mark_caught() {
    if (!is_stream() && !fs::exists(root_ / directory::caught))
        create_private(root_ / directory::caught);
}

u64 Archive::wall_time_of(u64 time, u64 now) const {
    if (!clock_) return wall_clock_now() - now + time;
    return time + offset_from_monotonic(wall_clock_now).first - offset_from_monotonic(clock_).first;
}

Progress Archive::add_progress(u64 now) {
    const Progress progress{.time = now,
                            .wall_clock = wall_time_of(now, now),
                            .losses = losses_.since(stored_losses_),
                            .counted_until = counted_until_};
    if (const u64 lost = progress.losses[Loss::exits] + progress.losses[Loss::records] +
                         progress.losses[Loss::unwritten_exits])
        writer_->add_lost(lost, {.time = now}, Stream::exit);
    writer_->add(Note(progress));
    return progress;
}

void Archive::end_round(u64 now) {
    // No record may be dated before the round that it comes after.
    follow_modules();
    writer_->end_round();
    round_time_ = now;
}

void Archive::checkpoint(u64 now) {
    const Progress progress = add_progress(now);
    writer_->checkpoint();
    if (writer_->error()) return;
    stored_losses_ = losses_;
    ++checkpoints_;
    if (index_) index_->reach(progress, writer_->size());
}

void Archive::note_no_news(u64 now) {
    if (index_) index_->reach({now, wall_time_of(now, now)}, writer_->size());
}

void Archive::attach_files() {
    for (const fs::path& file : fs::recursive_directory_iterator(root_))
        if (const fs::path name = file.lexically_relative(root_);
            fs::is_regular_file(fs::symlink_status(file)) &&
            (*name.begin() == directory::kernel || name.filename() != "kallsyms"))
            writer_->attach(name, open_to_read(file).get());
}

void Archive::close_file(u64 now, bool is_last) {
    losses_[Loss::images] += images_->wait();
    checkpoint(now);
    if (writer_->error()) {
        first_error_ = writer_->error();
        reserve_ = Fd();
        writer_->roll_back();
        checkpoint(now);
    } else {
        guests_.save(root_, *images_, is_last);
    }
    if (is_stream()) attach_files();
    writer_->finish();
    // After a failed write, the index may list what the data lacks.
    std::error_code gone;
    if (index_) index_->write_head(error() ? 0 : fs::file_size(root_ / directory::data, gone));
}

void Archive::plan_rotation() {
    const auto less = [](u64 whole, u64 part) { return whole - std::min(whole, part); };
    // The kernel's code and the images, which all files share by hard links.
    const u64 shared = less(directory::disk_usage({root_}), writer_->size());
    const u64 growth = std::max(smallest_file, less(options_.keep, shared) / files_kept);
    file_size_ = writer_->size() + growth;
    directory::trim(root_, less(options_.keep, growth));
}

void Archive::rotate(u64 now) {
    close_file(now, false);
    if (error()) return;
    rotated_bytes_ += writer_->size();
    const fs::path old = directory::rotate(root_);
    directory::create(root_, false);
    for (const fs::path& file : fs::directory_iterator(old / directory::kernel))
        fs::create_hard_link(file, root_ / directory::kernel / file.filename());
    images_->start_over(old);
    open_file();
    checkpoint(now);
    plan_rotation();
}

void Archive::finish(u64 now) {
    follow_modules();
    close_file(now, true);
    if (options_.keep) directory::trim(root_, options_.keep);
}

}  // namespace kvmpt
