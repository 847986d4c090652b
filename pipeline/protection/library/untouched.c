/* Remembers the directories in which the run has changed nothing, so that a loader's files are
 * opened without a lookup.
 *
 * Whoever touches a real directory or link for the first time, on any node, adds a byte to one
 * file. What is remembered holds for as long as that file stays as it is.
 */
#include "overlay.h"
#include <time.h>

#define FIRST_SPARE_DESCRIPTOR 617 /* Shell scripts like round numbers for their own. */
#define FRESH_NS 2000000
#define HAS_SHARED_COPIES S_IXUSR

static uint64_t untouched[1 << 16];
static int counter = -1;
static uint64_t counter_inode;

static unsigned moves = 1;
static THREAD_LOCAL struct {
    unsigned moves;
    char path[512];
} here;

/* A child of vfork shares this memory, but has a working directory of its own. */
static pid_t owner;
static void take_ownership(void) { owner = getpid(); }
__attribute__((weak)) int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *);

__attribute__((constructor)) static void follow_forks(void) {
    take_ownership();
    if (__register_atfork) __register_atfork(NULL, NULL, take_ownership, NULL);
}

void note_move(void) { __atomic_add_fetch(&moves, 1, __ATOMIC_SEQ_CST); }

/* getcwd takes as long as half an open. */
int working_directory(path_t path) {
    unsigned now = __atomic_load_n(&moves, __ATOMIC_SEQ_CST);
    if (here.moves == now) return strcpy(path, here.path), 0;
    long size = syscall(SYS_getcwd, path, PATH_MAX);
    if (size < 0) return -1;
    /* Only a directory of the lower layer cannot be renamed under us. */
    if (size <= (long)sizeof here.path && *path == '/' && place_of(path)->folder &&
        owner == getpid())
        strcpy(here.path, path), here.moves = now;
    return 0;
}

void note_touch(void) {
    int error = errno, fd = raw_open(setting("touches", NULL), O_WRONLY | O_APPEND | O_CLOEXEC, 0);
    syscall(SYS_write, fd, "+", 1);
    raw_close(fd);
    errno = error;
}

/* Any real file may then be another name of the copied one, so none is opened unexamined. */
void note_shared_copy(void) { raw_chmod(setting("touches", NULL), 0600 | HAS_SHARED_COPIES); }

bool is_on_nfs(void) {
    static int answer = -1;
    return answer < 0 ? (answer = setting("nfs", NULL) != NULL) : answer;
}

/* NFS answers from its cache for up to a minute. Fresh attributes of a directory also end its
 * memory of the names that were missing there: see "Directory entry caching" in nfs(5). */
bool ask_server(int dirfd, const char *path) {
    struct statx status;
    int flags = AT_STATX_FORCE_SYNC | AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH;
    return !syscall(SYS_statx, dirfd, path, flags, STATX_BASIC_STATS, &status);
}

static bool is_due(void) {
    static long asked_ns;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    long now_ns = now.tv_sec * 1000000000 + now.tv_nsec;
    return now_ns - asked_ns > FRESH_NS && (asked_ns = now_ns);
}

/* 0 if no shortcut may be taken. The program may have closed the descriptor, and used its number
 * again. */
static uint64_t generation(bool insists) {
    struct stat status;
    if (is_on_nfs() && (insists || is_due())) ask_server(counter, "");
    if (counter < 0 || syscall(SYS_fstat, counter, &status) || status.st_ino != counter_inode) {
        int fd = raw_open(setting("touches", NULL), O_RDONLY | O_CLOEXEC, 0);
        int spare = fcntl(fd, F_DUPFD_CLOEXEC, FIRST_SPARE_DESCRIPTOR);
        raw_close(fd);
        if (spare < 0 || syscall(SYS_fstat, spare, &status)) return 0;
        counter_inode = status.st_ino, counter = spare;
    }
    if (status.st_mode & HAS_SHARED_COPIES) return 0;
    /* On NFS two bytes may land on one place. */
    return hash_of((char *)(long[]){status.st_size, status.st_mtim.tv_nsec}, 2 * sizeof(long));
}

bool allows_shortcuts(void) { return generation(false); }

/* Whether the kernel, given this path, finds what the run would, unless the last name is a link.
 * With `insists` the answer does not rest on what NFS has cached. */
bool is_untouched(int dirfd, const char *path, bool insists) {
    path_t directory;
    if (!path || (*path != '/' && dirfd != AT_FDCWD)) return false;
    const char *name = strrchr(path, '/');
    name = name ? name + 1 : path;
    if (!*name || is_dots(name)) return false;
    int error = errno;
    *directory = 0;
    if (*path != '/' && working_directory(directory)) return false;
    size_t start = strlen(directory), length = start + 1 + (name - path);
    if (length >= PATH_MAX) return false;
    directory[start] = '/';
    memcpy(directory + start + 1, path, name - path);
    directory[length] = 0;
    uint64_t hash = hash_of(directory, length), now = generation(insists);
    uint64_t *known = &untouched[(uint16_t)hash], yes = hash ^ now, no = ~yes;
    if (now && *known != yes && *known != no)
        *known = leads_past_upper(start ? directory : directory + 1) ? yes : no;
    errno = error;
    return now && *known == yes;
}
