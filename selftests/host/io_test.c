// SPDX-License-Identifier: GPL-2.0
// A Linux guest of real QEMU, whose disks and NIC stall in each way. The file "stalls" says when
// each was. selftests/judge/test_io.py has their causes.
#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>

#include "../lib/qemu.h"
#include "../lib/test.h"

// The first is so long that only I/O is caught.
#define OPTIONS "--no-pt --slower-than 20s --slow-io 1s --keep 1G --metrics metrics "
#define STALL_MS 2500
#define CGROUP "/sys/fs/cgroup/machines"
#define RAW "format=raw,if=none,readonly=on,cache=none"

enum { HOG_CPU = 1 };

static struct qemu qemu;
static pid_t nbd_server, tcp_server, other_vmms[2];
static int commands_sent;
static bool is_captured;

static void let_it_last(void) { usleep(STALL_MS * 1000); }

static void guest_send(const char* command) {
    dprintf(qemu.guest_in, "%s\n", command);
    commands_sent++;
}

static void guest_wait(void) { wait_for_lines("console", "^answered", commands_sent); }

static void guest_run(const char* command) {
    guest_send(command);
    guest_wait();
}

// QEMU's own word for it.
static bool is_in_use(const char* device, int queue) {
    qemu_do(&qemu, "info virtio-queue-status /machine/peripheral/%s/virtio-backend %d", device,
            queue);
    return number_after("inuse:") > 0;
}

// Each vCPU has a queue.
static void wait_until_taken(const char* device) {
    WAIT_FOR(is_in_use(device, 0) || is_in_use(device, 1));
}

// Only its first 4 MiB are slow.
static void set_delay(int milliseconds) {
    must(
        "printf '0 8192 delay /dev/ram0 0 %d\\n8192 8192 linear /dev/ram0 8192\\n' | dmsetup "
        "reload "
        "san && dmsetup resume --noudevsync san",
        milliseconds);
}

// A change lets all writes go that wait.
static void set_delay_of_backup(int milliseconds) {
    must(
        "dmsetup reload vault --table '0 16384 delay /dev/ram2 0 0 /dev/ram2 0 %d' && "
        "dmsetup resume --noudevsync --nolockfs vault",
        milliseconds);
}

static void idle_guest(void) { let_it_last(); }

static void busy_guest(void) {
    const pid_t pinger = spawn("/busybox/ping -qA 10.77.0.2 >/dev/null");
    guest_run("rd vde 150 & rd vde 150 1000 & rd vda 100 & rd vdd 100; wait");
    finish(pinger, SIGKILL);
}

static void native_aio(void) { guest_run("rd vda"); }

static void thread_pool(void) { guest_run("rd vdb"); }

static void io_uring(void) { guest_run("rd vdc"); }

static void scsi(void) { guest_run("rd $scsi"); }

static void ide(void) { guest_run("rd $ide"); }

static pid_t start_other_vmm(const char* program, const char* way) {
    must("mkfifo %s.in", way);
    return spawn("%s %s /dev/dm-0 1 <>%s.in >%s.out", program, way, way, way);
}

static void wait_until_watched(pid_t vmm) {
    WAIT_FOR(run("grep -qs -e 'watching %d' -e 'pid=\"%d\"' log metrics", vmm, vmm) == 0);
}

static void aio_of_other_vmm(void) {
    must("echo >aio.in");
    wait_for_lines("aio.out", ".", 1);
}

// No probe follows that call.
static void read_of_other_vmm(void) {
    must("echo >read.in");
    wait_for_lines("read.out", ".", 1);
}

// It holds all requests, also those that no probe has seen begin.
static void suspend_disk(const char* read) {
    must("dmsetup suspend --nolockfs san");
    guest_send(read);
}

static void resume_disk(void) {
    let_it_last();
    must("dmsetup resume --noudevsync san");
    guest_wait();
}

// What wakes the thread has nothing to do with its wait.
static void suspended_disk(void) {
    suspend_disk("rd vdb");
    wait_until_taken("pool");
    resume_disk();
}

static void hot_plugged(void) { guest_run("rd vdh"); }

static void overtaken(void) {
    guest_run("(rd vda; : >read) & until [ -e read ]; do rd vda 20 1024; done");
}

