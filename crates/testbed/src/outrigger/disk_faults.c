// Preloaded into a follower, this makes calls on its store's files hang or fail. A fault is active
// while a file with its name exists in the working directory.

#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STORE_PATH "/data/store"

static int is_active(const char *fault, int fd, const char *path_part) {
    if (access(fault, F_OK) != 0) return 0;
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 && strstr(path, path_part);
}

static void stall(const char *fault, int fd) {
    while (is_active(fault, fd, STORE_PATH)) usleep(20000);
}

static int fail_with(int error_number) {
    errno = error_number;
    return -1;
}

ssize_t write(int fd, const void *bytes, size_t length) {
    stall("stall-writes", fd);
    if (is_active("fail-writes", fd, STORE_PATH)) return fail_with(EIO);
    if (is_active("exceed-quota", fd, STORE_PATH)) return fail_with(EDQUOT);
    return syscall(SYS_write, fd, bytes, length);
}

ssize_t pread64(int fd, void *bytes, size_t length, off64_t offset) {
    if (is_active("fail-reads", fd, STORE_PATH)) return fail_with(EIO);
    if (is_active("fail-table-reads", fd, ".sst")) return fail_with(EIO);
    return syscall(SYS_pread64, fd, bytes, length, offset);
}

ssize_t pread(int fd, void *bytes, size_t length, off_t offset) {
    return pread64(fd, bytes, length, offset);
}

static int sync_file(long call, int fd) {
    stall("stall-syncs", fd);
    if (is_active("fail-syncs", fd, STORE_PATH)) return fail_with(EIO);
    return syscall(call, fd);
}

int fsync(int fd) { return sync_file(SYS_fsync, fd); }

int fdatasync(int fd) { return sync_file(SYS_fdatasync, fd); }
