// SPDX-License-Identifier: GPL-2.0
#include "oddities.h"

#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { PAGE = 4096, HUGE_PAGE = 2 << 20, FREE_SLOT = 2, FREE_ADDRESS = 0x38000000 };

void add_file_as_memory(const struct machine* machine, const char* permissions_and_path) {
    const bool is_writable = permissions_and_path[1] == 'w';
    const bool is_shared = permissions_and_path[3] == 's';
    const int file = (int)CHECKED(open(permissions_and_path + strlen("rwxs:"), O_RDWR));
    const uint64_t size = (CHECKED(lseek(file, 0, SEEK_END)) + PAGE - 1) & -PAGE;
    void* memory = mmap(NULL, size, PROT_READ | PROT_EXEC | (is_writable ? PROT_WRITE : 0),
                        is_shared ? MAP_SHARED : MAP_PRIVATE, file, 0);
    const struct kvm_userspace_memory_region slot = {FREE_SLOT, is_writable ? 0 : KVM_MEM_READONLY,
                                                     FREE_ADDRESS, size, (uint64_t)memory};
    CHECKED(ioctl(machine->fd, KVM_SET_USER_MEMORY_REGION, &slot));
    close(file);
}

void move_command_line(int count, char** words, const char* kind) {
    const bool is_huge = strcmp(kind, "huge") == 0;
    const size_t size = strchr(words[count - 1], 0) + 1 - words[0];
    char* pages = mmap(NULL, HUGE_PAGE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | (is_huge ? MAP_HUGETLB : 0), -1, 0);
    if (pages == MAP_FAILED) err(1, "mmap");
    // It lies across two small pages.
    char* start = pages + HUGE_PAGE / 2 - 5;
    memcpy(start, words[0], size);
    // The start may never pass the end, and the stack is above.
    CHECKED(prctl(PR_SET_MM, PR_SET_MM_ARG_START, start, 0, 0));
    CHECKED(prctl(PR_SET_MM, PR_SET_MM_ARG_END, start + size, 0, 0));
    if (!is_huge) CHECKED(mprotect(pages, HUGE_PAGE, PROT_NONE));
}
