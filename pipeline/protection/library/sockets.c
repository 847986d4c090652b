/* Sockets with a name in the file system, through which a DataLoader's workers hand over batches.
 *
 * An upper path is longer than the 108 bytes of an address, so it is reached through /proc.
 */
#include "overlay.h"
#include <stddef.h>
#include <sys/socket.h>
#include <sys/un.h>

#define MOST_NAMES 256

/* The addresses that were asked for, since Python tells other processes what getsockname says. */
static struct binding {
    ino_t socket;
    struct sockaddr_un address;
} bindings[MOST_NAMES];
static unsigned bound;

static bool path_in(const struct sockaddr_un *address, socklen_t size, char *path) {
    long length = (long)size - offsetof(struct sockaddr_un, sun_path);
    if (!address || length <= 0 || size > sizeof *address) return false;
    if (address->sun_family != AF_UNIX || !*address->sun_path) return false;
    memcpy(path, address->sun_path, length);
    path[length] = 0;
    return true;
}

static ino_t identity(int socket) {
    struct stat status;
    return syscall(SYS_fstat, socket, &status) ? 0 : status.st_ino;
}

static int new_socket(const char *at, const void *socket) {
    path_t parent;
    struct sockaddr_un address = {AF_UNIX, ""};
    char *name = strrchr(strcpy(parent, at), '/');
    *name++ = 0;
    int fd = raw_open(*parent ? parent : "/", O_PATH | O_CLOEXEC, 0);
    if (fd < 0) return -1;
    size_t length =
        snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", fd, name);
    int result = length < sizeof address.sun_path
                     ? syscall(SYS_bind, *(const int *)socket, &address, sizeof address)
                     : fail(ENAMETOOLONG);
    raw_close(fd);
    return result;
}

HOOK(int, bind, int socket, const struct sockaddr_un *address, socklen_t size) {
    char path[sizeof *address];
    if (!path_in(address, size, path)) return NEXT(bind)(socket, address, size);
    if (create(AT_FDCWD, path, new_socket, &socket))
        return fail(errno == EEXIST ? EADDRINUSE : errno);
    struct binding *binding =
        &bindings[__atomic_fetch_add(&bound, 1, __ATOMIC_RELAXED) % MOST_NAMES];
    *binding = (struct binding){identity(socket), {0}};
    memcpy(&binding->address, address, size);
    return 0;
}

HOOK(int, getsockname, int socket, struct sockaddr_un *address, socklen_t *size) {
    ino_t wanted = bound && size ? identity(socket) : 0;
    for (struct binding *binding = bindings; wanted && binding < bindings + MOST_NAMES; binding++) {
        if (binding->socket != wanted) continue;
        const char *path = binding->address.sun_path;
        socklen_t length = offsetof(struct sockaddr_un, sun_path) +
                           strnlen(path, sizeof address->sun_path - 1) + 1;
        memcpy(address, &binding->address, length < *size ? length : *size);
        *size = length;
        return 0;
    }
    return NEXT(getsockname)(socket, address, size);
}

HOOK(int, connect, int socket, const struct sockaddr_un *address, socklen_t size) {
    char path[sizeof *address];
    if (!path_in(address, size, path)) return NEXT(connect)(socket, address, size);
    struct sockaddr_un by_link = {AF_UNIX, ""};
    int fd = open_at(AT_FDCWD, path, O_PATH | O_CLOEXEC, 0);
    if (fd < 0) return -1;
    snprintf(by_link.sun_path, sizeof by_link.sun_path, "/proc/self/fd/%d", fd);
    int result = NEXT(connect)(socket, &by_link, sizeof by_link);
    raw_close(fd);
    return result;
}
