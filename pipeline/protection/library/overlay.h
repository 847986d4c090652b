/* An overlay file system inside libc, which every process of a run preloads.
 *
 * The user's files are the lower layer, and are only read. What a run writes goes to an upper
 * tree, FOLDER/files/<absolute path>. That tree is the only state, so all nodes share it.
 * docs/methods/protection.md describes the whole.
 *
 * Everything here may run between vfork and exec, or inside malloc's own start. So nothing but a
 * listing allocates, and files are reached by system calls, which no hook sees.
 */
#pragma once
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

_Static_assert(sizeof(long) == 8, "struct stat must be the kernel's");

/* Defines a function of libc under another C name, clear of the headers' inlines and redirects. */
#define HOOK(type, name, ...)                                                            \
    __attribute__((visibility("default"))) type hook_##name(__VA_ARGS__) __asm__(#name); \
    type hook_##name(__VA_ARGS__)
#define ALIAS(other, name)                                      \
    extern __typeof__(hook_##name) hook_##other __asm__(#other) \
        __attribute__((alias(#name), visibility("default")))
/* libc's own version of a hooked function. */
#define NEXT(name)                                                       \
    ({                                                                   \
        static void *next;                                               \
        (__typeof__(&hook_##name))(next ?: (next = next_symbol(#name))); \
    })
void *next_symbol(const char *name);

/* Every symbolic link in an upper tree starts with MARK. The kernel cannot follow it, so a path
 * through a replaced directory fails with ENOTDIR. sweep.py reads the same marks. */
#define MARK "/dev/null/"
#define MARK_GONE MARK "gone"
#define MARK_LINK MARK "link/"
#define MARK_MOVED MARK "moved/"
/* A deleted directory keeps its marks and gets this bit, so that deleting it is one step. */
#define DELETED_DIRECTORY S_ISVTX

/* libc's `syscall` is hooked as well. */
long system_call(long number, ...);
#define syscall system_call

#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

typedef char path_t[PATH_MAX];

/* settings.c */

struct place {
    const char *root;
    size_t length;
    const char *folder; /* Takes the writes below `root`. NULL where they are real. */
};

#define SETTINGS_VARIABLE "RANKSCOPE_PROTECTION"
const char *settings_file(void);
/* The first value of a key, or with `after` the next one. NULL if there is none. */
const char *setting(const char *key, const char *after);
bool is_listed(const char *key, const char *value);
const struct place *place_of(const char *path);
bool holds_a_place(const char *path);
bool is_parent_of_a_place(const char *path);
/* The path that a location in an upper tree stands for. Other paths stay as they are. */
const char *without_upper(const char *path);
_Noreturn void refuse(const char *path, const char *why);

/* lookup.c */

enum state {
    ABSENT,
    GONE,  /* Deleted by the run. */
    LOWER, /* The real file. */
    OWN,   /* In the upper tree. A directory also shows what is below it. */
    MOVED, /* A real file under a new name. */
    LINK,  /* A symbolic link that the run made. */
};

struct node {
    path_t path;   /* As the program knows it, without links. */
    path_t actual; /* Where the content is. */
    const struct place *place;
    enum state state;
    struct stat status;
    mode_t below;          /* The type of the real file at `path`, or 0. */
    bool has_lower_parent; /* Only then can there be such a file. */
    bool is_shared_copy;   /* The real file has several names, and was copied under another. */
    bool must_be_directory;
    bool ends_in_dot;
    bool is_untouched; /* No link on the way is the run's, or leads through its directories. */
};

enum {
    FOLLOW = 1,
    TO_CHANGE = 2,  /* Check every directory on the way, also those seen before. */
    UNEXAMINED = 4, /* Without an upper entry, take the last name for a real file. */
};

int look_up(struct node *node, int dirfd, const char *path, int how);
int find(struct node *node, int dirfd, const char *path, int how); /* It must exist. */
int examine(struct node *node, int how);
ssize_t link_target(const struct node *node, path_t target);
bool upper_path(const struct node *node, path_t upper);
int path_of_descriptor(int fd, path_t path);
uint64_t hash_of(const char *text, size_t length);
bool leads_past_upper(const char *directory);

/* untouched.c */

bool is_untouched(int dirfd, const char *path, bool insists);
void note_touch(void);
void note_shared_copy(void);
bool allows_shortcuts(void);
void note_move(void);
int working_directory(path_t path);
bool is_on_nfs(void);
bool ask_server(int dirfd, const char *path);

/* upper.c */

struct entries {
    int fd;
    long at, size;
    _Alignas(8) char buffer[2048];
};

int descriptor_in(const struct dirent64 *entry); /* One of /proc/self/fd. */
void replace_descriptor(int fd, int fresh);
bool open_entries(struct entries *entries, const char *directory);
struct dirent64 *next_entry(struct entries *entries); /* Closes after the last. */
uint64_t random_number(void);
void make_folder(const char *folder);
int make_parents(const struct node *node, path_t upper);
int own_directory(const struct node *node, path_t upper);
int own_file(struct node *node, bool with_content);
void shared_copy_path(const struct node *node, path_t copy);
void new_draft(const struct node *node, path_t draft);
int install(const char *draft, const struct node *node);
int make_mark(const char *mark, const char *target, const char *at);
void hold(struct node *node);
int release(const struct node *node, int result);
int carry_lower(path_t upper, path_t lower);
int cover_lower(path_t upper, path_t lower);
int make_plain(path_t upper);

/* changes.c */

typedef int maker(const char *at, const void *argument);
int create(int dirfd, const char *path, maker *make, const void *argument);
int open_at(int dirfd, const char *path, int flags, mode_t mode);
int make_directory(int dirfd, const char *path, mode_t mode);
int make_link(const char *target, int dirfd, const char *path);
int make_hard_link(int from_fd, const char *from, int to_fd, const char *to, int flags);
int remove_at(int dirfd, const char *path, int flags);
int rename_at(int from_fd, const char *from, int to_fd, const char *to, unsigned flags);
int own_attributes(struct node *node, int dirfd, const char *path, int flags);

/* listings.c */

bool is_empty(const struct node *directory);

/* fence.c */

bool can_fence(void);
void fence(void);

static inline int fail(int error) {
    errno = error;
    return -1;
}

static inline bool exists(const struct node *node) { return node->state > GONE; }
static inline bool is_real(const struct node *node) { return !node->place->folder; }

static inline bool is_directory(const struct node *node) {
    return exists(node) && S_ISDIR(node->status.st_mode);
}

static inline bool starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

static inline bool is_within(const char *path, const char *root, size_t length) {
    return !strncmp(path, root, length) && (path[length] == '/' || !path[length]);
}

static inline bool is_dots(const char *name) { return !strcmp(name, ".") || !strcmp(name, ".."); }

/* False if the result is too long for a path. */
static inline bool join(path_t out, const char *first, const char *second, const char *third) {
    if (strlen(first) + strlen(second) + strlen(third) >= PATH_MAX) return !fail(ENAMETOOLONG);
    stpcpy(stpcpy(out == first ? out + strlen(out) : stpcpy(out, first), second), third);
    return true;
}

static inline int raw_lstat(const char *path, struct stat *status) {
    return syscall(SYS_newfstatat, AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}

static inline int raw_open(const char *path, int flags, mode_t mode) {
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

static inline void raw_close(int fd) {
    int error = errno;
    syscall(SYS_close, fd);
    errno = error;
}

static inline int raw_rename(const char *from, const char *to) {
    return syscall(SYS_renameat, AT_FDCWD, from, AT_FDCWD, to);
}

static inline int raw_unlink(const char *path, int flags) {
    return syscall(SYS_unlinkat, AT_FDCWD, path, flags);
}

static inline int raw_mkdir(const char *path, mode_t mode) {
    return syscall(SYS_mkdirat, AT_FDCWD, path, mode);
}

static inline int raw_chmod(const char *path, mode_t mode) {
    return syscall(SYS_fchmodat, AT_FDCWD, path, mode);
}

static inline int raw_access(const char *path, int mode) {
    return syscall(SYS_faccessat, AT_FDCWD, path, mode);
}

static inline ssize_t raw_readlink(const char *path, path_t target) {
    ssize_t length = syscall(SYS_readlinkat, AT_FDCWD, path, target, PATH_MAX - 1);
    if (length >= 0) target[length] = 0;
    return length;
}
