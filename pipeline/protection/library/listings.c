/* Lists a directory that is in both layers. The real names keep their order, and new ones follow.
 */
#include "overlay.h"
#include <glob.h>
#include <stddef.h>

#define MOST_DESCRIPTORS (1 << 20)

struct listing {
    struct dirent64 **entries;
    size_t count, at;
};

/* By descriptor: NULL before the first read, and `unchanged` where libc's own listing is right. */
static struct listing *listings[MOST_DESCRIPTORS], unchanged;

/* A walk through the run's own folder must not find the upper tree, and in it everything again. */
static bool is_hidden(const char *name) {
    return *name == '.' && !strcmp(name, setting("name", NULL));
}

/* The campaign's folder and its content are not listed. A script would copy them along with its
 * code, resume from another run's checkpoint, or delete them with its output folder. */
static bool is_campaign(const char *directory, const char *name) {
    const char *campaign = setting("campaign", NULL),
               *slash = campaign ? strrchr(campaign, '/') : NULL;
    if (!slash || (name && is_dots(name))) return false;
    size_t length = directory[1] ? strlen(directory) : 0;
    if (campaign + length != slash) return !strcmp(directory, campaign);
    return !strncmp(directory, campaign, length) && (!name || !strcmp(name, slash + 1));
}

static void discard(struct listing *listing) {
    while (listing->count) free(listing->entries[--listing->count]);
    free(listing->entries);
}

static struct dirent64 *copy_of(const struct dirent64 *entry) {
    size_t size = offsetof(struct dirent64, d_name) + strlen(entry->d_name) + 1;
    return memcpy(calloc(1, entry->d_reclen), entry, size);
}

static void append(struct listing *listing, const struct dirent64 *entry) {
    if (!(listing->count & (listing->count - 1))) /* It doubles at each power of two. */
        listing->entries = realloc(listing->entries, (2 * listing->count + 1) * sizeof entry);
    listing->entries[listing->count++] = copy_of(entry);
}

static int by_name(const void *first, const void *second) {
    return strcmp((*(struct dirent64 *const *)first)->d_name,
                  (*(struct dirent64 *const *)second)->d_name);
}

/* An entry with inode 0 is not to be shown. */
static void list_upper(const struct node *directory, struct listing *listing) {
    struct entries entries;
    struct node child = {.has_lower_parent = S_ISDIR(directory->below)};
    if (!upper_path(directory, child.path) || !open_entries(&entries, child.path)) return;
    for (struct dirent64 *entry; (entry = next_entry(&entries));) {
        if (entry->d_type != DT_REG && !is_dots(entry->d_name)) {
            bool is_there =
                join(child.path, directory->path[1] ? directory->path : "", "/", entry->d_name) &&
                !examine(&child, 0) && exists(&child);
            entry->d_ino = is_there ? child.status.st_ino : 0;
            entry->d_type = IFTODT(child.status.st_mode);
        }
        append(listing, entry);
    }
    if (listing->count) qsort(listing->entries, listing->count, sizeof *listing->entries, by_name);
}

static void list(const struct node *directory, struct listing *listing) {
    struct listing upper = {0};
    struct entries entries;
    if (!is_real(directory)) list_upper(directory, &upper);
    if (S_ISDIR(directory->below) && open_entries(&entries, directory->path))
        for (struct dirent64 *entry; (entry = next_entry(&entries));) {
            struct dirent64 **above =
                bsearch(&entry, upper.entries, upper.count, sizeof entry, by_name);
            if (above) entry = *above;
            bool is_shown = above || !is_campaign(directory->path, entry->d_name);
            if (entry->d_ino && is_shown && !is_hidden(entry->d_name)) append(listing, entry);
            entry->d_ino = 0;
        }
    for (size_t at = 0; at < upper.count; at++)
        if (upper.entries[at]->d_ino) append(listing, upper.entries[at]);
    discard(&upper);
}

bool is_empty(const struct node *directory) {
    struct listing listing = {0};
    list(directory, &listing);
    size_t names = 0;
    for (size_t at = 0; at < listing.count; at++) names += !is_dots(listing.entries[at]->d_name);
    discard(&listing);
    return !names;
}

