// SPDX-License-Identifier: GPL-2.0
// Waits for disks and file systems. Most hit the vCPU and a request of the guest at once.
#pragma once

#include <linux/aio_abi.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "stage.h"

// The errands' own; a symbolic link says what it is.
#define IMAGE "image"

static void make_disk(const char* name, int milliseconds, const char* settings) {
    must(
        "cd /sys/kernel/config/nullb && mkdir %1$s && cd %1$s && for one in size=64 "
        "memory_backed=1 "
        "irqmode=2 completion_nsec=%2$d %3$s power=1; do echo ${one#*=} >${one%%=*}; done",
        name, milliseconds * 1000000 + 10000, settings);
}

static void prepare_disks(void) {
    must(
        "modprobe null_blk nr_devices=0 && modprobe -a dm-snapshot dm-thin-pool dm-delay loop "
        "raid1 ext4 && "
        "modprobe brd rd_nr=4 rd_size=16384 && mount -t configfs none /sys/kernel/config");
    make_disk("fastssd", 0, "");
    make_disk("otherssd", 0, "");
    make_disk("slowhdd", STALL_MS, "");
    make_disk("busyhdd", 20, "hw_queue_depth=1 max_sectors=128");
    must(
        "mkdir ssd hdd && for pair in fastssd:ssd busyhdd:hdd; do "
        "mkfs.ext4 -q -b 4096 -N 64 -J size=4 -E nodiscard,lazy_itable_init=0,lazy_journal_init=1 "
        "/dev/${pair%%:*} && "
        "mount -o nodelalloc,noatime,commit=600 /dev/${pair%%:*} ${pair#*:} || exit; done");
    must(
        "fallocate -l 8M hdd/web1.img && dd if=/dev/zero of=ssd/web1.img bs=1M count=4 conv=fsync");
}

static void use_image(const char* path) {
    unlink(IMAGE);
    OK(symlink(path, IMAGE));
    begin_scene();
}

static void map_disk(const char* name, const char* table) {
    must("dmsetup create --noudevsync %1$s --table '%2$s' && dmsetup mknodes %1$s", name, table);
}

// The recorder names a request's file by its descriptor, so that stays open.
static int open_image(int flags) { return (int)OK(open(IMAGE, flags, 0600)); }

static void submit(int operation, size_t size, off_t offset) {
    static aio_context_t context;
    struct iocb request = {.aio_lio_opcode = operation,
                           .aio_fildes = open_image(O_RDWR | O_DIRECT),
                           .aio_buf = (uintptr_t)buffer,
                           .aio_nbytes = size,
                           .aio_offset = offset};
    struct io_event result;
    if (!context) OK(syscall(SYS_io_setup, 1, &context));
    OK(syscall(SYS_io_submit, context, 1, (struct iocb*[]){&request}));
    OK(syscall(SYS_io_getevents, context, 1, 1, &result, NULL));
}

static void block_read(void) { OK(pread(open_image(O_RDONLY | O_DIRECT), buffer, 4096, 0)); }

static void block_write(void) { OK(pwrite(open_image(O_RDWR | O_DIRECT), buffer, 4096, 1 << 20)); }

static void block_flush(void) {
    const int image = open_image(O_RDWR);
    OK(pwrite(image, buffer, 8192, 2 << 20));
    OK(fdatasync(image));
}

static void native_read(void) { submit(IOCB_CMD_PREAD, 4096, 4096); }

static void native_write(void) { submit(IOCB_CMD_PWRITE, 4096, 3 << 20); }

// It reads the same disk, which would be just as slow without it.
static void really_slow_disk(void) {
    const pid_t reader = start_task("bystander", MAIN_CPU);
    for (int i = 0; !reader && i < 3; i++) fork();
    if (!reader) _exit(pread(open("/dev/slowhdd", O_RDONLY | O_DIRECT), buffer, 1 << 20, 0) < 0);
    use_image("/dev/slowhdd");
    run_on_both(block_read, native_read);
    finish(reader, 0);
}

static void set_io_max(const char* limits) {
    must("echo $(cat /sys/block/fastssd/dev) %s >" WEB1 "/io.max", limits);
}

static void io_max(void) {
    set_io_max("rbps=2000");
    use_image("/dev/fastssd");
    run_on_both(block_read, native_read);
    set_io_max("rbps=max");
}

