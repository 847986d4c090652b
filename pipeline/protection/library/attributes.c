/* libc's functions that read or set what is known about a file, or that take its path to use it. */
#include "overlay.h"
#include <sys/time.h>
#include <utime.h>

#define HERE AT_FDCWD
#define NOFOLLOW AT_SYMLINK_NOFOLLOW

/* Evaluates `call`, in which `node.actual` is the file to read. */
#define READING(fd, path, flags, call)                                        \
    ({                                                                        \
        struct node node;                                                     \
        find(&node, fd, path, (flags) & NOFOLLOW ? 0 : FOLLOW) ? -1 : (call); \
    })
/* Likewise, with the run's own copy. Without a path, the file is `fd` itself. */
#define CHANGING(fd, path, flags, call)                       \
    ({                                                        \
        struct node node;                                     \
        int problem = own_attributes(&node, fd, path, flags); \
        problem ? -(problem < 0) : (call);                    \
    })

static bool is_by_descriptor(const char *path, int flags) {
    return flags & AT_EMPTY_PATH && (!path || !*path);
}

static int status_of(const struct node *node, struct stat *status, int flags) {
    if (is_real(node)) return syscall(SYS_newfstatat, HERE, node->actual, status, flags);
    *status = node->status;
    return 0;
}

HOOK(int, fstatat, int fd, const char *path, struct stat *status, int flags) {
    if (is_by_descriptor(path, flags)) return syscall(SYS_newfstatat, fd, path, status, flags);
    if (is_untouched(fd, path, false)) {
        if (raw_lstat(path, status)) return -1;
        if (flags & NOFOLLOW || !S_ISLNK(status->st_mode)) return 0;
    }
    return READING(fd, path, flags, status_of(&node, status, flags));
}
HOOK(int, stat, const char *path, struct stat *status) {
    return hook_fstatat(HERE, path, status, 0);
}
HOOK(int, lstat, const char *path, struct stat *status) {
    return hook_fstatat(HERE, path, status, NOFOLLOW);
}
/* What programs call that were built before glibc 2.33. */
HOOK(int, __xstat, int version, const char *path, struct stat *status) {
    return hook_stat(path, status);
}
HOOK(int, __lxstat, int version, const char *path, struct stat *status) {
    return hook_lstat(path, status);
}
HOOK(int, __fxstatat, int version, int fd, const char *path, struct stat *status, int flags) {
    return hook_fstatat(fd, path, status, flags);
}
ALIAS(fstatat64, fstatat);
ALIAS(stat64, stat);
ALIAS(lstat64, lstat);
ALIAS(__xstat64, __xstat);
ALIAS(__lxstat64, __lxstat);
ALIAS(__fxstatat64, __fxstatat);

static int extended_status_of(const struct node *node, int flags, unsigned mask,
                              struct statx *status) {
    if (syscall(SYS_statx, HERE, node->actual, flags, mask, status)) return -1;
    if (is_real(node)) return 0;
    status->stx_mode = node->status.st_mode;
    status->stx_size = node->status.st_size;
    status->stx_mtime.tv_sec = node->status.st_mtim.tv_sec;
    status->stx_mtime.tv_nsec = node->status.st_mtim.tv_nsec;
    return 0;
}

HOOK(int, statx, int fd, const char *path, int flags, unsigned mask, struct statx *status) {
    if (!path || is_by_descriptor(path, flags))
        return syscall(SYS_statx, fd, path, flags, mask, status);
    return READING(fd, path, flags, extended_status_of(&node, flags, mask, status));
}

HOOK(int, faccessat, int fd, const char *path, int mode, int flags) {
    if (is_by_descriptor(path, flags)) return NEXT(faccessat)(fd, path, mode, flags);
    return READING(fd, path, flags,
                   S_ISLNK(node.status.st_mode) ? 0 : raw_access(node.actual, mode));
}
HOOK(int, access, const char *path, int mode) { return hook_faccessat(HERE, path, mode, 0); }
ALIAS(eaccess, access);
ALIAS(euidaccess, access);

