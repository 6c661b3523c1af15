// SPDX-License-Identifier: GPL-2.0
// Copies the VMMs' executable files into a recording.
#include "recorder/archive/image_saver.h"

#include "base/error.h"
#include "store/directory.h"
#include "symbols/elf.h"

namespace kvmpt {

using perfdata::CodeMapping;
using Search = CodeIdentifier::Search;

namespace {

constexpr std::string_view deleted = " (deleted)";
constexpr size_t paths_remembered = 100'000;

fs::path name_for(const CodeMapping& mapping) {
    std::string path = is_vdso(mapping) ? "vdso.so" : mapping.path;
    if (path.ends_with(deleted)) path.resize(path.size() - deleted.size());
    return directory::image_path(mapping.build_id, path);
}

}  // namespace

ImageSaver::ImageSaver(fs::path root, bool is_lasting)
    : root_(std::move(root)),
      is_lasting_(is_lasting),
      worker_(std::bind_front(&ImageSaver::work, this)) {}

CodeMapping ImageSaver::as_recorded(CodeMapping mapping) {
    // This sees every process's mappings, and so leaves a process alone where it can.
    const Search search = mapping.build_id.empty() ? Search::through_process : Search::on_host;
    mapping = identifier_.identified(std::move(mapping), search);
    if (!is_lasting_ || !(is_vdso(mapping) || may_be_program(mapping))) return mapping;
    if (reachable_.size() > paths_remembered) reachable_.clear();
    const auto [known, is_new] = reachable_.try_emplace(mapping.build_id + mapping.path);
    std::error_code gone;
    if (is_new)
        known->second = fs::is_regular_file(mapping.path, gone) &&
                        ElfFile(try_open(mapping.path)).build_id() == mapping.build_id;
    if (!known->second) mapping.path = root_ / name_for(mapping);
    return mapping;
}

bool ImageSaver::save(const CodeMapping& unidentified) {
    if (saved_.contains(unidentified.build_id)) return false;
    const CodeMapping mapping = identifier_.identified(unidentified, Search::through_process);
    if (!is_vdso(mapping) && !may_be_program(mapping)) return false;
    const fs::path name = name_for(mapping);
    if (!saved_.insert(mapping.build_id.empty() ? name.string() : mapping.build_id).second)
        return false;
    if (std::error_code absent; !old_root_.empty() && fs::exists(old_root_ / name, absent)) {
        link(old_root_ / name, mapping.build_id, name);
        return true;
    }
    Fd file = open_mapped_code(mapping);
    const std::scoped_lock hold(lock_);
    jobs_.push_back({std::move(file), name, mapping.build_id});
    changed_.notify_all();
    return true;
}

void ImageSaver::link(const fs::path& original, const std::string& build_id, const fs::path& name) {
    fs::create_directories((root_ / name).parent_path());
    // Some file systems have no hard links.
    if (::link(original.c_str(), (root_ / name).c_str()) < 0)
        fs::copy_file(original, root_ / name, fs::copy_options::skip_existing);
    index(build_id, name);
}

void ImageSaver::adopt(const std::string& build_id, const fs::path& file) {
    if (!build_id.empty()) link(root_ / file, build_id, directory::image_path(build_id, file));
}

void ImageSaver::index(const std::string& build_id, const fs::path& name) {
    if (build_id.size() < 4) return;
    const fs::path links = root_ / directory::images / ".build-id" / build_id.substr(0, 2);
    fs::create_directories(links);
    if (!fs::is_symlink(links / build_id.substr(2)))
        fs::create_symlink("../.." / name.lexically_relative(directory::images),
                           links / build_id.substr(2));
}

void ImageSaver::copy(const Job& job) {
    check(lseek(job.file.get(), 0, SEEK_SET), "read an image");
    const fs::path path = root_ / job.name, partial = root_ / directory::partial_image;
    fs::create_directories(path.parent_path());
    fs::remove(partial);
    copy_rest(job.file.get(), create_private(partial).get());
    fs::rename(partial, path);
    index(job.build_id, job.name);
}

void ImageSaver::work(const std::stop_token& stop) {
    std::unique_lock hold(lock_);
    while (changed_.wait(hold, stop, [&] { return !jobs_.empty(); })) {
        const Job& job = jobs_.front();
        hold.unlock();
        bool failed = false;
        try {
            copy(job);
        } catch (const std::exception&) {
            failed = true;
        }
        hold.lock();
        failures_ += failed;
        jobs_.pop_front();
        changed_.notify_all();
    }
}

u64 ImageSaver::wait() {
    std::unique_lock hold(lock_);
    changed_.wait(hold, [&] { return jobs_.empty(); });
    return std::exchange(failures_, 0);
}

void ImageSaver::start_over(const fs::path& old_root) {
    old_root_ = old_root;
    saved_.clear();
}

}  // namespace kvmpt
