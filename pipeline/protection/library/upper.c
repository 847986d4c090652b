/* Builds the upper tree: its directories, copies and marks.
 *
 * An entry that hides a real file is made as a draft and renamed into place, so that no other
 * process sees the real file in between.
 */
#include "overlay.h"
#include <sys/ioctl.h>
#include <time.h>

#define CLONE_FILE _IOW(0x94, 9, int) /* FICLONE */
#define LARGEST_COPY (4l << 30)
#define CHUNK (16 << 20)
#define STALE_LOCK_S 30
/* The mode of an upper directory until note_touch is called. Whoever finds it so finishes it. */
#define UNANNOUNCED 0100

bool open_entries(struct entries *entries, const char *directory) {
    entries->at = entries->size = 0;
    entries->fd = raw_open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC, 0);
    return entries->fd >= 0;
}

struct dirent64 *next_entry(struct entries *entries) {
    if (entries->at == entries->size) {
        entries->at = 0;
        entries->size =
            syscall(SYS_getdents64, entries->fd, entries->buffer, sizeof entries->buffer);
        if (entries->size <= 0) return raw_close(entries->fd), NULL;
    }
    struct dirent64 *entry = (void *)(entries->buffer + entries->at);
    entries->at += entry->d_reclen;
    return entry;
}

uint64_t random_number(void) {
    uint64_t number = 0;
    syscall(SYS_getrandom, &number, sizeof number, 0);
    return number;
}

void make_folder(const char *folder) {
    path_t part;
    raw_mkdir(folder, 0700);
    if (join(part, folder, "/work", "")) raw_mkdir(part, 0700);
    if (join(part, folder, "/files", "")) raw_mkdir(part, 0700);
}

static void work_path(const struct node *node, const char *kind, uint64_t number, path_t path) {
    const char *folder = node->place->folder ?: place_of("/")->folder;
    snprintf(path, PATH_MAX, "%s/work/%s.%lx", folder, kind, number);
}

void new_draft(const struct node *node, path_t draft) {
    work_path(node, "draft", random_number(), draft);
}

/* Not by its device, whose number differs from node to node. */
void shared_copy_path(const struct node *node, path_t copy) {
    long identity[] = {node->status.st_ino, node->status.st_ctim.tv_sec,
                       node->status.st_ctim.tv_nsec};
    work_path(node, "copy", hash_of((char *)identity, sizeof identity), copy);
}

static void lock_path(const struct node *node, path_t lock) {
    work_path(node, "lock", hash_of(node->path, strlen(node->path)), lock);
}

static int set_times(const char *path, const struct stat *like) {
    struct timespec times[] = {like->st_atim, like->st_mtim};
    return syscall(SYS_utimensat, AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW);
}

