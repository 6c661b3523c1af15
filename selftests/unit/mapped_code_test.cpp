// SPDX-License-Identifier: GPL-2.0
// Which of a process's executable mappings count as programs. This process plays the VMM.
#include <sys/mman.h>

#include "base/temporary_directory.h"
#include "expect.h"
#include "sources/process_table.h"
#include "symbols/elf.h"

namespace kvmpt {
namespace {

constexpr int read_and_run = PROT_READ | PROT_EXEC;

class MappedCode : public testing::Test {
protected:
    MappedCode() {
        fs::copy_file("/usr/bin/true", path);
        const ElfFile file(try_open(path));
        code_offset = std::ranges::find(file.segments(), true, &ElfFile::Segment::is_code)->offset;
    }

    // Whether a recording would name the file and have a copy of it. Its answers must agree.
    bool is_saved(int protection, int flags, u64 offset) {
        const Fd file(open(path.c_str(), O_RDWR | O_CLOEXEC));
        void* start = mmap(nullptr, page_size, protection, flags, file.get(), off_t(offset));
        check(start == MAP_FAILED ? -1 : 0, "map a file as code");
        ProcessTable processes({u32(getpid())}, ProcessTable::Code::of_targets);
        processes.scan();
        const perfdata::CodeMapping found = processes[getpid()].code.at(u64(start));
        const bool opens = bool(open_mapped_code(found));
        munmap(start, page_size);
        EXPECT_EQ(found.path != "//anon", opens);
        EXPECT_EQ(!found.build_id.empty(), opens);
        return opens;
    }

    TemporaryDirectory directory;
    fs::path path = directory.path() / "program";
    u64 code_offset = 0;
};

TEST_F(MappedCode, IsSavedAsALoaderMapsIt) {
    EXPECT_TRUE(is_saved(read_and_run, MAP_PRIVATE, code_offset));
}

TEST_F(MappedCode, IsNotSavedIfAGuestCouldWriteIt) {
    EXPECT_FALSE(is_saved(read_and_run | PROT_WRITE, MAP_SHARED, code_offset));
    EXPECT_FALSE(is_saved(read_and_run | PROT_WRITE, MAP_PRIVATE, code_offset));
    EXPECT_FALSE(is_saved(read_and_run, MAP_SHARED, code_offset));
}

TEST_F(MappedCode, IsNotSavedIfItsDataIsMappedAsCode) {
    EXPECT_FALSE(is_saved(read_and_run, MAP_PRIVATE, 0));
}

TEST_F(MappedCode, IsNotSavedUnlessItEndsWhereItsHeadersSay) {
    for (const u64 size : {fs::file_size(path) + mib, fs::file_size(path) - 1}) {
        fs::resize_file(path, size);
        EXPECT_FALSE(is_saved(read_and_run, MAP_PRIVATE, code_offset)) << size;
    }
}

// As a unikernel is, within its guest's memory.
TEST_F(MappedCode, IsNotSavedAwayFromItsFixedAddress) {
    const Elf64_Half type = ET_EXEC;
    write_at(Fd(open(path.c_str(), O_WRONLY | O_CLOEXEC)).get(), bytes_of(type),
             offsetof(Elf64_Ehdr, e_type), path);
    EXPECT_FALSE(is_saved(read_and_run, MAP_PRIVATE, code_offset));
}

}  // namespace
}  // namespace kvmpt
