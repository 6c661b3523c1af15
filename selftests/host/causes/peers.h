// SPDX-License-Identifier: GPL-2.0
// Waits for another process, or another host.
#pragma once

#include <arpa/inet.h>
#include <errno.h>
#include <linux/fuse.h>
#include <linux/userfaultfd.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/uio.h>
#include <sys/un.h>

#include "disks.h"

static const struct sockaddr_un tpm_socket = {AF_UNIX, "/tmp/tpm.sock"};

static struct sockaddr_in address_of(const char* ip) {
    return (struct sockaddr_in){AF_INET, htons(8007), {inet_addr(ip)}};
}

__attribute__((noinline)) static void look_up_key(void) { OK(usleep(STALL_MS * 1000)); }

// It takes one request. If it answers, that is late.
static pid_t start_server(const char* name, const void* address, socklen_t size, bool answers) {
    const int listener = (int)OK(socket(*(const sa_family_t*)address, SOCK_STREAM, 0));
    unlink(tpm_socket.sun_path);
    OK(bind(listener, address, size));
    OK(listen(listener, 1));
    const pid_t server = start_task(name, MAIN_CPU);
    if (server) return close(listener), server;
    const int client = (int)OK(accept(listener, NULL, NULL));
    OK(read(client, buffer, 1));
    if (answers) look_up_key(), OK(write(client, buffer, 1));
    for (;;) pause();
}

static void await_answer_on(int socket, int milliseconds) {
    const struct timeval patience = {milliseconds / 1000};
    OK(setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)));
    recv(socket, buffer, 1, 0);
    close(socket);
}

static int send_request_to(const void* address, socklen_t size) {
    const int server = (int)OK(socket(*(const sa_family_t*)address, SOCK_STREAM, 0));
    OK(connect(server, address, size));
    OK(write(server, buffer, 1));
    return server;
}

static void tpm_command(void) {
    await_answer_on(send_request_to(&tpm_socket, sizeof(tpm_socket)), STALL_MS);
}

static void silent_unix_peer(void) {
    const pid_t server = start_server("swtpm", &tpm_socket, sizeof(tpm_socket), false);
    run_on_vcpu(tpm_command);
    finish(server, SIGKILL);
}

// Among other descriptors, as an event loop would.
static void poll_for_tpm(void) {
    struct pollfd wanted[] = {{eventfd(0, 0), POLLIN},
                              {send_request_to(&tpm_socket, sizeof(tpm_socket)), POLLIN}};
    OK(poll(wanted, 2, STALL_MS));
    close(wanted[1].fd);
}

static void stopped_unix_peer(void) {
    const pid_t server = start_server("swtpm", &tpm_socket, sizeof(tpm_socket), false);
    freeze(server);
    run_on_vcpu(poll_for_tpm);
    finish(server, SIGKILL);
}

static void read_entropy(void) {
    struct pollfd pipe = {(int)OK(open("/tmp/entropy", O_RDONLY | O_NONBLOCK)), POLLIN};
    OK(poll(&pipe, 1, STALL_MS));
    close(pipe.fd);
}

static void silent_pipe(void) {
    OK(mkfifo("/tmp/entropy", 0600));
    const int pipe = (int)OK(open("/tmp/entropy", O_RDWR));
    const pid_t writer = start_task("rngd", MAIN_CPU);
    if (!writer) pause();
    close(pipe);
    run_on_vcpu(read_entropy);
    finish(writer, SIGKILL);
}

static void ask_key_server(void) {
    const struct sockaddr_in server = address_of("127.0.0.1");
    await_answer_on(send_request_to(&server, sizeof(server)), 100 * STALL_MS);
}

static void slow_local_tcp_peer(void) {
    const struct sockaddr_in address = address_of("127.0.0.1");
    const pid_t server = start_server("keyserver", &address, sizeof(address), true);
    run_on_vcpu(ask_key_server);
    finish(server, SIGKILL);
}

// With no handshake, to a host that is not there.
static int connect_to_other_host(void) {
    const struct sockaddr_in address = address_of("192.0.2.7");
    const int server = (int)OK(socket(AF_INET, SOCK_STREAM, 0));
    OK(setsockopt(server, IPPROTO_TCP, TCP_REPAIR, &(int){TCP_REPAIR_ON}, sizeof(int)));
    OK(connect(server, (const void*)&address, sizeof(address)));
    const struct tcp_repair_window window = {
        .snd_wnd = 65535, .max_window = 65535, .rcv_wnd = 65535};
    OK(setsockopt(server, IPPROTO_TCP, TCP_REPAIR_WINDOW, &window, sizeof(window)));
    OK(setsockopt(server, IPPROTO_TCP, TCP_REPAIR, &(int){TCP_REPAIR_OFF_NO_WP}, sizeof(int)));
    return server;
}

static void listen_to_other_host(void) { await_answer_on(connect_to_other_host(), STALL_MS); }

