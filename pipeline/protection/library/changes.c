/* The calls that change files, with the kernel's results and its order of errors. */
#include "overlay.h"

#define NO_REPLACE 1 /* RENAME_NOREPLACE */

/* Upper directories are always writable, so the real one must be asked. */
static int may_write_in(const char *directory, const struct place *place) {
    path_t upper;
    struct stat lower;
    if (!raw_access(directory, W_OK | X_OK) || (errno != EACCES && errno != EROFS)) return 0;
    int error = errno;
    bool is_ours = !raw_lstat(directory, &lower) && lower.st_uid == geteuid();
    bool may_have_changed_mode =
        join(upper, place->folder, "/files", directory) && !raw_access(upper, F_OK);
    return error == EACCES && is_ours && may_have_changed_mode ? 0 : fail(error);
}

static int may_change_name(struct node *node) {
    if (!node->has_lower_parent || is_real(node)) return 0;
    char *slash = strrchr(node->path, '/');
    *slash = 0;
    int result = may_write_in(*node->path ? node->path : "/", node->place);
    *slash = '/';
    return result;
}

/* Returns what `make` does. */
static int create_node(struct node *node, maker *make, const void *argument) {
    path_t at;
    if (exists(node)) return fail(EEXIST);
    if (is_real(node)) return make(node->path, argument);
    if (may_change_name(node)) return -1;
    if (node->state == ABSENT) return make_parents(node, at) ?: make(at, argument);
    hold(node);
    if (exists(node)) return release(node, fail(EEXIST));
    new_draft(node, at);
    int result = make(at, argument);
    return release(node, result < 0 ? -1 : install(at, node) ?: result);
}

static int look_up_new(struct node *node, int dirfd, const char *path) {
    if (look_up(node, dirfd, path, TO_CHANGE)) return -1;
    return !exists(node) && node->must_be_directory ? fail(ENOENT) : 0;
}

int create(int dirfd, const char *path, maker *make, const void *argument) {
    struct node node;
    return look_up_new(&node, dirfd, path) ?: create_node(&node, make, argument);
}

struct opening {
    int flags;
    mode_t mode;
};

static int new_file(const char *at, const void *argument) {
    const struct opening *opening = argument;
    return raw_open(at, opening->flags | O_EXCL, opening->mode);
}

/* The new name of the renamed file that was last opened, for which /proc gives the old one. */
static THREAD_LOCAL char last_moved[256];

static int open_to_read(struct node *node, int dirfd, const char *path, int flags) {
    if (!(flags & (O_PATH | O_DIRECTORY | O_NOFOLLOW))) {
        if (is_untouched(dirfd, path, false)) {
            int fd = raw_open(path, flags | O_NOFOLLOW, 0);
            if (fd >= 0) return fd;
            if (errno == ENOENT && is_untouched(dirfd, path, true)) return fail(ENOENT);
        }
        if (find(node, dirfd, path, FOLLOW | (allows_shortcuts() ? UNEXAMINED : 0))) return -1;
        if (node->state == MOVED) strncpy(last_moved, node->path, sizeof last_moved - 1);
        int fd = raw_open(node->actual, flags | O_NOFOLLOW, 0);
        if (fd >= 0 || errno != ELOOP) return fd;
    }
    if (find(node, dirfd, path, flags & O_NOFOLLOW ? 0 : FOLLOW)) return -1;
    return raw_open(node->actual, flags, 0);
}

static int open_to_write(struct node *node, int flags, mode_t mode) {
    if (flags & O_CREAT && node->must_be_directory) return fail(EISDIR);
    if (is_real(node) && !node->must_be_directory) return raw_open(node->actual, flags, mode);
    if (!exists(node))
        return flags & O_CREAT ? create_node(node, new_file, &(struct opening){flags, mode})
                               : fail(ENOENT);
    if (flags & O_CREAT && flags & O_EXCL) return fail(EEXIST);
    if (!is_directory(node) && (node->must_be_directory || flags & O_DIRECTORY))
        return fail(ENOTDIR);
    if ((flags & O_TMPFILE) == O_TMPFILE && !is_real(node))
        return may_write_in(node->path, node->place) ?: own_directory(node, node->actual)
                                                      ?: raw_open(node->actual, flags, mode);
    bool writes = (flags & O_ACCMODE) != O_RDONLY || flags & O_TRUNC;
    if (writes && S_ISREG(node->status.st_mode) && node->state != OWN)
        if (raw_access(node->actual, W_OK) || own_file(node, !(flags & O_TRUNC)))
            return exists(node) ? -1 : open_to_write(node, flags, mode);
    return raw_open(node->actual, flags, mode);
}