HOOK(ssize_t, readlinkat, int fd, const char *path, char *buffer, size_t size) {
    path_t target;
    if (path && !*path) return syscall(SYS_readlinkat, fd, path, buffer, size);
    if (READING(fd, path, NOFOLLOW, link_target(&node, target)) < 0) return -1;
    const char *shown = without_upper(target); /* /proc has the paths of open files. */
    size_t length = strnlen(shown, size);
    memcpy(buffer, shown, length);
    return length;
}
HOOK(ssize_t, readlink, const char *path, char *buffer, size_t size) {
    return hook_readlinkat(HERE, path, buffer, size);
}
ALIAS(__readlink_chk, readlink);
ALIAS(__readlinkat_chk, readlinkat);

HOOK(char *, realpath, const char *path, char *resolved) {
    struct node node;
    if (find(&node, HERE, path, FOLLOW)) return NULL;
    return resolved ? strcpy(resolved, node.path) : strdup(node.path);
}
HOOK(char *, canonicalize_file_name, const char *path) { return hook_realpath(path, NULL); }
ALIAS(__realpath_chk, realpath);

static int moved(int result) { return note_move(), result; }
HOOK(int, chdir, const char *path) {
    return moved(READING(HERE, path, 0, syscall(SYS_chdir, node.actual)));
}
HOOK(int, fchdir, int fd) { return moved(syscall(SYS_fchdir, fd)); }

HOOK(char *, getcwd, char *buffer, size_t size) {
    path_t actual;
    if (path_of_descriptor(HERE, actual)) return NULL;
    const char *shown = without_upper(actual);
    size_t needed = strlen(shown) + 1;
    if ((size || buffer) && size < needed) return fail(size ? ERANGE : EINVAL), NULL;
    return memcpy(buffer ?: malloc(size ?: needed), shown, needed);
}
HOOK(char *, get_current_dir_name, void) { return hook_getcwd(NULL, 0); }
ALIAS(__getcwd_chk, getcwd);

HOOK(int, statfs, const char *path, void *status) {
    return READING(HERE, path, 0, syscall(SYS_statfs, node.actual, status));
}
HOOK(int, statvfs, const char *path, void *status) {
    return READING(HERE, path, 0, NEXT(statvfs)(node.actual, status));
}
HOOK(long, pathconf, const char *path, int name) {
    return READING(HERE, path, 0, NEXT(pathconf)(node.actual, name));
}
HOOK(int, ftok, const char *path, int id) {
    return READING(HERE, path, 0, NEXT(ftok)(node.actual, id));
}
HOOK(int, inotify_add_watch, int fd, const char *path, uint32_t mask) {
    return READING(HERE, path, 0, syscall(SYS_inotify_add_watch, fd, node.actual, mask));
}
ALIAS(statfs64, statfs);
ALIAS(statvfs64, statvfs);

static int set_mode(const char *actual, mode_t mode, int flags) {
    struct stat status;
    if (raw_lstat(actual, &status)) return -1;
    if (flags & NOFOLLOW && S_ISLNK(status.st_mode)) return fail(EOPNOTSUPP);
    return raw_chmod(actual, mode & ~DELETED_DIRECTORY);
}

HOOK(int, fchmodat, int fd, const char *path, mode_t mode, int flags) {
    return CHANGING(fd, path, flags, set_mode(node.actual, mode, flags));
}
HOOK(int, chmod, const char *path, mode_t mode) { return hook_fchmodat(HERE, path, mode, 0); }
HOOK(int, lchmod, const char *path, mode_t mode) {
    return hook_fchmodat(HERE, path, mode, NOFOLLOW);
}
HOOK(int, fchmod, int fd, mode_t mode) { return hook_fchmodat(fd, NULL, mode, 0); }

