// SPDX-License-Identifier: GPL-2.0
#include "recorder/archive/disk.h"

#include <sys/file.h>

#include "base/error.h"
#include "base/units.h"

namespace kvmpt {
namespace {

constexpr u64 longest_write = 5 * second;

void throw_if(int error) {
    if (error) throw Error("{}", strerror(error));
}

std::shared_ptr<std::vector<u8>> copy_of(Bytes bytes) {
    return std::make_shared<std::vector<u8>>(bytes.begin(), bytes.end());
}

}  // namespace

class Disk::File : public perfdata::Output {
public:
    File(Disk& disk, const fs::path& name, bool is_locked) : disk_(disk), state_(disk.state_) {
        disk_.post([open = open_, folder = disk.folder_, name, is_locked] {
            const fs::path path = folder->path() / name;
            fs::create_directories(path.parent_path());
            Fd file = overwrite_private(path);
            if (is_locked) flock(file.get(), LOCK_EX);
            open->output.emplace(std::move(file));
        });
    }
    File(const File&) = delete;

    // After a failure, it ends where it was last whole.
    ~File() override {
        if (!disk_.worker_) return;
        disk_.worker_->post([open = std::move(open_), state = state_] {
            if (state->has_failed && open->output && open->whole_size)
                open->output->truncate(open->whole_size);
        });
    }

    int append(Bytes bytes) override {
        return write(bytes, [&folders = disk_.folders_](Open& open, Bytes part) {
            folders.claim(part.size());
            open.size += part.size();
            return open.output->append(part);
        });
    }

    int overwrite(Bytes bytes, u64 offset) override {
        return write(bytes, [offset, &folders = disk_.folders_](Open& open, Bytes part) {
            if (offset + part.size() > open.size) folders.claim(part.size());
            const int error = open.output->overwrite(part, offset);
            if (!error && !offset) open.whole_size = open.size;
            return error;
        });
    }

    int truncate(u64 size) override { return disk_.worker_ ? EIO : open_->output->truncate(size); }

private:
    // Only the jobs use it.
    struct Open {
        std::optional<perfdata::FileOutput> output;
        u64 size = 0, whole_size = 0;
    };

    int write(Bytes bytes, const auto& act) {
        if (!disk_.worker_) return act(*open_, bytes);
        if (state_->has_failed) return EIO;
        disk_.post([act, open = open_, copy = copy_of(bytes)] { throw_if(act(*open, *copy)); },
                   bytes.size());
        return 0;
    }

    Disk& disk_;
    std::shared_ptr<State> state_;
    std::shared_ptr<Open> open_ = std::make_shared<Open>();
};

void Disk::State::fail(std::string why) {
    const std::scoped_lock hold(lock);
    if (!has_failed.exchange(true)) failure = std::move(why);
}

Disk::Disk(fs::path root, u64 keep, Worker* worker)
    : folders_(std::move(root), keep), worker_(worker), folder_(std::make_shared<Folder>()) {
    // An earlier recorder's images can be shared too.
    if (keep) post([this, folder = folder_] { folder->handle = try_open(folders_.root()); });
}

Disk::~Disk() {
    wait(forever);
    folders_.drop_draft();
}

void Disk::post(std::function<void()> job, u64 bytes) {
    if (!worker_) return job();
    if (state_->has_failed) return;
    worker_->post(
        [state = state_, job = std::move(job)] {
            try {
                if (!state->has_failed) job();
            } catch (const fs::filesystem_error& error) {
                state->fail(error.code().message());
            } catch (const std::exception& error) {
                state->fail(error.what());
            }
        },
        bytes);
}

void Disk::wait(u64 patience) const {
    if (worker_) worker_->wait(patience);
}

void Disk::begin_folder() {
    earlier_folder_ = std::exchange(folder_, std::make_shared<Folder>());
    post([this, folder = folder_] { folder->handle = folders_.make_draft(); });
}

std::unique_ptr<perfdata::Output> Disk::create(const fs::path& name, bool is_locked) {
    return std::make_unique<File>(*this, name, is_locked);
}

void Disk::write(const fs::path& name, std::string_view text) {
    check_write(create(name)->append(as_bytes(text)));
}

void Disk::check_write(int error) const {
    if (error && !worker_)
        throw Error("cannot write {}: {}", folders_.root().string(), strerror(error));
}

void Disk::publish_folder() {
    post([this] { folders_.publish_draft(); });
}

void Disk::confirm(u64 number) {
    post([state = state_, number] { state->confirmed = number; });
}

void Disk::watch(u64 now) {
    if (!worker_) return;
    const u64 done = worker_->jobs_done();
    if (std::exchange(jobs_done_, done) != done || !worker_->backlog() || !last_progress_)
        last_progress_ = now;
    hangs_ = now > last_progress_ + longest_write;
    if (hangs_ && worker_->backlog() > longest_backlog) state_->fail("its disk hangs");
}

std::string Disk::failure() const {
    if (!state_->has_failed) return "";
    const std::scoped_lock hold(state_->lock);
    return state_->failure;
}

void Disk::probe(u64 bytes) {
    if (worker_->backlog() > full_backlog || hangs_) return;
    worker_->post([this, state = state_, bytes] {
        try {
            folders_.make_draft();
            folders_.claim(bytes);
            const Fd file = create_private(folders_.draft() / "probe");
            state->has_passed_probe = posix_fallocate(file.get(), 0, off_t(bytes)) == 0;
        } catch (const std::runtime_error&) {
            state->has_passed_probe = false;
        }
        folders_.drop_draft();
    });
}

void Disk::start_over() {
    const u64 confirmed = state_->confirmed;
    state_ = std::make_shared<State>();
    state_->confirmed = confirmed;
    folder_ = std::make_shared<Folder>();
    post([this, folder = folder_] { folder->handle = try_open(folders_.root()); });
}

}  // namespace kvmpt
