/* Resolves a path as the kernel does, but through both layers.
 *
 * One rule keeps a read cheap: if the upper tree answers ENOENT for a path without links, the run
 * has changed nothing on the way to it. So a directory that replaces another holds a mark for each
 * real name in that one.
 */
#include "overlay.h"

#define MOST_LINKS 40

/* Hashes of real directories. The run cannot change those, so an entry never goes stale. */
static uint64_t lower_directories[1 << 16];

static uint64_t mixed(uint64_t value) {
    __uint128_t product = (__uint128_t)(value + 0xa0761d6478bd642f) * 0x9e3779b97f4a7c15;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

uint64_t hash_of(const char *text, size_t length) {
    uint64_t hash = mixed(length);
    for (size_t at = 0; at < length; at += 8) {
        uint64_t word = 0;
        if (length - at >= 8) memcpy(&word, text + at, 8);
        else
            for (size_t last = at; last < length; last++) word = word << 8 | (uint8_t)text[last];
        hash = mixed(mixed(hash ^ word));
    }
    return hash | 1ull << 63;
}

static bool is_known(const char *path, size_t length) {
    uint64_t hash = hash_of(path, length);
    return lower_directories[(uint16_t)hash] == hash;
}

static void remember(const char *path, size_t length) {
    uint64_t hash = hash_of(path, length);
    lower_directories[(uint16_t)hash] = hash;
}

bool upper_path(const struct node *node, path_t upper) {
    return join(upper, node->place->folder, "/files", node->path);
}

int path_of_descriptor(int fd, path_t path) {
    if (fd == AT_FDCWD) return working_directory(path);
    char link[40];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return raw_readlink(link, path) < 0 ? fail(EBADF) : 0;
}

static void prefer_shared_copy(struct node *node) {
    if (is_real(node) || !S_ISREG(node->status.st_mode) || node->status.st_nlink == 1) return;
    path_t copy;
    shared_copy_path(node, copy);
    if ((node->is_shared_copy = !raw_lstat(copy, &node->status))) strcpy(node->actual, copy);
}

static void read_mark(struct node *node) {
    path_t text;
    ssize_t length = raw_readlink(node->actual, text);
    if (length < 0) {
        examine(node, 0); /* Another process has just replaced it. */
    } else if (!strcmp(text, MARK_GONE)) {
        node->state = GONE;
    } else if (starts_with(text, MARK_MOVED)) {
        strcpy(node->actual, text + strlen(MARK_MOVED));
        node->state = raw_lstat(node->actual, &node->status) ? GONE : MOVED;
        prefer_shared_copy(node);
    } else {
        node->state = LINK;
        node->status.st_size = length - (starts_with(text, MARK_LINK) ? strlen(MARK_LINK) : 0);
    }
}

/* A directory in both layers keeps its real identity, which tools such as rm compare. */
static void merge_directories(struct node *node, struct stat lower) {
    if (lower.st_uid == node->status.st_uid)
        lower.st_mode = node->status.st_mode | (lower.st_mode & S_ISVTX);
    lower.st_atim = node->status.st_atim;
    lower.st_mtim = node->status.st_mtim;
    node->status = lower;
    strcpy(node->actual, node->path);
}

static bool is_there(char *upper, struct stat *status) {
    if (is_on_nfs()) {
        path_t parent;
        char *slash = strrchr(strcpy(parent, upper), '/');
        while (slash > parent && (*slash = 0, !ask_server(AT_FDCWD, parent)))
            slash = strrchr(parent, '/');
    }
    return !raw_lstat(upper, status);
}

/* Fills in the node for its `path`, whose last name is not followed. */
int examine(struct node *node, int how) {
    node->place = place_of(node->path);
    node->is_shared_copy = false;
    bool in_upper =
        !is_real(node) && upper_path(node, node->actual) && is_there(node->actual, &node->status);
    if (!in_upper && !is_real(node) && errno != ENOENT && errno != ENAMETOOLONG) return -1;
    if (!in_upper) strcpy(node->actual, node->path);
    if (!in_upper && node->has_lower_parent && how & UNEXAMINED) {
        node->state = LOWER;
        node->status.st_mode = node->below = S_IFREG;
        return 0;
    }
    struct stat lower;
    bool in_lower = node->has_lower_parent && !raw_lstat(node->path, &lower);
    node->below = in_lower ? lower.st_mode & S_IFMT : 0;
    if (!in_upper) {
        node->state = in_lower ? LOWER : ABSENT;
        if (in_lower) node->status = lower, prefer_shared_copy(node);
        return in_lower || !node->has_lower_parent || errno == ENOENT ? 0 : -1;
    }
    node->state = OWN;
    if (S_ISLNK(node->status.st_mode)) read_mark(node);
    else if (is_directory(node) && node->status.st_mode & DELETED_DIRECTORY) node->state = GONE;
    else if (is_directory(node) && S_ISDIR(node->below)) merge_directories(node, lower);
    return 0;
}

ssize_t link_target(const struct node *node, path_t target) {
    ssize_t length = raw_readlink(node->actual, target), skipped = strlen(MARK_LINK);
    if (length < 0 || node->state != LINK || !starts_with(target, MARK_LINK)) return length;
    memmove(target, target + skipped, length - skipped + 1);
    return length - skipped;
}

/* /proc has links to pipes and to deleted files, which only the kernel can follow. */
static bool names_no_file(const struct node *node, const char *target) {
    return starts_with(node->path, "/proc/") &&
           (*target == '/' ? strstr(target, " (deleted)") : strchr(target, ':'));
}

static bool starts_with_name(const char *rest) {
    rest += strspn(rest, "/");
    size_t length = strcspn(rest, "/");
    return length > 2 || length > strspn(rest, ".");
}

/* Takes at once as much of `rest` as is known to need no check. Returns its length. */
static size_t head_start(const char *rest, int how) {
    const struct place *place = place_of(rest);
    const char *last = strrchr(rest, '/');
    if (!(how & TO_CHANGE) && starts_with_name(last) && is_known(rest, last - rest))
        return last - rest;
    /* What is real stays in reach, whatever the run does to the directories above it. */
    if (place->folder || !starts_with_name(rest + place->length)) return 0;
    return (const char *)memrchr(place->root, '/', place->length) - place->root;
}

static int walk(struct node *node, path_t rest, int how) {
    int links = 0;
restart:;
    const char *at = without_upper(rest);
    size_t length = head_start(at, how);
    node->is_untouched &= at == rest;
    size_t lower_length = length; /* So much of the path is real directories. */
    memcpy(node->path, at, length);
    for (at += length;;) {
        at += strspn(at, "/");
        const char *name = at;
        size_t name_length = strcspn(name, "/");
        at += name_length;
        bool is_last = !at[strspn(at, "/")];
        node->ends_in_dot = name_length <= 2 && strspn(name, ".") == name_length;
        node->must_be_directory = is_last && *at;
        if (!node->ends_in_dot) {
            node->path[length] = '/';
            if (length + name_length + 2 > PATH_MAX) return fail(ENAMETOOLONG);
            memcpy(node->path + length + 1, name, name_length);
            length += 1 + name_length;
        } else if (name_length == 2 && length) {
            length = (char *)memrchr(node->path, '/', length) - node->path;
            if (lower_length > length) lower_length = length;
        }
        if (node->ends_in_dot && !is_last) continue;
        strcpy(node->path + length, length ? "" : "/");
        size_t parent_length = strrchr(node->path, '/') - node->path;
        node->has_lower_parent = lower_length >= parent_length;
        if (!(how & TO_CHANGE) && node->has_lower_parent && starts_with_name(at) &&
            is_known(node->path, length)) {
            lower_length = length;
            continue;
        }
        if (examine(node, is_last && !*at && !node->ends_in_dot ? how : 0)) return -1;
        /* In a real place a link may change unannounced. */
        node->is_untouched &= !is_real(node) && (node->state == LOWER ||
                                                 (is_directory(node) && S_ISDIR(node->below)));
        if (S_ISDIR(node->below)) {
            lower_length = length;
            if (!is_real(node)) remember(node->path, length);
        }
        /* A change acts on a link itself, even where its name ends in a slash. */
        bool follows = !is_last || how & FOLLOW || (*at && !(how & TO_CHANGE));
        if (follows && exists(node) && S_ISLNK(node->status.st_mode)) {
            path_t target;
            if (++links > MOST_LINKS) return fail(ELOOP);
            if (link_target(node, target) < 0) return -1;
            if (names_no_file(node, target)) return join(node->actual, node->path, at, "") - 1;
            if (!join(target, target, at, "")) return -1;
            node->path[parent_length + 1] = 0;
            if (!join(rest, *target == '/' ? "" : node->path, target, "")) return -1;
            goto restart;
        }
        if (is_last) return 0;
        if (!is_directory(node)) return fail(exists(node) ? ENOTDIR : ENOENT);
    }
}

static int absolute(path_t out, int dirfd, const char *path) {
    if (*path == '/') return join(out, path, "", "") - 1;
    if (path_of_descriptor(dirfd, out)) return -1;
    return *out == '/' ? join(out, out, "/", path) - 1 : fail(ENOTDIR);
}

/* Succeeds also if only the last name is missing. */
int look_up(struct node *node, int dirfd, const char *path, int how) {
    if (!path || !*path) return fail(path ? ENOENT : EFAULT);
    int before = errno;
    path_t rest;
    node->is_untouched = true;
    int result = absolute(rest, dirfd, path) ?: walk(node, rest, how);
    /* A directory that was passed without a check has been replaced. */
    if (result && errno == ENOTDIR && !(how & TO_CHANGE))
        result = absolute(rest, dirfd, path) ?: walk(node, rest, how | TO_CHANGE);
    if (!result) errno = before;
    struct stat start;
    bool is_missing = result || !exists(node);
    if (is_missing && *path != '/' && dirfd >= 0 && !syscall(SYS_fstat, dirfd, &start) &&
        !S_ISDIR(start.st_mode))
        return fail(ENOTDIR);
    return result;
}

/* Whether neither this directory nor a link on the way to it has an upper entry. */
bool leads_past_upper(const char *directory) {
    struct node node;
    return !look_up(&node, AT_FDCWD, directory, FOLLOW | TO_CHANGE) && node.is_untouched &&
           node.state == LOWER && is_directory(&node) && !is_parent_of_a_place(node.path);
}

int find(struct node *node, int dirfd, const char *path, int how) {
    if (look_up(node, dirfd, path, how)) return -1;
    if (!exists(node)) return fail(ENOENT);
    return node->must_be_directory && !is_directory(node) ? fail(ENOTDIR) : 0;
}
