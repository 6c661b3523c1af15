// SPDX-License-Identifier: GPL-2.0
#pragma once

#include "base/files.h"

namespace kvmpt::perfdata {

// Where a file's bytes go. Each call returns an errno, or 0. This class itself takes none.
class Output {
public:
    virtual ~Output() = default;
    virtual int append(Bytes) { return EIO; }
    // A write at offset 0 makes the file whole as it then is.
    virtual int overwrite(Bytes, u64 /*offset*/) { return EIO; }
    virtual int truncate(u64 /*size*/) { return EIO; }
};

class FileOutput : public Output {
public:
    explicit FileOutput(Fd file) : file_(std::move(file)) {}

    int append(Bytes bytes) override { return write_all(file_.get(), bytes) ? 0 : errno; }
    int overwrite(Bytes bytes, u64 offset) override {
        const ssize_t size = pwrite(file_.get(), bytes.data(), bytes.size(), off_t(offset));
        return size < 0 ? errno : size_t(size) < bytes.size() ? ENOSPC : 0;
    }
    int truncate(u64 size) override {
        const bool is_cut = ftruncate(file_.get(), off_t(size)) == 0;
        return is_cut && lseek(file_.get(), 0, SEEK_END) >= 0 ? 0 : errno;
    }

private:
    Fd file_;
};

}  // namespace kvmpt::perfdata