static void read_from_stopped(pid_t server, const char* read, const char* device) {
    freeze(server);
    guest_send(read);
    wait_until_taken(device);
    let_it_last();
    kill(server, SIGCONT);
    guest_wait();
}

static void stopped_server(void) { read_from_stopped(nbd_server, "rd vdd", "remote"); }

static void stopped_tcp_server(void) { read_from_stopped(tcp_server, "rd vdg", "tcp"); }

// Both throttles let the first request pass.
static void qemu_throttle(void) {
    qemu_do(&qemu, "block_set_io_throttle quick 1600 0 0 0 0 0");
    guest_run("rd vde 2");
    qemu_do(&qemu, "block_set_io_throttle quick 0 0 0 0 0 0");
}

static void io_max(void) {
    must("echo $(cat /sys/block/nullb0/dev) rbps=1600 >" CGROUP "/io.max");
    guest_run("rd vde");
    must("echo $(cat /sys/block/nullb0/dev) rbps=max >" CGROUP "/io.max");
}

static void frozen_files(void) {
    must("fsfreeze -f images");
    guest_send("wr vdf");
    wait_until_taken("image");
    let_it_last();
    must("fsfreeze -u images");
    guest_wait();
}

static void stuck_backup(void) {
    set_delay_of_backup(1000 * PATIENCE_SECONDS);
    qemu_do(&qemu, "drive_backup -n -f image /dev/dm-1 raw");
    let_it_last();
}

static void write_during_stuck_backup(void) {
    guest_send("wr vdf 1000");
    wait_until_taken("image");
    let_it_last();
    set_delay_of_backup(0);
    guest_wait();
}

static pid_t thread_named(const char* pattern) {
    must("grep -lx '%s' /proc/%d/task/*/comm /proc/[0-9]*/comm | head -1 | grep -o '[0-9]*/comm'",
         pattern, qemu.pid);
    return (pid_t)number_after("");
}

static pid_t starve(pid_t thread) {
    move_to_cpu(thread, HOG_CPU);
    const pid_t hog = fork();
    if (!hog) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        move_to_cpu(0, HOG_CPU);
        if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){7})) _exit(1);
        prctl(PR_SET_NAME, "hog");
        for (;;) continue;
    }
    WAIT_FOR(sched_getscheduler(hog) == SCHED_FIFO);
    return hog;
}

static void keep_starving(pid_t thread, pid_t hog) {
    WAIT_FOR(run("grep -q 'State:.R' /proc/%d/status", thread) == 0);
    let_it_last();
    finish(hog, SIGKILL);
    move_to_cpu(thread, 0);
}

static void starved_iothread(void) {
    const pid_t thread = thread_named("IO io1");
    const pid_t hog = starve(thread);
    guest_send("rd vda");
    keep_starving(thread, hog);
    guest_wait();
}

static void starved_vhost(void) {
    const pid_t thread = thread_named("vhost-[0-9]*");
    const pid_t hog = starve(thread);
    const pid_t pinger = spawn("/busybox/ping -qc1 -W100 10.77.0.2 >/dev/null");
    keep_starving(thread, hog);
    finish(pinger, 0);
}

static void hang(void) {
    must("fsfreeze -f images");
    guest_send("wr vdf");
    wait_until_taken("image");
    let_it_last();
}

static void hang_while_others_look(void) {
    hang();
    WAIT_FOR(run("grep -q 'unfinished_stall_seconds{vm=\"web1\"' metrics") == 0);
    must("cp metrics metrics-in-hang; kvmpt doctor --json >doctor; kvmpt top -n 3 --json >top");
}

static void play(const char* name, void (*stall)(void)) {
    const uint64_t began = perf_now();
    stall();
    note_scene(name, began);
}

#define PLAY(stall) play(#stall, stall)

