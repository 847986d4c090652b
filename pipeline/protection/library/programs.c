/* Starts programs and loads libraries: those that the run has written too, and none unprotected. */
#include "overlay.h"
#include <elf.h>
#include <spawn.h>
#include <stdarg.h>
#include <sys/prctl.h>

#define FENCED_VARIABLE "RANKSCOPE_FENCED"

extern char **environ;
extern char *program_invocation_short_name;
static bool is_fenced;

/* The fence is inherited, and keeps a container from being set up. So a program that only starts
 * others stays outside. A second fence would keep parent and child from sharing memory. */
__attribute__((constructor)) static void start(void) {
    int error = errno;
    /* srun passes on variables, but not the fence. */
    is_fenced = getenv(FENCED_VARIABLE) && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1;
    if (!is_fenced && setting("fence", NULL) &&
        !is_listed("relay", program_invocation_short_name) && can_fence()) {
        fence();
        is_fenced = !setenv(FENCED_VARIABLE, "1", 1);
    }
    errno = error;
}

/* The path as given where the kernel finds the same file by it, since a script sees it as $0. */
static const char *for_kernel(const struct node *node, const char *path) {
    struct stat status;
    bool is_same = !syscall(SYS_newfstatat, AT_FDCWD, path, &status, 0) &&
                   status.st_ino == node->status.st_ino && status.st_dev == node->status.st_dev;
    return is_same ? path : node->actual;
}

static bool has_note_of_go(int fd, const Elf64_Phdr *part) {
    char notes[256] = "", build_id[] = "\4\0\0\0Go\0"; /* The note's type and owner. */
    return part->p_type == PT_NOTE && pread(fd, notes, sizeof notes, part->p_offset) > 0 &&
           memmem(notes, sizeof notes, build_id, sizeof build_id);
}

/* Whether nothing can be preloaded into the program, or it is in Go and so passes libc by. */
static bool is_static(const char *path) {
    Elf64_Ehdr header;
    Elf64_Phdr part;
    int fd = raw_open(path, O_RDONLY | O_CLOEXEC, 0);
    bool result = pread(fd, &header, sizeof header, 0) == sizeof header &&
                  !memcmp(header.e_ident, ELFMAG, SELFMAG);
    bool is_dynamic = false, is_go = false;
    for (int at = 0; result && header.e_ident[EI_CLASS] == ELFCLASS64 && at < header.e_phnum; at++)
        if (pread(fd, &part, sizeof part, header.e_phoff + at * sizeof part) > 0)
            is_dynamic |= part.p_type == PT_INTERP, is_go |= has_note_of_go(fd, &part);
    raw_close(fd);
    return result && (!is_dynamic || is_go);
}

static bool is_harmless(const char *path, char *const words[]) {
    /* Capture takes stacks with this. Unlike py-spy's other commands, it writes no file. */
    const char *name = strrchr(path, '/');
    if (name && !strcmp(name, "/py-spy") && words && words[0] && words[1] &&
        !strcmp(words[1], "dump"))
        return true;
    for (const char *part = NULL; (part = setting("harmless", part));)
        if (strstr(path, part)) return true;
    return false;
}

static size_t count(char *const words[]) {
    size_t number = 0;
    while (words && words[number]) number++;
    return number;
}

static const char *value_in(char *const variables[], const char *assignment) {
    for (size_t at = count(variables); at--;)
        if (starts_with(variables[at], assignment)) return variables[at] + strlen(assignment);
    return "";
}

struct spawn {
    pid_t *pid;
    const void *actions, *attributes;
};

int hook_posix_spawn(pid_t *, const char *, const void *, const void *, char *const[],
                     char *const[]) __asm__("posix_spawn");

/* With `preloads`, a program is protected and captured although its variables were replaced. */
static int launch(const char *path, char *const words[], char *const given[], bool preloads,
                  const struct spawn *spawn) {
    const char *library = setting("library", NULL), *others = value_in(given, "LD_PRELOAD=");
    const char *capture = setting("capture", NULL), *modules = value_in(given, "PYTHONPATH=");
    const char *ours = strstr(others, library), *after = ours ? ours + strlen(library) : "";
    int before = ours ? ours - others : (long)strlen(others);
    char preload[strlen(others) + strlen(library) + 16],
        search[strlen(modules) + strlen(capture) + 16];
    char settings[strlen(settings_file()) + 32], *added[] = {preload, settings, search, NULL};
    sprintf(preload, "LD_PRELOAD=%.*s%s%s%s", before, others,
            preloads && !ours && before ? ":" : "", preloads ? library : "", after);
    sprintf(settings, SETTINGS_VARIABLE "=%s", settings_file());
    sprintf(search, "PYTHONPATH=%s%s%s", capture, *modules ? ":" : "", modules);
    if (strstr(modules, capture) || !*value_in(given, "RANKSCOPE_CAPTURE=")) added[2] = NULL;
    char *variables[count(given) + 4], **next = variables;
    for (size_t at = 0; given && given[at]; at++) {
        bool is_replaced = false;
        for (char **new = added; *new; new++)
            is_replaced |= !strncmp(given[at], *new, strcspn(*new, "=") + 1);
        if (!is_replaced) *next++ = given[at];
    }
    memcpy(next, added, sizeof added);
    if (!spawn) return syscall(SYS_execve, path, words, variables);
    int error =
        NEXT(posix_spawn)(spawn->pid, path, spawn->actions, spawn->attributes, words, variables);
    return error ? fail(error) : 0;
}