static void dirty_some_pages(void) { OK(pwrite(open_image(O_RDWR | O_CREAT), buffer, 8192, 0)); }

static void flush_image(void) { OK(fdatasync(open_image(O_RDWR))); }

static void start_writeback(void) {
    OK(sync_file_range(open_image(O_RDWR), 0, 0, SYNC_FILE_RANGE_WRITE));
}

// Neither waiter has submitted what is held.
static void flush_under_io_max_of(const char* cgroup) {
    must("echo $(cat /sys/block/fastssd/dev) wbps=3000 >%s/io.max", cgroup);
    begin_scene();
    run_on_vcpu(start_writeback);
    run_on_both(flush_image, flush_image);
    must("echo $(cat /sys/block/fastssd/dev) wbps=max >%s/io.max", cgroup);
}

static void writeback_under_io_max(void) {
    use_image("ssd/web1.log");
    run_on_vcpu(dirty_some_pages);
    flush_under_io_max_of(WEB1);
}

static void writeback_under_anothers_io_max(void) {
    must("mkdir " CGROUPS "/import && echo $$ >" CGROUPS
         "/import/cgroup.procs && head -c 8192 /dev/zero >ssd/new.img");
    use_image("ssd/new.img");
    flush_under_io_max_of(CGROUPS "/import");
}

static void frozen_files(void) {
    use_image("ssd/web1.img");
    const pid_t script = start_task("nightly", MAIN_CPU);
    if (!script) {
        finish(spawn("fsfreeze -f ssd"), 0);
        begin_on_both(block_write, block_flush);
        wait_until_stuck(vm->threads[ON_VCPU]);
        let_it_last();
        _exit(finish(spawn("fsfreeze -u ssd"), 0));
    }
    finish(script, 0);
    end_errands();
}

// So much takes busyhdd two seconds.
static void write_as_backup(void) {
    const pid_t backup = start_task("backup", MAIN_CPU);
    if (!backup)
        _exit(write(open("hdd/archive", O_WRONLY | O_CREAT | O_APPEND, 0600), buffer, 7 << 20) < 0);
    finish(backup, 0);
}

static void extend_and_flush_image(void) {
    const int log = (int)OK(open("hdd/web1.log", O_WRONLY | O_CREAT | O_APPEND, 0600));
    OK(pwrite(log, buffer, 4096, 0));
    OK(fdatasync(log));
}

static void journal_commit(void) {
    write_as_backup();
    begin_scene();
    run_on_both(extend_and_flush_image, extend_and_flush_image);
}

static void sync_files(void) { OK(syncfs((int)OK(open("hdd", O_RDONLY)))); }

static void writeback(void) {
    write_as_backup();
    begin_scene();
    run_on_vcpu(sync_files);
}

static void write_log(void) {
    const int log = (int)OK(open("hdd/web1.log", O_WRONLY | O_CREAT, 0600));
    const uint64_t end = perf_now() + STALL_MS * 1000000UL;
    for (off_t offset = 0; perf_now() < end; offset += 4096) OK(pwrite(log, buffer, 4096, offset));
}

static void dirty_limit(void) {
    write_as_backup();
    put("/proc/sys/vm/dirty_bytes", "1000000");
    begin_scene();
    run_on_vcpu(write_log);
    must("echo 20 >/proc/sys/vm/dirty_ratio && sync");
}

static void long_read(void) { OK(pread(open_image(O_RDONLY | O_DIRECT), buffer, 768 << 10, 0)); }

static void queue_filled_by_others(void) {
    enum { READERS = 24 };
    pid_t readers[READERS];
    for (int i = 0; i < READERS; i++) {
        readers[i] = start_task("scrubber", MAIN_CPU);
        if (readers[i]) continue;
        const int disk = (int)OK(open("/dev/busyhdd", O_RDONLY | O_DIRECT));
        for (;;) OK(pread(disk, buffer, 64 << 10, (off_t)(i + 2) << 20));
    }
    wait_until_stuck(readers[READERS - 1]);
    use_image("/dev/busyhdd");
    begin_on_both(long_read, long_read);
    let_it_last();
    let_it_last();
    for (int i = 0; i < READERS; i++) kill(readers[i], SIGKILL);
    end_errands();
    for (int i = 0; i < READERS; i++) finish(readers[i], 0);
}

