// SPDX-License-Identifier: GPL-2.0
// Opens, checkpoints and rotates the files of a recording.
#include "recorder/archive/archive.h"

#include "sources/exits/host_clock.h"
#include "store/directory.h"

namespace kvmpt {

using namespace perfdata;

namespace {

constexpr u64 reserve_size = 256 * kib;
constexpr u64 longest_wait_for_last_try = 5 * second;

}  // namespace

Archive::Archive(Setup setup, const RecordOptions& options, const Vms& vms, ProcessTable& processes,
                 Losses& losses)
    : options_(options),
      setup_(std::move(setup.file)),
      guests_(std::move(setup.guests)),
      clock_(std::move(setup.clock)),
      vms_(vms),
      processes_(processes),
      losses_(losses),
      scratch_(options.is_stream() ? std::optional<TemporaryDirectory>(std::in_place)
                                   : std::nullopt),
      disk_(scratch_ ? scratch_->path() / "stream" : directory::normal(options.output),
            options.keep, setup.worker),
      images_(disk_, !is_stream()),
      tell_(std::move(setup.tell)) {
    setup_.options = {options.is_stream(), options.compress};
    disk_.begin_folder();
    if (setup.with_kernel_text) save_kernel();
    require_room_for_kernel();
    open_file();
}

void Archive::save_kernel() {
    std::map<std::string, std::unique_ptr<Output>> files;
    kernel_size_ = 0;
    kernel_.emplace([&](const char* file, u64 offset, Bytes bytes) {
        std::unique_ptr<Output>& output = files[file];
        if (!output) output = disk_.create(fs::path(directory::kernel) / file);
        disk_.check_write(output->overwrite(bytes, offset));
        kernel_size_ += round_up(bytes.size(), page_size);
    });
    disk_.folders().set_kernel_size(kernel_size_);
    kernel_saved_by_ = next_checkpoint();
}

// A copy that is gone is made anew after the failure.
void Archive::share_kernel() {
    if (kernel_)
        disk_.post([earlier = disk_.earlier_folder(), folder = disk_.folder()] {
            for (const char* file : {"kallsyms", "modules", "kcore"})
                fs::create_hard_link(earlier->path() / directory::kernel / file,
                                     folder->path() / directory::kernel / file);
        });
    kernel_saved_by_ = next_checkpoint();
}

void Archive::require_room_for_kernel() {
    const u64 least = kernel_size_ + RecordOptions::least_keep;
    if (!options_.keep || options_.keep >= least) return;
    const std::string text = fmt::format(
        "--keep {} is too small for this host's kernel image and a few files{}\nGive at least {}M.",
        format_size(options_.keep), options_.is_service ? ", so traces lack the kernel" : "",
        least / mib + 1);
    // What kvmpt service --check passes must start, and that may not read the kernel.
    if (!options_.is_service) throw Error("{}", text);
    tell_(text);
    kernel_.reset();
    disk_.folders().set_kernel_size(kernel_size_ = 0);
    disk_.begin_folder();
}

std::unique_ptr<Output> Archive::open_destination() {
    if (!is_stream()) return disk_.create(directory::data);
    const int stream = options_.output == "-" ? dup(STDOUT_FILENO)
                                              : open(options_.output.c_str(), O_WRONLY | O_CLOEXEC);
    return std::make_unique<FileOutput>(Fd(check(stream, "open {}", options_.output)));
}

void Archive::open_file() {
    ++files_;
    checkpoints_when_opened_ = checkpoints_;
    is_marked_caught_ = false;
    writer_.emplace(open_destination(), setup_, vms_, losses_);
    if (options_.gives_verdicts() && !is_stream())
        index_.emplace(disk_.create(directory::catches, true), setup_.info);
    if (!reserve_ && !disk_.is_queued()) {
        const fs::path reserve = disk_.folders().draft() / "reserve";
        reserve_ = create_private(reserve);
        fs::remove(reserve);
        posix_fallocate(reserve_.get(), 0, reserve_size);
    }
    for (const BuildId& id : kernel_build_ids()) {
        writer_->add(id);
        if (kernel_ && id.path == "[kernel.kallsyms]")
            images_.adopt(id.id, fs::path(directory::kernel) / "kallsyms");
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
    for (const auto& [serial, unseen] : unseen_io_) add(unseen);
    writer_->checkpoint();
    size_when_opened_ = writer_->size();
    if (!error() || is_stream()) disk_.publish_folder();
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
    writer_->add(draft(images_.as_recorded(mapping), PERF_RECORD_MISC_USER), origin);
}

void Archive::save_image(const CodeMapping& mapping) {
    if (!images_.save(mapping)) return;
    if (const CodeMapping recorded = images_.as_recorded(mapping); !recorded.build_id.empty())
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
        const CodeMapping recorded = images_.as_recorded(mapping);
        excerpt.timeline.files.push_back({recorded.path, recorded.build_id});
    }
    writer_->add(Note(std::move(excerpt)));
}

void Archive::on_vm(const Vm& vm) {
    vmm_pids_.insert(vm.pid);
    if (index_) index_->add(vm);
    save_code_of(vm.pid);
    if (kernel_) pids_with_new_vms_.insert(vm.pid);
    guests_.introduce(vm, *writer_, disk_, round_time_);
}

void Archive::add(const UnseenIo& unseen) {
    unseen_io_[unseen.vm] = unseen;
    writer_->introduce(unseen.vm);
    writer_->add(Note(unseen));
    if (index_) index_->add(unseen);
}

void Archive::on_vm_gone(const Vm& vm) {
    vmm_pids_.erase(vm.pid);
    unseen_io_.erase(vm.serial);
    if (index_) index_->add_end_of(vm);
}

void Archive::follow_modules() {
    if (!kernel_) return;
    if (std::ranges::any_of(std::exchange(pids_with_new_vms_, {}), has_seccomp_filter))
        kernel_->expect_new_filters();
    add_new_kernel_code(false);
    kernel_->look_for_new_modules();
}

// It is dated as early as the file's order allows, since it has run already.
void Archive::add_new_kernel_code(bool waits) {
    for (const Draft& change : kernel_ ? kernel_->take_new_code(waits) : KernelText::Drafts())
        writer_->add(change, {.time = round_time_});
}

void Archive::mark_caught() {
    if (!is_stream() && !std::exchange(is_marked_caught_, true)) disk_.write(directory::caught, "");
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
    if (kernel_ && kernel_->is_listing_symbols()) return;
    writer_->end_round();
    round_time_ = now;
}

void Archive::checkpoint(u64 now) {
    losses_[Loss::images] += images_.take_failures();
    const Progress progress = add_progress(now);
    writer_->checkpoint();
    if (writer_->error()) return;
    stored_losses_ = losses_;
    if (index_) index_->reach(progress, writer_->size());
    disk_.confirm(++checkpoints_);
}

void Archive::note_no_news(u64 now) {
    if (index_) index_->reach({now, wall_time_of(now, now)}, writer_->size());
}

void Archive::attach_files() {
    for (const fs::path& file : fs::recursive_directory_iterator(root()))
        if (const fs::path name = file.lexically_relative(root());
            fs::is_regular_file(fs::symlink_status(file)) &&
            (*name.begin() == directory::kernel || name.filename() != "kallsyms"))
            writer_->attach(name, open_to_read(file).get());
}

void Archive::close_file(u64 now, bool is_last) {
    if (is_down_) return;
    add_new_kernel_code(true);
    // A copy that is late still finds its folder.
    if (!disk_.is_queued() || (is_last && !disk_.hangs())) images_.wait();
    checkpoint(now);
    if (error()) {
        first_error_ = writer_->error();
        reserve_ = Fd();
        writer_->roll_back();
        checkpoint(now);
    } else {
        guests_.save(disk_, images_, is_last);
    }
    if (is_stream()) attach_files();
    writer_->finish();
    // After a failed write, the index may list what the data lacks.
    if (index_) index_->write_head(error() ? 0 : writer_->size());
}

void Archive::go_down() {
    tell_(fmt::format(
        "cannot write {}: {}\nWatching goes on, and the stalls are saved once it can be written.",
        root().string(), disk_.failure()));
    if (disk_.confirmed() > checkpoints_when_opened_) rotated_bytes_ += writer_->size();
    is_down_ = true;
    writer_.emplace(std::make_unique<Output>(), setup_, vms_, losses_);
    index_.reset();
}

void Archive::watch_disk(u64 now) {
    if (now != forever) disk_.watch(now);
    if (std::exchange(has_told_of_hang_, disk_.hangs()) != disk_.hangs())
        tell_(fmt::format("the disk of {} {}", root().string(),
                          disk_.hangs() ? "hangs; watching goes on" : "answers again"));
    if (!is_down_ && !disk_.failure().empty()) go_down();
    if (!is_down_ || !(retry_timer_.fire(now) || now == forever)) return;
    const bool needs_kernel = disk_.confirmed() < kernel_saved_by_;
    disk_.probe(Folders::smallest_file + (needs_kernel ? kernel_size_ : 0));
    if (now == forever) disk_.wait(longest_wait_for_last_try);
}

bool Archive::is_due_to_rotate() const {
    if (is_down_) return disk_.has_passed_probe();
    const u64 growth = writer_->size() - std::min(writer_->size(), size_when_opened_) +
                       (index_ ? index_->size() : 0) + disk_.folder()->copied_bytes;
    return options_.keep && growth >= disk_.folders().growth();
}

void Archive::rotate(u64 now) {
    close_file(now, false);
    if (error()) return;
    rotated_bytes_ = bytes_written();
    const bool was_down = std::exchange(is_down_, false);
    if (was_down) {
        tell_(fmt::format("writing {} again", root().string()));
        disk_.start_over();
        guests_.start_over();
    }
    disk_.begin_folder();
    images_.start_over(was_down);
    if (kernel_ && was_down && disk_.confirmed() < kernel_saved_by_)
        save_kernel();
    else
        share_kernel();
    open_file();
    checkpoint(now);
}

void Archive::finish(u64 now) {
    add_new_kernel_code(true);
    follow_modules();
    close_file(now, true);
}

}  // namespace kvmpt