static void ask_other_host(void) {
    const int server = connect_to_other_host();
    OK(write(server, buffer, 1));
    await_answer_on(server, STALL_MS);
}

static void silent_host(void) { run_on_vcpu(listen_to_other_host); }

static void lost_packets(void) { run_on_vcpu(ask_other_host); }

// The kernel of a stopped server still acknowledges what it is sent.
static void poll_key_server(void) {
    const struct sockaddr_in address = address_of("127.0.0.2");
    const int server = (int)OK(socket(AF_INET, SOCK_STREAM, 0));
    OK(bind(server, (const void*)&(struct sockaddr_in){AF_INET, 0, address.sin_addr},
            sizeof(address)));
    OK(connect(server, (const void*)&address, sizeof(address)));
    // The kernel dates what is sent and heard by its ticks.
    usleep(20000);
    OK(write(server, buffer, 1));
    OK(poll((struct pollfd[]){{eventfd(0, 0), POLLIN}, {server, POLLIN}}, 2, STALL_MS));
    close(server);
}

static void stopped_local_tcp_peer(void) {
    const struct sockaddr_in address = address_of("127.0.0.2");
    const pid_t server = start_server("keyserver", &address, sizeof(address), false);
    freeze(server);
    run_on_vcpu(poll_key_server);
    finish(server, SIGKILL);
}

static void answer_fuse(int device, uint64_t request, const void* answer, size_t size) {
    struct fuse_out_header header = {sizeof(header) + size, answer ? 0 : -ENOSYS, request};
    OK(writev(device, (struct iovec[]){{&header, sizeof(header)}, {(void*)answer, size}}, 2));
}

// Any name is its one file.
static void serve_fuse(int device) {
    const struct fuse_init_out version = {.major = 7, .minor = 31};
    const struct fuse_entry_out file = {
        .nodeid = 2,
        .entry_valid = 600,
        .attr_valid = 600,
        .attr = {.ino = 2, .size = 1 << 20, .mode = S_IFREG | 0600, .nlink = 1}};
    const struct fuse_open_out opened = {.open_flags = FOPEN_DIRECT_IO};
    const struct fuse_in_header* request = (const void*)buffer;
    while (read(device, buffer, 1 << 20) > 0) {
        switch (request->opcode) {
            case FUSE_INIT: answer_fuse(device, request->unique, &version, sizeof(version)); break;
            case FUSE_LOOKUP: answer_fuse(device, request->unique, &file, sizeof(file)); break;
            case FUSE_OPEN: answer_fuse(device, request->unique, &opened, sizeof(opened)); break;
            case FUSE_READ: answer_fuse(device, request->unique, "data", 4); break;
            default: answer_fuse(device, request->unique, NULL, 0); break;
        }
    }
    _exit(0);
}

static int fuse_image;
static void open_fuse_image(void) { fuse_image = open_image(O_RDONLY); }
static void read_fuse_image(void) { OK(pread(fuse_image, buffer, 4, 0)); }

static void stopped_fuse_daemon(void) {
    char options[96];
    must("modprobe fuse && mkdir /tmp/cloud");
    const int device = (int)OK(open("/dev/fuse", O_RDWR));
    snprintf(options, sizeof(options), "fd=%d,rootmode=40000,user_id=0,group_id=0", device);
    OK(mount("cloud", "/tmp/cloud", "fuse", 0, options));
    const pid_t daemon = start_task("cloudfs", MAIN_CPU);
    if (!daemon) serve_fuse(device);
    close(device);
    use_image("/tmp/cloud/web1.img");
    run_on_vcpu(open_fuse_image);
    freeze(daemon);
    begin_on_both(read_fuse_image, read_fuse_image);
    let_it_last();
    kill(daemon, SIGCONT);
    end_errands();
    finish(daemon, SIGKILL);
}

__attribute__((noinline)) static void fetch_page(void) { OK(usleep(STALL_MS * 1000)); }

// The pager is a process of its own, as Firecracker's is.
static void touch_absent_page(void) {
    const struct uffdio_range page = {(uintptr_t)vm->ram + FIRST_FREE_PAGE, 4096};
    const int faults = (int)OK(syscall(SYS_userfaultfd, 0));
    OK(ioctl(faults, UFFDIO_API, &(struct uffdio_api){UFFD_API}));
    OK(ioctl(faults, UFFDIO_REGISTER,
             &(struct uffdio_register){page, UFFDIO_REGISTER_MODE_MISSING}));
    if (!start_task("pager", MAIN_CPU)) {
        OK(read(faults, buffer, sizeof(struct uffd_msg)));
        fetch_page();
        _exit(ioctl(faults, UFFDIO_COPY,
                    &(struct uffdio_copy){page.start, (uintptr_t)buffer, page.len}));
    }
    let_guest_touch(FIRST_FREE_PAGE, 4096, 4096);
}

static void slow_pager(void) { run_on_vcpu(touch_absent_page); }