static void slow_member_of_dm(void) {
    map_disk("vg-web1", "0 64 linear /dev/slowhdd 0\n64 8192 linear /dev/otherssd 0");
    use_image("/dev/mapper/vg-web1");
    run_on_both(block_read, native_read);
    must("dmsetup remove --noudevsync --deferred vg-web1");
}

static void close_files(void) {
    for (int fd = 3; fd < 256; fd++) {
        struct stat status;
        if (!fstat(fd, &status) && S_ISBLK(status.st_mode)) close(fd);
    }
}

static void slow_member_of_md(void) {
    run_on_vcpu(close_files);
    must(
        "echo md0 >/sys/module/md_mod/parameters/new_array && cd /sys/block/md0/md && echo none "
        ">metadata_version && "
        "echo raid1 >level && echo 2 >raid_disks && slot=0 && for disk in otherssd slowhdd; do "
        "cat /sys/block/$disk/dev >new_dev && echo $slot >dev-$disk/slot && slot=1 || exit; done "
        "&& "
        "echo none >resync_start && echo 16384 >component_size && echo active >array_state");
    use_image("/dev/md0");
    run_on_both(block_write, native_write);
}

static void slow_disk_behind_loop(void) {
    run_on_vcpu(close_files);
    must(
        "echo clear >/sys/block/md0/md/array_state; losetup --direct-io=on /dev/loop0 "
        "/dev/slowhdd");
    use_image("/dev/loop0");
    run_on_both(block_read, native_read);
}

static void copy_for_snapshot(void) {
    map_disk("web1-snap", "0 65536 snapshot /dev/otherssd /dev/slowhdd N 8");
    map_disk("web1-disk", "0 65536 snapshot-origin /dev/otherssd");
    use_image("/dev/mapper/web1-disk");
    run_on_both(block_write, native_write);
}

static void fill_image(void) { OK(pwrite(open_image(O_RDWR | O_DIRECT), buffer, 128 << 10, 0)); }

static void full_thin_pool(void) {
    map_disk("vmpool", "0 256 thin-pool /dev/ram0 /dev/ram1 128 0");
    must("dmsetup message vmpool 0 create_thin 0");
    map_disk("web1-thin", "0 16384 thin /dev/mapper/vmpool 0");
    use_image("/dev/mapper/web1-thin");
    run_on_vcpu(fill_image);
    begin_on_both(block_write, native_write);
    wait_until_stuck(vm->threads[ON_VCPU]);
    let_it_last();
    let_it_last();
    must(
        "dmsetup reload vmpool --table '0 8192 thin-pool /dev/ram0 /dev/ram1 128 0' && dmsetup "
        "resume --noudevsync vmpool");
    end_errands();
}

// This host serves it to itself. It is slow only once it has been scanned for partitions.
static void multipath_nvme(void) {
    map_disk("lun", "0 16384 linear /dev/ram2 0");
    must(
        "modprobe -a nvmet-tcp nvme-tcp && cd /sys/kernel/config/nvmet && mkdir subsystems/san "
        "subsystems/san/namespaces/1 ports/1 && "
        "echo 1 >subsystems/san/attr_allow_any_host && echo /dev/mapper/lun "
        ">subsystems/san/namespaces/1/device_path && "
        "echo 1 >subsystems/san/namespaces/1/enable && cd ports/1 && echo ipv4 >addr_adrfam && "
        "echo tcp >addr_trtype && "
        "echo 127.0.0.1 >addr_traddr && echo 4420 >addr_trsvcid && ln -s ../../subsystems/san "
        "subsystems/ && "
        "echo transport=tcp,traddr=127.0.0.1,trsvcid=4420,nqn=san,keep_alive_tmo=600 "
        ">/dev/nvme-fabrics");
    WAIT_FOR(run("dd if=/dev/nvme0n1 of=/dev/null count=1") == 0);
    must(
        "dmsetup reload lun --table '0 16384 delay /dev/ram2 0 %d' && dmsetup resume --noudevsync "
        "lun",
        STALL_MS);
    use_image("/dev/nvme0n1");
    run_on_both(block_read, native_read);
}