/* Whether a mark has taken the place of the file since it was looked up. */
static bool was_replaced(const struct node *node) {
    struct stat now;
    int error = errno;
    bool result = node->state == OWN && S_ISREG(node->status.st_mode) &&
                  !raw_lstat(node->actual, &now) && S_ISLNK(now.st_mode);
    errno = error;
    return result;
}

int open_at(int dirfd, const char *path, int flags, mode_t mode) {
    struct node node;
    if (flags & O_PATH || !(flags & (O_ACCMODE | O_CREAT | O_TRUNC)))
        return open_to_read(&node, dirfd, path, flags);
    bool is_exclusive = flags & O_CREAT && flags & O_EXCL;
    bool ends_in_slash = path && *path && path[strlen(path) - 1] == '/';
    bool follows = ends_in_slash ? !(flags & O_CREAT) : !is_exclusive && !(flags & O_NOFOLLOW);
    for (;;) {
        if (look_up(&node, dirfd, path, TO_CHANGE | (follows ? FOLLOW : 0))) return -1;
        int fd = open_to_write(&node, flags, mode);
        if (fd >= 0 || is_exclusive || (errno != EEXIST && !was_replaced(&node))) return fd;
        /* Another process has just created or deleted the file. */
    }
}

static int directory_in_place_of_gone(struct node *node, mode_t mode) {
    path_t draft, upper;
    struct stat made;
    new_draft(node, draft);
    if (raw_mkdir(draft, mode) || raw_lstat(draft, &made) || !upper_path(node, upper)) return -1;
    if (raw_access(upper, F_OK))
        return cover_lower(draft, node->has_lower_parent ? node->path : "") ?: install(draft, node);
    raw_unlink(draft, AT_REMOVEDIR);
    syscall(SYS_utimensat, AT_FDCWD, upper, NULL, 0);
    return raw_chmod(upper, made.st_mode & 07777);
}

static int new_directory(const char *at, const void *mode) {
    return raw_mkdir(at, *(const mode_t *)mode);
}

int make_directory(int dirfd, const char *path, mode_t mode) {
    struct node node;
    if (look_up(&node, dirfd, path, TO_CHANGE)) return -1;
    if (!is_real(&node)) mode &= ~DELETED_DIRECTORY;
    if (node.state != GONE) return create_node(&node, new_directory, &mode);
    hold(&node);
    return release(&node, exists(&node) ? fail(EEXIST) : directory_in_place_of_gone(&node, mode));
}

static int new_link(const char *at, const void *target) { return make_mark(MARK_LINK, target, at); }
static int new_real_link(const char *at, const void *target) { return make_mark("", target, at); }

int make_link(const char *target, int dirfd, const char *path) {
    struct node node;
    if (!*target) return fail(ENOENT);
    if (look_up_new(&node, dirfd, path)) return -1;
    /* The loader must be able to follow libfoo.so.1 to the library beside it. */
    bool is_to_library = strstr(target, ".so.") && !strchr(target, '/') && !node.below;
    return create_node(&node, is_real(&node) || is_to_library ? new_real_link : new_link, target);
}

static int new_hard_link(const char *at, const void *argument) {
    const struct node *source = argument;
    /* A file without a name is reached through its link in /proc. */
    int flags = starts_with(source->actual, "/proc/") ? AT_SYMLINK_FOLLOW : 0;
    return syscall(SYS_linkat, AT_FDCWD, source->actual, AT_FDCWD, at, flags);
}