/* Hands the program to gate.py, which says what each kind needs. */
static int through_gate(const char *kind, const char *path, char *const words[],
                        char *const given[], const struct spawn *spawn) {
    const char *command[count(words) + 16];
    size_t length = 0;
    for (const char *word = NULL; (word = setting("gate", word));) command[length++] = word;
    command[length++] = kind;
    command[length++] = path;
    for (size_t at = 0; words && words[at]; at++) command[length++] = words[at];
    command[length] = NULL;
    return launch(command[0], (char *const *)command, given, false, spawn);
}

#define LINE_BYTES 256 /* As much of a script as the kernel reads. */

/* The interpreter of a script, unless the kernel finds the same one. An environment that the run
 * made has such scripts. */
__attribute__((noinline)) static char *own_interpreter(const char *script, char line[LINE_BYTES],
                                                       char **option) {
    struct node node;
    int fd = raw_open(script, O_RDONLY | O_CLOEXEC, 0);
    ssize_t size = pread(fd, line, LINE_BYTES - 1, 0);
    raw_close(fd);
    if (size < 2 || memcmp(line, "#!", 2)) return NULL;
    line[size] = 0;
    for (size = strcspn(line, "\n"); strchr(" \t", line[size - 1]);) size--;
    line[size] = 0;
    char *name = line + 2 + strspn(line + 2, " \t"), *end = name + strcspn(name, " \t");
    *option = end + strspn(end, " \t");
    *end = 0;
    if (find(&node, AT_FDCWD, name, FOLLOW) || !strcmp(node.actual, script)) return NULL;
    return for_kernel(&node, name) == name ? NULL : name;
}

static int run(const char *path, char *const words[], char *const given[],
               const struct spawn *spawn) {
    struct node node;
    if (find(&node, AT_FDCWD, path, FOLLOW)) /* The child may change its directory first. */
        return spawn && *path != '/' && raw_access(path, F_OK)
                   ? launch(path, words, given, true, spawn)
                   : -1;
    if (!S_ISREG(node.status.st_mode) && !is_real(&node)) return fail(EACCES);
    if (raw_access(node.actual, X_OK)) return -1;
    char line[LINE_BYTES], *option, *interpreter = own_interpreter(node.actual, line, &option);
    if (interpreter && count(words)) {
        char *command[count(words) + 3], **next = command;
        *next++ = interpreter;
        if (*option) *next++ = option;
        *next++ = (char *)path;
        memcpy(next, words + 1, count(words) * sizeof *words);
        return run(interpreter, command, given, spawn);
    }
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    path = for_kernel(&node, path);
    if (is_listed("gated", name)) return through_gate(name, path, words, given, spawn);
    if (!is_harmless(node.path, words) && is_static(node.actual)) {
        /* A container may not see the gate's Python. */
        if (!raw_access(setting("gate", NULL), X_OK))
            return through_gate("static", path, words, given, spawn);
        if (!is_fenced) refuse(node.path, setting("static", NULL));
    }
    if (is_listed("raw", name)) return through_gate("raw", path, words, given, spawn);
    /* Slurm would write the files of --output itself, so no srun may pass by the run's stand-in. */
    const char *stand_in = setting("srun", NULL);
    if (!strcmp(name, "srun") && !*value_in(given, "RANKSCOPE_PAST_STAND_IN=") &&
        !raw_access(stand_in, X_OK))
        path = stand_in;
    return launch(path, words, given, true, spawn);
}

static int run_or_interpret(const char *path, char *const words[], char *const given[],
                            const struct spawn *spawn) {
    if (!run(path, words, given, spawn)) return 0;
    if (errno != ENOEXEC || spawn || !count(words)) return -1;
    char *command[count(words) + 2];
    command[0] = "/bin/sh", command[1] = (char *)path;
    memcpy(command + 2, words + 1, count(words) * sizeof *words);
    return run(command[0], command, given, NULL);
}

