/* libc's functions that open, make, rename and remove files. It calls none of them through the
 * symbol table itself, so each needs a hook of its own. */
#include "overlay.h"
#include <stdarg.h>

#define HERE AT_FDCWD

#define MODE_AFTER(flags)                                                    \
    ({                                                                       \
        va_list rest;                                                        \
        va_start(rest, flags);                                               \
        bool has_mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE; \
        mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;                   \
        va_end(rest);                                                        \
        mode;                                                                \
    })

HOOK(int, open, const char *path, int flags, ...) {
    return open_at(HERE, path, flags, MODE_AFTER(flags));
}
HOOK(int, openat, int fd, const char *path, int flags, ...) {
    return open_at(fd, path, flags, MODE_AFTER(flags));
}
HOOK(int, creat, const char *path, mode_t mode) {
    return open_at(HERE, path, O_WRONLY | O_CREAT | O_TRUNC, mode);
}
ALIAS(open64, open);
ALIAS(__open_2, open);
ALIAS(__open64_2, open);
ALIAS(openat64, openat);
ALIAS(__openat_2, openat);
ALIAS(__openat64_2, openat);
ALIAS(creat64, creat);

static int open_for_stream(const char *path, const char *mode) {
    int flags = *mode == 'r' ? O_RDONLY : O_WRONLY | O_CREAT | (*mode == 'w' ? O_TRUNC : O_APPEND);
    if (!*mode || !strchr("rwa", *mode)) return fail(EINVAL);
    for (; *mode && *mode != ','; mode++) {
        if (*mode == '+') flags = (flags & ~O_ACCMODE) | O_RDWR;
        flags |= *mode == 'x' ? O_EXCL : *mode == 'e' ? O_CLOEXEC : 0;
    }
    int fd = open_at(HERE, path, flags, 0666), error = errno;
    if (fd >= 0 && flags & O_APPEND && flags & O_WRONLY) lseek(fd, 0, SEEK_END);
    errno = error;
    return fd;
}

HOOK(FILE *, fopen, const char *path, const char *mode) {
    int fd = open_for_stream(path, mode);
    return fd < 0 ? NULL : fdopen(fd, mode);
}
ALIAS(fopen64, fopen);

HOOK(FILE *, freopen, const char *path, const char *mode, FILE *stream) {
    char link[40], kind[4] = {*mode, strchr(mode, '+') ? '+' : 'b', strchr(mode, 'e') ? 'e' : 0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", fileno(stream));
    int fd = open_for_stream(path ?: link, mode);
    if (fd < 0) return NULL;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    stream = NEXT(freopen)(link, kind, stream);
    raw_close(fd);
    return stream;
}
ALIAS(freopen64, freopen);

HOOK(int, truncate, const char *path, off_t length) {
    int fd = open_at(HERE, path, O_WRONLY | O_NONBLOCK | O_CLOEXEC | (length ? 0 : O_TRUNC), 0);
    if (fd < 0) return -1;
    int result = ftruncate(fd, length);
    raw_close(fd);
    return result;
}
ALIAS(truncate64, truncate);

HOOK(int, mkdir, const char *path, mode_t mode) { return make_directory(HERE, path, mode); }
HOOK(int, mkdirat, int fd, const char *path, mode_t mode) { return make_directory(fd, path, mode); }
HOOK(int, symlink, const char *target, const char *path) { return make_link(target, HERE, path); }
HOOK(int, symlinkat, const char *target, int fd, const char *path) {
    return make_link(target, fd, path);
}
HOOK(int, link, const char *from, const char *to) {
    return make_hard_link(HERE, from, HERE, to, 0);
}
HOOK(int, linkat, int from_fd, const char *from, int to_fd, const char *to, int flags) {
    return make_hard_link(from_fd, from, to_fd, to, flags);
}
HOOK(int, unlink, const char *path) { return remove_at(HERE, path, 0); }
HOOK(int, unlinkat, int fd, const char *path, int flags) { return remove_at(fd, path, flags); }
HOOK(int, rmdir, const char *path) { return remove_at(HERE, path, AT_REMOVEDIR); }
HOOK(int, remove, const char *path) {
    return !hook_unlink(path) ? 0 : errno == EISDIR ? hook_rmdir(path) : -1;
}
HOOK(int, rename, const char *from, const char *to) { return rename_at(HERE, from, HERE, to, 0); }
HOOK(int, renameat, int from_fd, const char *from, int to_fd, const char *to) {
    return rename_at(from_fd, from, to_fd, to, 0);
}
HOOK(int, renameat2, int from_fd, const char *from, int to_fd, const char *to, unsigned flags) {
    return rename_at(from_fd, from, to_fd, to, flags);
}

static int new_special_file(const char *at, const void *argument) {
    const struct stat *like = argument;
    return syscall(SYS_mknodat, HERE, at, like->st_mode, like->st_rdev);
}

HOOK(int, mknodat, int fd, const char *path, mode_t mode, dev_t device) {
    return create(fd, path, new_special_file, &(struct stat){.st_mode = mode, .st_rdev = device});
}
HOOK(int, mknod, const char *path, mode_t mode, dev_t device) {
    return hook_mknodat(HERE, path, mode, device);
}
HOOK(int, mkfifo, const char *path, mode_t mode) {
    return hook_mknodat(HERE, path, mode | S_IFIFO, 0);
}
HOOK(int, mkfifoat, int fd, const char *path, mode_t mode) {
    return hook_mknodat(fd, path, mode | S_IFIFO, 0);
}
HOOK(int, __xmknod, int version, const char *path, mode_t mode, dev_t *device) {
    return hook_mknodat(HERE, path, mode, *device);
}

static bool fill_template(char *template, int suffix) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    long start = (long)strlen(template) - suffix - 6;
    if (start < 0 || memcmp(template + start, "XXXXXX", 6)) return !fail(EINVAL);
    uint64_t number = random_number();
    for (int at = 0; at < 6; at++, number /= 62) template[start + at] = letters[number % 62];
    return true;
}