/* The source is copied first, or a write through the new name would reach the real file. */
int make_hard_link(int from_fd, const char *from, int to_fd, const char *to, int flags) {
    struct node source, target;
    char by_descriptor[40];
    if (flags & AT_EMPTY_PATH && !*from) {
        snprintf(by_descriptor, sizeof by_descriptor, "/proc/self/fd/%d", from_fd);
        from = by_descriptor, flags = AT_SYMLINK_FOLLOW;
    }
    if (find(&source, from_fd, from, flags & AT_SYMLINK_FOLLOW ? FOLLOW : 0)) return -1;
    if (look_up_new(&target, to_fd, to)) return -1;
    if (exists(&target)) return fail(EEXIST);
    if (is_directory(&source)) return fail(EPERM);
    if (own_file(&source, true) || create_node(&target, new_hard_link, &source)) return -1;
    return is_real(&target) && source.state == LINK ? make_plain(target.path) : 0;
}

static int remove_file(struct node *node) {
    path_t at;
    if (!node->below) return upper_path(node, at) ? raw_unlink(at, 0) : -1;
    hold(node);
    new_draft(node, at);
    if (!exists(node)) return release(node, fail(ENOENT));
    return release(node, make_mark(MARK_GONE, "", at) ?: install(at, node));
}

static int remove_directory(struct node *node) {
    path_t upper;
    if (!node->below && !raw_unlink(node->actual, AT_REMOVEDIR)) return 0;
    if (!is_empty(node)) return fail(ENOTEMPTY);
    if (!strcmp(node->path, node->place->root)) return fail(EBUSY);
    if (own_directory(node, upper) || raw_chmod(upper, DELETED_DIRECTORY | 0700)) return -1;
    if (node->below) note_touch();
    return 0;
}

int remove_at(int dirfd, const char *path, int flags) {
    struct node node;
    bool wants_directory = flags & AT_REMOVEDIR;
    if (find(&node, dirfd, path, TO_CHANGE)) return -1;
    if (node.ends_in_dot && wants_directory)
        return fail(strstr(strrchr(path, '/') ?: path, "..") ? ENOTEMPTY : EINVAL);
    if (is_real(&node)) return raw_unlink(node.path, flags);
    if (may_change_name(&node)) return -1;
    if (is_directory(&node) != wants_directory) return fail(wants_directory ? ENOTDIR : EISDIR);
    return wants_directory ? remove_directory(&node) : remove_file(&node);
}

/* Returns 1 if there is nothing to do. */
static int check_rename(struct node *from, struct node *to, unsigned flags) {
    if (from->ends_in_dot || to->ends_in_dot) return fail(EBUSY);
    if (!exists(from)) return fail(ENOENT);
    if (flags & NO_REPLACE && exists(to)) return fail(EEXIST);
    bool differ = strcmp(from->path, to->path);
    if (differ && is_within(to->path, from->path, strlen(from->path))) return fail(EINVAL);
    if (differ && is_within(from->path, to->path, strlen(to->path))) return fail(ENOTEMPTY);
    if (!is_directory(from) && (from->must_be_directory || to->must_be_directory))
        return fail(ENOTDIR);
    if (exists(to) && from->status.st_ino == to->status.st_ino &&
        from->status.st_dev == to->status.st_dev)
        return 1;
    if (may_change_name(from) || may_change_name(to)) return -1;
    if (exists(to) && is_directory(from) != is_directory(to))
        return fail(is_directory(to) ? EISDIR : ENOTDIR);
    if (is_directory(to) && !is_empty(to)) return fail(ENOTEMPTY);
    /* As for a mount point. mv and shutil.move then copy. */
    return !is_real(from) && holds_a_place(from->path) ? fail(EXDEV) : 0;
}

/* Opens, under its new name, the real directory `fd` if a rename has taken it along. */
static int reopened(int fd, const struct node *from, const struct node *to) {
    path_t old, new;
    size_t length = strlen(from->path);
    if (path_of_descriptor(fd, old) || !is_within(old, from->path, length)) return -1;
    if (!join(new, to->path, old + length, "")) return -1;
    return open_at(AT_FDCWD, new, O_RDONLY | O_DIRECTORY | O_CLOEXEC, 0);
}