static int search_and_run(const char *name, char *const words[], char *const given[],
                          const struct spawn *spawn) {
    if (!*name || strchr(name, '/')) return run_or_interpret(name, words, given, spawn);
    int error = ENOENT;
    for (const char *folder = getenv("PATH") ?: "/bin:/usr/bin";; folder++) {
        int length = strcspn(folder, ":");
        char path[length + strlen(name) + 2];
        sprintf(path, "%.*s%s%s", length, folder, length ? "/" : "", name);
        if (!run_or_interpret(path, words, given, spawn)) return 0;
        if (errno == EACCES) error = EACCES;
        else if (errno != ENOENT && errno != ENOTDIR && errno != ESTALE) return -1;
        if (!*(folder += length)) return fail(error);
    }
}

HOOK(int, execve, const char *path, char *const words[], char *const given[]) {
    return run(path, words, given, NULL);
}
HOOK(int, execv, const char *path, char *const words[]) { return run(path, words, environ, NULL); }
HOOK(int, execvp, const char *name, char *const words[]) {
    return search_and_run(name, words, environ, NULL);
}
HOOK(int, execvpe, const char *name, char *const words[], char *const given[]) {
    return search_and_run(name, words, given, NULL);
}

#define LISTED_WORDS(name, start, variables)                                      \
    HOOK(int, name, const char *path, char *first, ...) {                         \
        va_list rest;                                                             \
        size_t length = 1;                                                        \
        va_start(rest, first);                                                    \
        while (va_arg(rest, char *)) length++;                                    \
        va_end(rest);                                                             \
        char *words[length + 1];                                                  \
        words[0] = first;                                                         \
        va_start(rest, first);                                                    \
        for (size_t at = 1; at <= length; at++) words[at] = va_arg(rest, char *); \
        char **given = variables;                                                 \
        va_end(rest);                                                             \
        return start(path, words, given, NULL);                                   \
    }

LISTED_WORDS(execl, run, environ)
LISTED_WORDS(execlp, search_and_run, environ)
LISTED_WORDS(execle, run, va_arg(rest, char **))

HOOK(int, posix_spawn, pid_t *pid, const char *path, const void *actions, const void *attributes,
     char *const words[], char *const given[]) {
    return run(path, words, given, &(struct spawn){pid, actions, attributes}) ? errno : 0;
}

HOOK(int, posix_spawnp, pid_t *pid, const char *name, const void *actions, const void *attributes,
     char *const words[], char *const given[]) {
    return search_and_run(name, words, given, &(struct spawn){pid, actions, attributes}) ? errno
                                                                                         : 0;
}

/* The child opens the file past the hooks, so it is made the run's own beforehand. */
HOOK(int, posix_spawn_file_actions_addopen, void *actions, int fd, const char *path, int flags,
     mode_t mode) {
    struct node node;
    if (look_up(&node, AT_FDCWD, path, TO_CHANGE | FOLLOW)) return errno;
    if (!is_real(&node) && !(exists(&node) && S_ISFIFO(node.status.st_mode))) {
        int opened = open_at(AT_FDCWD, path, flags | O_CLOEXEC, mode);
        if (opened < 0 || (raw_close(opened), examine(&node, 0))) return errno;
        flags &= ~O_EXCL;
    }
    return NEXT(posix_spawn_file_actions_addopen)(actions, fd, node.actual, flags, mode);
}

HOOK(int, posix_spawn_file_actions_addchdir_np, void *actions, const char *path) {
    struct node node;
    if (!find(&node, AT_FDCWD, path, FOLLOW)) path = node.actual;
    return NEXT(posix_spawn_file_actions_addchdir_np)(actions, path);
}

__attribute__((noinline)) static const char *library_path(const char *path) {
    struct node node;
    /* ctypes would find libc's own functions by its handle. Ours leads to the hooks, then to libc.
     */
    if (path && !strcmp(path, "libc.so.6")) return setting("library", NULL);
    if (!path || !strchr(path, '/') || find(&node, AT_FDCWD, path, FOLLOW)) return path;
    return for_kernel(&node, path) == path ? path : strdup(node.actual);
}

/* This must compile to a jump, since dlopen searches the run path of whoever called it. */
HOOK(void *, dlopen, const char *path, int flags) {
    return NEXT(dlopen)(library_path(path), flags);
}

/* For capture: the path at which a library that goes past libc can make a file. */
__attribute__((visibility("default"))) int rankscope_path_to_write(const char *path,
                                                                   path_t actual) {
    struct node node;
    if (look_up(&node, AT_FDCWD, path, TO_CHANGE)) return -1;
    if (is_real(&node)) return strcpy(actual, node.path), 0;
    return make_parents(&node, actual);
}