/* Waits for the path's lock, and examines it again. Not flock, which some file systems lack. */
void hold(struct node *node) {
    path_t lock;
    lock_path(node, lock);
    struct stat seen = {0}, now;
    int idle_ms = 0;
    if (raw_access(node->place->folder, F_OK)) make_folder(node->place->folder);
    while (make_mark(MARK_GONE, "", lock) && errno == EEXIST) {
        if (!raw_lstat(lock, &now) && memcmp(&now.st_mtim, &seen.st_mtim, sizeof now.st_mtim))
            seen = now, idle_ms = 0;
        if (++idle_ms > STALE_LOCK_S * 1000) raw_unlink(lock, 0); /* Its holder was killed. */
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    examine(node, 0);
}

int release(const struct node *node, int result) {
    int error = errno;
    path_t lock;
    lock_path(node, lock);
    raw_unlink(lock, 0);
    errno = error;
    return result;
}

/* Makes an upper directory and its parents, each with the mode and the date of the real one. */
static int mirror(const char *folder, char *upper) {
    struct stat lower, parent, made;
    if (!raw_lstat(upper, &parent) && (parent.st_mode & 0777) != UNANNOUNCED) return 0;
    const char *path = upper + strlen(folder) + strlen("/files");
    if (!*path) return make_folder(folder), raw_lstat(upper, &parent);
    char *slash = strrchr(upper, '/');
    *slash = 0;
    int result = mirror(folder, upper) ?: raw_lstat(upper, &parent);
    *slash = '/';
    if (result || raw_lstat(path, &lower)) return -1;
    if (raw_mkdir(upper, UNANNOUNCED) && errno != EEXIST) return -1;
    note_touch();
    if (raw_lstat(upper, &made) || (made.st_mode & 0777) != UNANNOUNCED) return 0;
    /* A project's quota may take only files of its group, which they get through S_ISGID. */
    raw_chmod(upper,
              (lower.st_mode & 07777 & ~DELETED_DIRECTORY) | 0700 | (made.st_mode & S_ISGID));
    set_times(upper, &lower);
    *slash = 0;
    set_times(upper, &parent);
    *slash = '/';
    return 0;
}

static void upper_path_or_refuse(const struct node *node, path_t upper) {
    if (!upper_path(node, upper))
        refuse(node->path, "is too long a path to divert. Choose a shorter --out.");
}

int own_directory(const struct node *node, path_t upper) {
    upper_path_or_refuse(node, upper);
    return mirror(node->place->folder, upper);
}

int make_parents(const struct node *node, path_t upper) {
    upper_path_or_refuse(node, upper);
    char *slash = strrchr(upper, '/');
    *slash = 0;
    int result = mirror(node->place->folder, upper);
    *slash = '/';
    return result;
}

int make_mark(const char *mark, const char *target, const char *at) {
    path_t text;
    return join(text, mark, target, "") ? syscall(SYS_symlinkat, text, AT_FDCWD, at) : -1;
}

/* Holes stay holes: an LMDB file may be a terabyte of them. `lock` is kept fresh meanwhile. */
static int copy_content(int from, int to, off_t size, const char *lock) {
    if (!ioctl(to, CLONE_FILE, from)) return 0;
    for (off_t at = 0, hole; at < size;) {
        if ((at = lseek(from, at, SEEK_DATA)) < 0) {
            if (errno != ENXIO) return -1;
            break;
        }
        if ((hole = lseek(from, at, SEEK_HOLE)) < 0 || lseek(to, at, SEEK_SET) < 0) return -1;
        long sent = syscall(SYS_sendfile, to, from, &at, hole - at < CHUNK ? hole - at : CHUNK);
        if (!sent) break;
        if (sent < 0 && errno != EINTR) return -1;
        if (lock) syscall(SYS_utimensat, AT_FDCWD, lock, NULL, AT_SYMLINK_NOFOLLOW);
    }
    return ftruncate(to, size);
}

static int copy_file(const char *source, const char *copy, bool with_content, const char *lock) {
    struct stat status;
    if (raw_lstat(source, &status)) return -1;
    int to = raw_open(copy, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
        result = to < 0 ? -1 : 0;
    if (!result && with_content) {
        int from = raw_open(source, O_RDONLY | O_CLOEXEC, 0);
        result = from < 0 ? -1 : copy_content(from, to, status.st_size, lock);
        raw_close(from);
    }
    raw_close(to);
    if (!result) return raw_chmod(copy, status.st_mode & 0777) ?: set_times(copy, &status);
    int error = errno;
    raw_unlink(copy, 0);
    return fail(error);
}

/* Renames, also between the file systems of two layers. */
static int move(const char *from, const char *to) {
    struct stat status;
    path_t beside, text;
    if (!raw_rename(from, to)) return 0;
    if (errno != EXDEV || raw_lstat(from, &status)) return -1;
    if (!S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode)) return fail(EXDEV);
    snprintf(beside, sizeof beside, "%s.%lx", to, random_number());
    int result = raw_readlink(from, text) > 0 ? make_mark("", text, beside)
                                              : copy_file(from, beside, true, NULL);
    return result ?: raw_rename(beside, to) ?: raw_unlink(from, 0);
}

static int put(const char *draft, const struct node *node) {
    path_t upper, aside;
    if (is_real(node)) return move(draft, node->path);
    if (make_parents(node, upper)) return -1;
    if (!move(draft, upper)) return 0;
    if (errno != EISDIR && errno != ENOTDIR && errno != ENOTEMPTY && errno != EEXIST) return -1;
    new_draft(node, aside);
    return raw_rename(upper, aside) ?: move(draft, upper);
}

/* Puts `draft` at the node's path, in place of whatever is there. */
int install(const char *draft, const struct node *node) {
    int result = put(draft, node);
    if (S_ISDIR(node->below) || S_ISLNK(node->below)) note_touch();
    return result;
}

int descriptor_in(const struct dirent64 *entry) {
    int fd = 0;
    for (const char *digit = entry->d_name; *digit >= '0'; digit++) fd = fd * 10 + *digit - '0';
    return fd;
}

void replace_descriptor(int fd, int fresh) {
    dup3(fresh, fd, fcntl(fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0);
    raw_close(fresh);
}

/* What this process has open for reading must show its later writes. */
static void reopen_descriptors(const struct stat *original, const char *copy) {
    struct entries entries;
    struct stat status;
    if (!open_entries(&entries, "/proc/self/fd")) return;
    for (struct dirent64 *entry; (entry = next_entry(&entries));) {
        int fd = descriptor_in(entry);
        if (syscall(SYS_fstat, fd, &status) || status.st_ino != original->st_ino ||
            status.st_dev != original->st_dev)
            continue;
        int fresh = raw_open(copy, (fcntl(fd, F_GETFL) & ~O_ACCMODE) | O_CLOEXEC, 0);
        lseek(fresh, lseek(fd, 0, SEEK_CUR), SEEK_SET);
        replace_descriptor(fd, fresh);
    }
}

static bool is_users_file(const struct node *node) {
    return (node->state == LOWER || node->state == MOVED) && !is_real(node);
}

/* Gives the run a copy of a real file, unless it has one. */
int own_file(struct node *node, bool with_content) {
    if (!is_users_file(node)) return 0;
    hold(node);
    if (!is_users_file(node)) return release(node, exists(node) ? 0 : fail(ENOENT));
    path_t draft, text;
    struct stat original = node->status;
    new_draft(node, draft);
    int result = -1;
    if (S_ISLNK(original.st_mode)) {
        if (link_target(node, text) > 0) result = make_mark(MARK_LINK, text, draft);
    } else if (node->is_shared_copy) {
        result = syscall(SYS_linkat, AT_FDCWD, node->actual, AT_FDCWD, draft, 0);
    } else if (S_ISREG(original.st_mode)) {
        if (with_content && original.st_blocks * 512 > LARGEST_COPY) {
            release(node, 0);
            refuse(node->path,
                   "was opened to be changed in place, and is too large to copy. Open it "
                   "read-only, or let the runs change it with --writable.");
        }
        lock_path(node, text);
        result = copy_file(node->actual, draft, with_content, text);
        if (!result && original.st_nlink > 1) {
            shared_copy_path(node, text);
            syscall(SYS_linkat, AT_FDCWD, draft, AT_FDCWD, text, 0);
            note_shared_copy();
        }
    } else {
        errno = EPERM;
    }
    result = result ?: install(draft, node) ?: examine(node, 0);
    if (!result && S_ISREG(original.st_mode) && original.st_ino != node->status.st_ino)
        reopen_descriptors(&original, node->actual);
    return release(node, result);
}

/* Calls `visit` with both paths extended by each name in the directory `listed`. */
static int for_each_name(const char *listed, path_t upper, path_t lower,
                         int visit(path_t, path_t)) {
    struct entries entries;
    if (!open_entries(&entries, listed)) return -1;
    size_t upper_length = strlen(upper), lower_length = strlen(lower);
    int result = 0;
    for (struct dirent64 *entry; (entry = next_entry(&entries));) {
        if (result || is_dots(entry->d_name)) continue;
        bool fits =
            join(upper, upper, "/", entry->d_name) && join(lower, lower, "/", entry->d_name);
        result = fits ? visit(upper, lower) : -1;
        upper[upper_length] = lower[lower_length] = 0;
    }
    return result;
}

static bool is_raw_directory(const char *path) {
    struct stat status;
    return !raw_lstat(path, &status) && S_ISDIR(status.st_mode);
}

__attribute__((noinline)) static int point_to(const char *lower, const char *upper) {
    path_t text;
    if (raw_readlink(lower, text) > 0) return make_mark(MARK_LINK, text, upper);
    return make_mark(MARK_MOVED, lower, upper);
}

/* Gives every real name at and below `lower` an upper entry, so that a rename takes it along. */
int carry_lower(path_t upper, path_t lower) {
    struct stat status;
    if (raw_lstat(lower, &status)) return -1;
    if (!S_ISDIR(status.st_mode)) return point_to(lower, upper) && errno != EEXIST ? -1 : 0;
    bool is_new = !raw_mkdir(upper, 0700);
    if (is_raw_directory(upper) && for_each_name(lower, upper, lower, carry_lower)) return -1;
    if (!is_new) return errno = 0, raw_lstat(upper, &status);
    return raw_chmod(upper, (status.st_mode & (S_ISGID | 0777)) | 0700)
               ?: set_times(upper, &status);
}

/* Marks as gone every real name below `lower` that the directory `upper` lacks. */
int cover_lower(path_t upper, path_t lower) {
    if (!make_mark(MARK_GONE, "", upper)) return 0;
    if (errno != EEXIST) return -1;
    if (!is_raw_directory(upper) || !is_raw_directory(lower)) return 0;
    return for_each_name(lower, upper, lower, cover_lower);
}

__attribute__((noinline)) static int make_mark_plain(const char *upper) {
    path_t text;
    if (raw_readlink(upper, text) < 0 || !starts_with(text, MARK)) return 0;
    if (raw_unlink(upper, 0)) return -1;
    if (starts_with(text, MARK_LINK)) return make_mark("", text + strlen(MARK_LINK), upper);
    return starts_with(text, MARK_MOVED) ? copy_file(text + strlen(MARK_MOVED), upper, true, NULL)
                                         : 0;
}

static int make_entry_plain(path_t upper, path_t unused) {
    struct stat status;
    if (raw_lstat(upper, &status)) return 0;
    if (!S_ISDIR(status.st_mode)) return make_mark_plain(upper);
    if (for_each_name(upper, upper, unused, make_entry_plain)) return -1;
    return status.st_mode & DELETED_DIRECTORY ? raw_unlink(upper, AT_REMOVEDIR) : 0;
}

/* Turns marks into what they stand for, before they leave the upper tree for a real place. */
int make_plain(path_t upper) { return make_entry_plain(upper, (path_t){0}); }
