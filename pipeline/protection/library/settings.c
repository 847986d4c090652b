/* The run's settings, which places.py writes: keys and values, each ended by a zero byte. */
#include "overlay.h"
#include <dlfcn.h>

#define MOST_PLACES 256

static char text[1 << 16];
static const char *end;
static path_t file;
static struct place places[MOST_PLACES], *last_place = places;

static void say(int fd, const char *words) { syscall(SYS_write, fd, words, strlen(words)); }

/* Another library's constructor may open a file before ours has run. No thread exists yet. */
__attribute__((constructor(101))) static void load(void) {
    if (end) return;
    const char *name = getenv(SETTINGS_VARIABLE) ?: "";
    int fd = raw_open(name, O_RDONLY | O_CLOEXEC, 0);
    long size = fd < 0 ? -1 : syscall(SYS_read, fd, text, sizeof text);
    if (size <= 0 || size == sizeof text) {
        say(2, "rankscope: the files cannot be protected here, since this is out of reach: ");
        say(2, name);
        say(2, "\n");
        _exit(1);
    }
    raw_close(fd);
    end = text + size;
    strcpy(file, name);
    for (const char *variable = NULL, *root; (variable = setting("real_variable", variable));)
        if ((root = getenv(variable)) && *root == '/' && root[1])
            *last_place++ = (struct place){root, strlen(root), NULL};
    /* The longest root comes first, and "" last. */
    const char *root = NULL, *folder = NULL;
    while (last_place < places + MOST_PLACES && (root = setting("root", root))) {
        folder = setting("folder", folder);
        *last_place++ = (struct place){root, strlen(root), *folder ? folder : NULL};
    }
}

static const char *following(const char *word) { return word + strlen(word) + 1; }

const char *setting(const char *key, const char *after) {
    load();
    for (const char *at = after ? following(after) : text; at < end; at = following(following(at)))
        if (!strcmp(at, key)) return following(at);
    return NULL;
}

bool is_listed(const char *key, const char *value) {
    for (const char *listed = NULL; (listed = setting(key, listed));)
        if (!strcmp(listed, value)) return true;
    return false;
}

const char *settings_file(void) {
    load();
    return file;
}

const struct place *place_of(const char *path) {
    load();
    const struct place *place = places;
    while (place->length &&
           (path[1] != place->root[1] || !is_within(path, place->root, place->length)))
        place++;
    return place;
}

bool holds_a_place(const char *path) {
    for (const struct place *place = places; place < last_place; place++)
        if (is_within(place->root, path, strlen(path))) return true;
    return false;
}

bool is_parent_of_a_place(const char *path) {
    size_t length = path[1] ? strlen(path) : 0;
    for (const struct place *place = places; place < last_place; place++)
        if (place->length > length && is_within(place->root, path, length) &&
            !strchr(place->root + length + 1, '/'))
            return true;
    return false;
}

const char *without_upper(const char *path) {
    if (!strstr(path, "/.rankscope-")) return path;
    load();
    for (const struct place *place = places; place < last_place; place++) {
        size_t length = place->folder ? strlen(place->folder) : 0;
        if (length && !strncmp(path, place->folder, length) &&
            is_within(path + length, "/files", 6))
            return path[length + 6] ? path + length + 6 : "/";
    }
    return path;
}

/* The supervisor finds the note and ends the run. An exit would let a wrapper go on. */
void refuse(const char *path, const char *why) {
    int note = raw_open(setting("refusal", NULL), O_WRONLY | O_CREAT | O_EXCL, 0600);
    char sentence[strlen(path) + strlen(why) + 2];
    sprintf(sentence, "%s %s", path, why);
    say(note, sentence);
    raw_close(note);
    for (unsigned left_s = 120; left_s;) left_s = sleep(left_s);
    _exit(1);
}

void *next_symbol(const char *name) { return dlsym(RTLD_NEXT, name); }