static struct listing *listing_of(DIR *stream) {
    int fd = dirfd(stream), error = errno;
    if (fd >= MOST_DESCRIPTORS) return &unchanged;
    if (!listings[fd]) {
        struct node node;
        bool is_changed =
            !look_up(&node, fd, ".", 0) && (node.state == OWN || node.state == GONE ||
                                            (!is_real(&node) && is_campaign(node.path, NULL)));
        listings[fd] = is_changed ? calloc(1, sizeof unchanged) : &unchanged;
        if (is_changed && exists(&node)) list(&node, listings[fd]);
        errno = error;
    }
    return listings[fd];
}

static void forget(int fd) {
    if (fd < 0 || fd >= MOST_DESCRIPTORS) return;
    if (listings[fd] && listings[fd] != &unchanged) discard(listings[fd]), free(listings[fd]);
    listings[fd] = NULL;
}

HOOK(DIR *, fdopendir, int fd) {
    forget(fd);
    return NEXT(fdopendir)(fd);
}

HOOK(DIR *, opendir, const char *path) {
    int fd = open_at(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_NONBLOCK | O_CLOEXEC, 0);
    return fd < 0 ? NULL : hook_fdopendir(fd);
}

HOOK(struct dirent64 *, readdir, DIR *stream) {
    struct listing *listing = listing_of(stream);
    if (listing != &unchanged)
        return listing->at < listing->count ? listing->entries[listing->at++] : NULL;
    struct dirent64 *entry = NEXT(readdir)(stream);
    return entry && is_hidden(entry->d_name) ? NEXT(readdir)(stream) : entry;
}
ALIAS(readdir64, readdir);

HOOK(int, readdir_r, DIR *stream, struct dirent64 *copy, struct dirent64 **result) {
    struct dirent64 *entry = hook_readdir(stream);
    *result =
        entry ? memcpy(copy, entry, offsetof(struct dirent64, d_name) + strlen(entry->d_name) + 1)
              : NULL;
    return 0;
}
ALIAS(readdir64_r, readdir_r);

HOOK(long, telldir, DIR *stream) {
    struct listing *listing = listing_of(stream);
    return listing == &unchanged ? NEXT(telldir)(stream) : (long)listing->at;
}

HOOK(void, seekdir, DIR *stream, long position) {
    struct listing *listing = listing_of(stream);
    if (listing == &unchanged) NEXT(seekdir)(stream, position);
    else listing->at = position;
}

HOOK(void, rewinddir, DIR *stream) {
    forget(dirfd(stream));
    NEXT(rewinddir)(stream);
}

HOOK(int, closedir, DIR *stream) {
    if (stream) forget(dirfd(stream));
    return NEXT(closedir)(stream);
}

/* libc's scandir and glob read directories past the hooks. */

HOOK(int, scandir, const char *path, struct dirent64 ***names,
     int (*wants)(const struct dirent64 *), int (*compare)(const void *, const void *)) {
    struct listing found = {0};
    DIR *stream = hook_opendir(path);
    if (!stream) return -1;
    for (struct dirent64 *entry; (entry = hook_readdir(stream));)
        if (!wants || wants(entry)) append(&found, entry);
    hook_closedir(stream);
    if (compare && found.count) qsort(found.entries, found.count, sizeof *found.entries, compare);
    *names = found.entries;
    return found.count;
}
ALIAS(scandir64, scandir);

int hook_stat(const char *path, struct stat *status) __asm__("stat");
int hook_lstat(const char *path, struct stat *status) __asm__("lstat");

HOOK(int, glob, const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found) {
    if (!(flags & GLOB_ALTDIRFUNC)) {
        found->gl_opendir = (void *)hook_opendir;
        found->gl_readdir = (void *)hook_readdir;
        found->gl_closedir = (void *)hook_closedir;
        found->gl_stat = hook_stat;
        found->gl_lstat = hook_lstat;
    }
    return NEXT(glob)(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
}
ALIAS(glob64, glob);
