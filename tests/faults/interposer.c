/* A library for LD_PRELOAD. While FAULTS_SOCKET names a socket, each call that changes a file or sends to a server is
   reported to interposer.py, and blocks until the reply: an errno to fail with, or 0 to proceed. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

#define MAX_PREFIX_BYTES 64
#define MAX_OPERAND_BYTES 1900

/* Send "DEPTH PHASE CALL OPERAND", and return the errno in the reply. */
static int report_call(const char *call, const char *operand, int length) {
    const char *socket_name = getenv("FAULTS_SOCKET");
    const char *phase = getenv("FAULTS_PHASE");
    const char *depth = getenv("FAULTS_DEPTH"); /* one character for each fork */
    if (!phase || !depth) return 0;
    struct sockaddr_un address = {AF_UNIX};
    char request[2048];
    unsigned char injected_errno = 0;
    int saved_errno = errno;
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    strncpy(address.sun_path, socket_name, sizeof address.sun_path - 1);
    if (!connect(connection, (struct sockaddr *)&address, sizeof address)) {
        int prefix_length = snprintf(request, MAX_PREFIX_BYTES, "%zu %s %s ", strlen(depth), phase, call);
        length = length < MAX_OPERAND_BYTES ? length : MAX_OPERAND_BYTES;
        memcpy(request + prefix_length, operand, length);
        syscall(SYS_sendto, connection, request, prefix_length + length, MSG_NOSIGNAL, NULL, 0);
        while (read(connection, &injected_errno, 1) < 0 && errno == EINTR) {}
    }
    close(connection);
    errno = saved_errno;
    return injected_errno;
}

/* Report a call on the file `name`, relative to the directory `fd`; or on `fd` itself, if `name` is NULL. */
static int report_file_call(const char *call, int fd, const char *name) {
    char link_path[40], fd_path[1024] = "", path[2048];
    struct stat status;
    if (!getenv("FAULTS_SOCKET")) return 0;
    if (!name && (fstat(fd, &status) || !(S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)))) return 0;
    if (!name || *name != '/') {
        snprintf(link_path, sizeof link_path, fd == AT_FDCWD ? "/proc/self/cwd" : "/proc/self/fd/%d", fd);
        if (readlink(link_path, fd_path, sizeof fd_path - 1) < 0) return 0;
    }
    snprintf(path, sizeof path, "%s%s%s", fd_path, name && *fd_path ? "/" : "", name ? name : "");
    return strncmp(path, "/dev/null", 9) ? report_call(call, path, strlen(path)) : 0;
}

/* The body of a wrapper. A call that fails with ENOSPC or EROFS is reported a second time, as "disk-error". */
#define INTERCEPT(function, call, fd, name, ...)                                                       \
    static __typeof__(function) *original;                                                             \
    if (!original) original = dlsym(RTLD_NEXT, #function);                                             \
    int injected_errno = call ? report_file_call(call, fd, name) : 0;                                  \
    long result = injected_errno ? (errno = injected_errno, -1) : original(__VA_ARGS__);               \
    if (result < 0 && (errno == ENOSPC || errno == EROFS)) report_file_call("disk-error", fd, name);   \
    return result;

#define INTERCEPT_OPEN(function, fd, ...)                                                              \
    va_list arguments;                                                                                 \
    va_start(arguments, flags);                                                                        \
    int mode = va_arg(arguments, int);                                                                 \
    va_end(arguments);                                                                                 \
    const char *call = flags & (O_WRONLY | O_RDWR) ? "open" : NULL;                                    \
    INTERCEPT(function, call, fd, name, __VA_ARGS__, flags, mode)

int open(const char *name, int flags, ...) { INTERCEPT_OPEN(open, AT_FDCWD, name) }
int open64(const char *name, int flags, ...) { INTERCEPT_OPEN(open64, AT_FDCWD, name) }
int openat64(int fd, const char *name, int flags, ...) { INTERCEPT_OPEN(openat64, fd, fd, name) }
ssize_t write(int fd, const void *data, size_t size) { INTERCEPT(write, "write", fd, NULL, fd, data, size) }
ssize_t writev(int fd, const struct iovec *buffers, int count) {
    INTERCEPT(writev, "write", fd, NULL, fd, buffers, count)
}
ssize_t pwrite(int fd, const void *data, size_t size, off_t offset) {
    INTERCEPT(pwrite, "write", fd, NULL, fd, data, size, offset)
}
ssize_t pwrite64(int fd, const void *data, size_t size, off64_t offset) {
    INTERCEPT(pwrite64, "write", fd, NULL, fd, data, size, offset)
}
int fsync(int fd) { INTERCEPT(fsync, "sync", fd, NULL, fd) }
int fdatasync(int fd) { INTERCEPT(fdatasync, "sync", fd, NULL, fd) }
int mkdir(const char *name, mode_t mode) { INTERCEPT(mkdir, "mkdir", AT_FDCWD, name, name, mode) }
int rmdir(const char *name) { INTERCEPT(rmdir, "rmdir", AT_FDCWD, name, name) }
int unlink(const char *name) { INTERCEPT(unlink, "unlink", AT_FDCWD, name, name) }
int unlinkat(int fd, const char *name, int flags) { INTERCEPT(unlinkat, "unlink", fd, name, fd, name, flags) }
int rename(const char *source, const char *target) { INTERCEPT(rename, "rename", AT_FDCWD, target, source, target) }
int link(const char *source, const char *target) { INTERCEPT(link, "link", AT_FDCWD, target, source, target) }
int linkat(int source_fd, const char *source, int target_fd, const char *target, int flags) {
    INTERCEPT(linkat, "link", target_fd, target, source_fd, source, target_fd, target, flags)
}

ssize_t send(int fd, const void *data, size_t size, int flags) {
    if (getenv("FAULTS_SOCKET")) report_call("send", data, size);
    return sendto(fd, data, size, flags, NULL, 0);
}