static void prepare_host(void) {
    move_to_cpu(0, 0);
    must("mount -t cgroup2 none /sys/fs/cgroup && mkdir -p " CGROUP
         "/web1 && "
         "echo +io | tee /sys/fs/cgroup/cgroup.subtree_control " CGROUP "/cgroup.subtree_control");
    // Or the kernel would give the starved threads a turn each second.
    must(
        "echo -1 >/proc/sys/kernel/sched_rt_runtime_us && for server in "
        "/sys/kernel/debug/sched/*_server/cpu%d/runtime; do [ ! -e $server ] || echo 0 >$server; "
        "done",
        HOG_CPU);
    must(
        "modprobe brd rd_nr=3 rd_size=16384 && modprobe null_blk irqmode=0 && "
        "modprobe -a dm-delay vhost_net && mkfs.ext4 -qF -O ^has_journal /dev/ram1 && "
        "mkdir images && mount /dev/ram1 images && truncate -s 8M nbd.img && yes | head -c 8M "
        ">images/web1.img");
    must(
        "dmsetup create --noudevsync san --table '0 16384 linear /dev/ram0 0' && "
        "dmsetup create --noudevsync vault --table '0 16384 linear /dev/ram2 0'");
    must(
        "/busybox/tunctl -t tap0 && /busybox/ip addr add 10.77.0.1/24 dev tap0 && "
        "/busybox/ip link set tap0 up");
    nbd_server = spawn("qemu-nbd -rt -f raw -k /tmp/nbd.sock nbd.img");
    WAIT_FOR(access("/tmp/nbd.sock", F_OK) == 0);
    must("ip link set lo up");
    tcp_server = spawn("qemu-nbd -rt -f raw -b 127.0.0.1 nbd.img");
    WAIT_FOR(run("ss -ltn | grep -q :10809") == 0);
}

// The secret is in what it writes, and in no command.
#define GUEST_SHELL                                                                             \
    "/busybox mkdir /bin; /busybox --install -s /bin; export PATH=/bin; stty -echo; "           \
    "mkdir /sys; mount -t sysfs sys /sys; ip addr add 10.77.0.2/24 dev eth0; ip link set eth0 " \
    "up; "                                                                                      \
    "yes tenant-$((6 * 7))-secret | head -c 4096 >secret; "                                     \
    "rd() { dd if=/dev/$1 of=/dev/null bs=4k count=${2:-1} skip=${3:-0} iflag=direct "          \
    "status=none; }; "                                                                          \
    "wr() { dd if=secret of=/dev/$1 bs=4k seek=${2:-0} oflag=direct status=none; }; "           \
    "echo it listens; while read -r line; do eval \"$line\"; echo answered; done"

static void start_vm(void) {
    qemu = qemu_open_pipes();
    qemu.pid = spawn(
        "env GUEST_NAME=web1 GUEST_INPUT=guest.in "
        "GUEST_MODULES='virtio_pci virtio_blk virtio_net virtio_scsi ata_piix sd_mod' linux-guest "
        "'%s' "
        "-smp 2 -monitor pipe:monitor -object iothread,id=io1 "
        "-drive id=a,file=/dev/dm-0," RAW
        ",aio=native -device virtio-blk-pci,id=native,drive=a,iothread=io1 "
        "-drive id=pool,file=/dev/dm-0," RAW
        " -device virtio-blk-pci,id=pool,drive=pool "
        "-drive id=c,file=/dev/dm-0," RAW
        ",aio=io_uring -device virtio-blk-pci,id=uring,drive=c "
        "-drive id=d,file=nbd:unix:/tmp/nbd.sock," RAW
        " -device virtio-blk-pci,id=remote,drive=d "
        "-drive id=quick,file=/dev/nullb0," RAW
        " -device virtio-blk-pci,drive=quick "
        "-drive id=image,file=images/web1.img,format=raw,if=none,cache=none -device "
        "virtio-blk-pci,id=image,drive=image "
        "-drive id=t,file=nbd://127.0.0.1," RAW
        " -device virtio-blk-pci,id=tcp,drive=t "
        "-device virtio-scsi-pci,id=controller "
        "-drive id=s,file=/dev/dm-0," RAW
        ",aio=native -device scsi-hd,id=lun,drive=s "
        "-drive id=old,file=/dev/dm-0,format=raw,if=ide,cache=none,file.locking=off "
        "-netdev tap,id=n,ifname=tap0,script=no,downscript=no,vhost=on "
        "-device virtio-net-pci,id=nic,netdev=n,romfile= >console",
        GUEST_SHELL);
    qemu_wait(&qemu);
    must("echo %d >" CGROUP "/web1/cgroup.procs", qemu.pid);
    wait_for_console("it listens");
    guest_run("until [ -e /dev/sda -a -e /dev/sdb ]; do usleep 1000; done");
    guest_run("scsi=sda ide=sdb; realpath /sys/block/sda | grep -q virtio || scsi=sdb ide=sda");
    suspend_disk("rd vda");
    wait_until_taken("native");
}