static bool is_taken(char *template, int suffix) {
    return errno == EEXIST && memcpy(template + strlen(template) - suffix - 6, "XXXXXX", 6);
}

HOOK(int, mkostemps, char *template, int suffix, int flags) {
    while (fill_template(template, suffix)) {
        int fd = open_at(HERE, template, (flags & ~O_ACCMODE) | O_RDWR | O_CREAT | O_EXCL, 0600);
        if (fd >= 0 || !is_taken(template, suffix)) return fd;
    }
    return -1;
}
HOOK(int, mkstemp, char *template) { return hook_mkostemps(template, 0, 0); }
HOOK(int, mkostemp, char *template, int flags) { return hook_mkostemps(template, 0, flags); }
HOOK(int, mkstemps, char *template, int suffix) { return hook_mkostemps(template, suffix, 0); }
ALIAS(mkostemps64, mkostemps);
ALIAS(mkstemp64, mkstemp);
ALIAS(mkostemp64, mkostemp);
ALIAS(mkstemps64, mkstemps);

HOOK(char *, mkdtemp, char *template) {
    while (fill_template(template, 0)) {
        if (!make_directory(HERE, template, 0700)) return template;
        if (!is_taken(template, 0)) break;
    }
    return NULL;
}

HOOK(FILE *, tmpfile, void) {
    char path[] = "/tmp/tmpfXXXXXX";
    int fd = hook_mkstemp(path);
    return fd < 0 || hook_unlink(path) ? NULL : fdopen(fd, "w+b");
}
ALIAS(tmpfile64, tmpfile);

static bool shared_memory_path(const char *name, path_t path) {
    name += strspn(name, "/");
    return *name && !strchr(name, '/') ? join(path, "/dev/shm/", name, "") : !fail(EINVAL);
}

/* Memory that a server outside the run has made, such as CUDA's MPS, is of no use as a copy. */
HOOK(int, shm_open, const char *name, int flags, mode_t mode) {
    path_t path;
    struct node node;
    flags |= O_NOFOLLOW | O_CLOEXEC;
    if (!shared_memory_path(name, path)) return -1;
    if (!(flags & (O_EXCL | O_TRUNC)) && !look_up(&node, HERE, path, 0) && node.state == LOWER)
        return raw_open(node.path, flags, mode);
    return open_at(HERE, path, flags, mode);
}

HOOK(int, shm_unlink, const char *name) {
    path_t path;
    return shared_memory_path(name, path) ? hook_unlink(path) : -1;
}