static void follow_directory(const struct node *from, const struct node *to) {
    struct entries entries;
    int fresh = reopened(AT_FDCWD, from, to);
    if (fresh >= 0) syscall(SYS_fchdir, fresh), note_move(), raw_close(fresh);
    if (!open_entries(&entries, "/proc/self/fd")) return;
    for (struct dirent64 *entry; (entry = next_entry(&entries));)
        if ((fresh = reopened(descriptor_in(entry), from, to)) >= 0)
            replace_descriptor(descriptor_in(entry), fresh);
}

/* A real file is not copied: its new name points to it. */
static int move_node(struct node *from, struct node *to) {
    path_t source;
    if (is_real(from)) strcpy(source, from->path);
    else if (make_parents(from, source) || (from->below && carry_lower(source, from->path)))
        return -1;
    if (is_real(to) && make_plain(source)) return -1;
    if (!is_real(to) && S_ISDIR(to->below) && cover_lower(source, to->path)) return -1;
    if (install(source, to)) return -1;
    if (!is_real(from) && from->below) make_mark(MARK_GONE, "", source);
    if (S_ISDIR(from->below) || S_ISLNK(from->below)) note_touch();
    if (!is_real(from) && S_ISDIR(from->below)) follow_directory(from, to);
    return 0;
}

int rename_at(int from_fd, const char *old, int to_fd, const char *new, unsigned flags) {
    struct node from, to;
    if (look_up(&from, from_fd, old, TO_CHANGE) || look_up(&to, to_fd, new, TO_CHANGE)) return -1;
    bool is_plain = is_real(&from) && is_real(&to);
    if (is_plain && flags)
        return syscall(SYS_renameat2, AT_FDCWD, from.path, AT_FDCWD, to.path, flags);
    if (flags & ~NO_REPLACE) return fail(EINVAL); /* As on Lustre and NFS. */
    /* Of two ranks that rename one real file, the second would move the mark that the first left.
     */
    int order = strcmp(from.path, to.path);
    bool locks = !is_real(&to) && (to.below || to.state != ABSENT || flags);
    bool locks_source = !is_real(&from) && from.below && order;
    if (locks_source && order < 0) hold(&from);
    if (locks) hold(&to);
    if (locks_source && order > 0) hold(&from);
    int result = check_rename(&from, &to, flags);
    result = result     ? -(result < 0)
             : is_plain ? raw_rename(from.path, to.path)
                        : move_node(&from, &to);
    if (locks_source) release(&from, 0);
    return locks ? release(&to, result) : result;
}

static bool is_at(struct node *node, const char *path, const struct stat *file) {
    return !find(node, AT_FDCWD, path, TO_CHANGE) && node->status.st_ino == file->st_ino;
}

/* Leaves in `actual` a path on which to change the mode, owner, times or extended attributes.
 * Without `path` the file is `dirfd` itself. Returns 1 if there is nothing to change. */
int own_attributes(struct node *node, int dirfd, const char *path, int flags) {
    path_t named;
    struct stat opened;
    if (!path || (!*path && flags & AT_EMPTY_PATH)) {
        if (path_of_descriptor(dirfd, named)) return -1;
        if (syscall(SYS_newfstatat, dirfd, "", &opened, AT_EMPTY_PATH)) return -1;
        if (*named != '/' || !opened.st_nlink || without_upper(named) != named ||
            !place_of(named)->folder)
            return snprintf(node->actual, PATH_MAX, dirfd < 0 ? "." : "/proc/self/fd/%d", dirfd), 0;
        if (!is_at(node, named, &opened) && !is_at(node, last_moved, &opened)) return 1;
    } else if (find(node, dirfd, path, TO_CHANGE | (flags & AT_SYMLINK_NOFOLLOW ? 0 : FOLLOW))) {
        return -1;
    }
    if (is_real(node)) return 0;
    return is_directory(node) ? own_directory(node, node->actual) : own_file(node, true);
}