static void older_than_recorder(void) {
    wait_until_watched(qemu.pid);
    WAIT_FOR(is_captured || run("grep -q 'oldest_request_seconds{.*native.*} [1-9]' metrics") == 0);
    resume_disk();
}

static void play_catalogue(void) {
    // The first seems to be QEMU by its path alone, and has a kick but no queue.
    must("mkdir /tmp/qemu && cp $(command -v requests) /tmp/qemu/odd-vmm");
    other_vmms[0] = start_other_vmm("/tmp/qemu/odd-vmm", "aio");
    other_vmms[1] = start_other_vmm("requests", "read");
    PLAY(older_than_recorder);
    qemu_do(&qemu, "drive_add 0 id=late,file=/dev/dm-0," RAW ",aio=native");
    qemu_do(&qemu, "device_add virtio-blk-pci,id=plugged,drive=late");
    guest_run("until [ -e /dev/vdh ]; do usleep 1000; done; rd vdh");
    // QEMU then makes its kicks anew.
    qemu_do(&qemu, "stop");
    qemu_do(&qemu, "cont");
    PLAY(idle_guest);
    // Its events would make a capture many times as large.
    if (!is_captured) PLAY(busy_guest);
    set_delay(STALL_MS);
    PLAY(native_aio);
    PLAY(thread_pool);
    PLAY(io_uring);
    PLAY(scsi);
    PLAY(ide);
    for (int i = 0; i < 2; i++) wait_until_watched(other_vmms[i]);
    PLAY(aio_of_other_vmm);
    PLAY(read_of_other_vmm);
    PLAY(hot_plugged);
    PLAY(overtaken);
    set_delay(0);
    finish(other_vmms[1], SIGKILL);
    PLAY(suspended_disk);
    PLAY(stopped_server);
    PLAY(stopped_tcp_server);
    PLAY(qemu_throttle);
    PLAY(io_max);
    PLAY(starved_iothread);
    PLAY(starved_vhost);
    PLAY(frozen_files);
    PLAY(stuck_backup);
    PLAY(write_during_stuck_backup);
    play("hang", is_captured ? hang : hang_while_others_look);
}

static void end_vm(void) {
    must("fsfreeze -u images");
    finish(qemu.pid, SIGKILL);
    finish(nbd_server, SIGKILL);
    finish(tcp_server, SIGKILL);
    finish(other_vmms[0], SIGKILL);
    must("head -c 4096 images/web1.img >written && umount images && rm *.in *.out nbd.img");
}

static void record_catalogue(struct scene* in, const char* options) {
    prepare_host();
    start_vm();
    move_to_cpu(0, 2);
    start_recorder(in, options);
    move_to_cpu(0, 0);
    play_catalogue();
    stop_recorder(in, SIGINT);
    end_vm();
}

// Each needs a host of its own.
SCENE(io_with_module) {
    if (!is_emulated()) SKIP(return, "needs the emulated host");
    record_catalogue(here, OPTIONS);
}

SCENE(io_without_module) {
    if (!is_emulated()) SKIP(return, "needs the emulated host");
    must("rmmod kvmpt");
    record_catalogue(here, OPTIONS "--no-module");
}

// scripts/capture keeps this for the replays.
ONCE(io_for_replay) {
    if (!is_emulated()) SKIP(return, "needs the emulated host");
    prepare_host();
    start_vm();
    here->recorder = spawn("taskset -c 2 capture %d stalls capture io 2>log", qemu.pid);
    wait_for_lines("log", "recording exits", 1);
    is_captured = true;
    play_catalogue();
    kill(here->recorder, SIGINT);
    WAIT_FOR(run("grep -q unwinding log") == 0);
    stop_recorder(here, 0);
    end_vm();
}

TEST_HARNESS_MAIN