/* An open file is reached through its link in /proc, which must be followed. */
static int link_flag(const char *path, int flags) { return path && *path ? flags & NOFOLLOW : 0; }

HOOK(int, fchownat, int fd, const char *path, uid_t user, gid_t group, int flags) {
    return CHANGING(fd, path, flags,
                    syscall(SYS_fchownat, HERE, node.actual, user, group, link_flag(path, flags)));
}
HOOK(int, chown, const char *path, uid_t user, gid_t group) {
    return hook_fchownat(HERE, path, user, group, 0);
}
HOOK(int, lchown, const char *path, uid_t user, gid_t group) {
    return hook_fchownat(HERE, path, user, group, NOFOLLOW);
}
HOOK(int, fchown, int fd, uid_t user, gid_t group) {
    return hook_fchownat(fd, NULL, user, group, 0);
}

HOOK(int, utimensat, int fd, const char *path, const struct timespec *times, int flags) {
    return CHANGING(fd, path, flags,
                    syscall(SYS_utimensat, HERE, node.actual, times, link_flag(path, flags)));
}

static int set_times_us(int fd, const char *path, const struct timeval *times, int flags) {
    struct timespec exact[2];
    for (int at = 0; times && at < 2; at++)
        exact[at] = (struct timespec){times[at].tv_sec, times[at].tv_usec * 1000};
    return hook_utimensat(fd, path, times ? exact : NULL, flags);
}

HOOK(int, futimens, int fd, const struct timespec *times) {
    return hook_utimensat(fd, NULL, times, 0);
}
HOOK(int, futimes, int fd, const struct timeval *times) { return set_times_us(fd, NULL, times, 0); }
HOOK(int, futimesat, int fd, const char *path, const struct timeval *times) {
    return set_times_us(fd, path, times, 0);
}
HOOK(int, utimes, const char *path, const struct timeval *times) {
    return set_times_us(HERE, path, times, 0);
}
HOOK(int, lutimes, const char *path, const struct timeval *times) {
    return set_times_us(HERE, path, times, NOFOLLOW);
}
HOOK(int, utime, const char *path, const struct utimbuf *times) {
    return hook_utimes(path,
                       times ? (struct timeval[]){{times->actime, 0}, {times->modtime, 0}} : NULL);
}

#define ATTRIBUTE_HOOKS(prefix, flags)                                                             \
    HOOK(ssize_t, prefix##getxattr, const char *path, const char *name, void *value,               \
         size_t size) {                                                                            \
        return READING(HERE, path, flags,                                                          \
                       syscall(SYS_##prefix##getxattr, node.actual, name, value, size));           \
    }                                                                                              \
    HOOK(ssize_t, prefix##listxattr, const char *path, char *names, size_t size) {                 \
        return READING(HERE, path, flags,                                                          \
                       syscall(SYS_##prefix##listxattr, node.actual, names, size));                \
    }                                                                                              \
    HOOK(int, prefix##setxattr, const char *path, const char *name, void *value, size_t size,      \
         int how) {                                                                                \
        return CHANGING(HERE, path, flags,                                                         \
                        syscall(SYS_##prefix##setxattr, node.actual, name, value, size, how));     \
    }                                                                                              \
    HOOK(int, prefix##removexattr, const char *path, const char *name) {                           \
        return CHANGING(HERE, path, flags, syscall(SYS_##prefix##removexattr, node.actual, name)); \
    }

ATTRIBUTE_HOOKS(, 0)
ATTRIBUTE_HOOKS(l, NOFOLLOW)

HOOK(int, fsetxattr, int fd, const char *name, void *value, size_t size, int how) {
    return CHANGING(fd, NULL, 0, syscall(SYS_setxattr, node.actual, name, value, size, how));
}
HOOK(int, fremovexattr, int fd, const char *name) {
    return CHANGING(fd, NULL, 0, syscall(SYS_removexattr, node.actual, name));
}
