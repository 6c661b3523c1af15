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
// For an image's directories and its link.
constexpr u64 overhead_of_image = 12 * kib;

fs::path name_for(const CodeMapping& mapping) {
    std::string path = is_vdso(mapping) ? "vdso.so" : mapping.path;
    if (path.ends_with(deleted)) path.resize(path.size() - deleted.size());
    return directory::image_path(mapping.build_id, path);
}

// Some file systems have no hard links.
void link_or_copy(const fs::path& original, const fs::path& path) {
    fs::create_directories(path.parent_path());
    if (link(original.c_str(), path.c_str()) < 0)
        fs::copy_file(original, path, fs::copy_options::skip_existing);
}

// Makes an image findable by its build id, as in perf's own cache.
void add_to_cache(const Folder& folder, const std::string& build_id, const fs::path& name) {
    if (build_id.size() < 4) return;
    const fs::path links = folder.path() / directory::images / ".build-id" / build_id.substr(0, 2);
    fs::create_directories(links);
    if (!fs::is_symlink(links / build_id.substr(2)))
        fs::create_symlink("../.." / name.lexically_relative(directory::images),
                           links / build_id.substr(2));
}

}  // namespace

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
    if (!known->second) mapping.path = disk_.folders().root() / name_for(mapping);
    return mapping;
}

bool ImageSaver::save(const CodeMapping& unidentified) {
    if (saved_.contains(unidentified.build_id)) return false;
    const CodeMapping mapping = identifier_.identified(unidentified, Search::through_process);
    if (!is_vdso(mapping) && !may_be_program(mapping)) return false;
    const fs::path name = name_for(mapping);
    const std::string key = mapping.build_id.empty() ? name.string() : mapping.build_id;
    if (!saved_.insert(key).second) return false;
    const auto image = std::make_shared<Image>(
        Image{disk_.folder(), disk_.earlier_folder(), name, mapping.build_id,
              saved_earlier_.contains(key) ? Fd() : open_mapped_code(mapping)});
    // By way of the disk's queue, so that the folder is there.
    disk_.post([this, image] { copier_.post([this, image] { failures_ += !copy(*image); }); });
    return true;
}

void ImageSaver::adopt(const std::string& build_id, const fs::path& file) {
    if (build_id.empty()) return;
    disk_.post([folder = disk_.folder(), build_id, file] {
        const fs::path name = directory::image_path(build_id, file);
        link_or_copy(folder->path() / file, folder->path() / name);
        add_to_cache(*folder, build_id, name);
    });
}

bool ImageSaver::copy(const Image& image) try {
    Folder& folder = *image.folder;
    const fs::path path = folder.path() / image.name,
                   earlier = image.earlier_folder->path() / image.name;
    // Without a build id, an earlier recorder's file of that name may be another.
    const bool is_shared = (!image.original || !image.build_id.empty()) && fs::exists(earlier);
    const u64 size = is_shared ? fs::file_size(earlier) : size_of(image.original.get());
    if (folder.image_bytes + size > disk_.folders().room_for_images()) return false;
    disk_.folders().claim(overhead_of_image + (is_shared ? 0 : size));
    folder.image_bytes += size;
    if (is_shared) {
        link_or_copy(earlier, path);
    } else {
        const fs::path partial = folder.path() / directory::partial_image;
        check(lseek(image.original.get(), 0, SEEK_SET), "read an image");
        fs::create_directories(path.parent_path());
        copy_rest(image.original.get(), overwrite_private(partial).get());
        fs::rename(partial, path);
        folder.copied_bytes += size;
    }
    add_to_cache(folder, image.build_id, image.name);
    return true;
} catch (const std::exception&) {
    std::error_code ignored;
    fs::remove(image.folder->path() / directory::partial_image, ignored);
    return false;
}

void ImageSaver::wait() {
    disk_.wait(forever);
    copier_.wait();
}

u64 ImageSaver::take_failures() {
    const u64 count = failures_.exchange(0);
    has_failed_in_folder_ |= count > 0;
    return count;
}

void ImageSaver::start_over(bool is_after_failure) {
    saved_earlier_ = std::exchange(saved_, {});
    if (std::exchange(has_failed_in_folder_, false) || is_after_failure) saved_earlier_.clear();
}

}  // namespace kvmpt
