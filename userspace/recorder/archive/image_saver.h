// SPDX-License-Identifier: GPL-2.0
#pragma once

#include <set>

#include "recorder/archive/disk.h"
#include "sources/mapped_code.h"

namespace kvmpt {

// Copies programs and libraries into a recording, once per build id. Their own disks may hang, so
// that is done on a thread of its own.
class ImageSaver {
public:
    // If `is_lasting`, stock perf is pointed to a copy wherever the original is out of its reach.
    ImageSaver(Disk& disk, bool is_lasting) : disk_(disk), is_lasting_(is_lasting) {}
    ImageSaver(const ImageSaver&) = delete;
    ~ImageSaver() { wait(); }

    // The mapping as the recording should give it.
    perfdata::CodeMapping as_recorded(perfdata::CodeMapping mapping);
    // Returns whether the file is new to the recording.
    bool save(const perfdata::CodeMapping& mapping);
    // Files a part of the recording under a build id as well.
    void adopt(const std::string& build_id, const fs::path& file);
    void wait();
    // How many could not be saved since the last call.
    u64 take_failures();
    // The disk has a new folder.
    void start_over(bool is_after_failure);

private:
    struct Image {
        std::shared_ptr<Folder> folder, earlier_folder;
        fs::path name;
        std::string build_id;
        Fd original;  // none if the earlier folder has the image
    };

    bool copy(const Image& image);

    Disk& disk_;
    bool is_lasting_;
    CodeIdentifier identifier_;
    std::set<std::string> saved_, saved_earlier_;
    std::map<std::string, bool> reachable_;  // by build id and path
    std::atomic<u64> failures_ = 0;
    bool has_failed_in_folder_ = false;
    Worker copier_;
};

}  // namespace kvmpt
