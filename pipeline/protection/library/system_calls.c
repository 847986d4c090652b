/* libc's `syscall`, through which Rust, Node and ctypes reach the calls that have no wrapper. */
#include "overlay.h"
#include <stdarg.h>

#undef syscall

/* None of our calls has a sixth argument. By this one, watcher.py lets them pass unasked. */
#define OWN_CALL 0x72616e6b

#define READ_ARGUMENTS                                         \
    long a[6];                                                 \
    va_list rest;                                              \
    va_start(rest, number);                                    \
    for (int at = 0; at < 6; at++) a[at] = va_arg(rest, long); \
    va_end(rest)

/* Not through dlsym, which allocates: allocators call `syscall` as they start. */
static inline long enter_kernel(long number, const long a[6]) {
#if defined(__x86_64__)
    register long r10 __asm__("r10") = a[3], r8 __asm__("r8") = a[4], r9 __asm__("r9") = a[5];
    long result;
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "a"(number), "D"(a[0]), "S"(a[1]), "d"(a[2]), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a[0], x1 __asm__("x1") = a[1],
                     x2 __asm__("x2") = a[2], x3 __asm__("x3") = a[3], x4 __asm__("x4") = a[4],
                     x5 __asm__("x5") = a[5];
    __asm__ volatile("svc 0"
                     : "+r"(x0)
                     : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                     : "memory");
    long result = x0;
#else
#error "only x86-64 and AArch64 are supported"
#endif
    return result < 0 && result > -4096 ? fail(-result) : result;
}

long system_call(long number, ...) {
    READ_ARGUMENTS;
    a[5] = OWN_CALL;
    return enter_kernel(number, a);
}

int hook_statx(int, const char *, int, unsigned, void *) __asm__("statx");
int hook_fstatat(int, const char *, void *, int) __asm__("fstatat");
int hook_chdir(const char *) __asm__("chdir");
int hook_fchdir(int) __asm__("fchdir");
int hook_fchownat(int, const char *, uid_t, gid_t, int) __asm__("fchownat");
int hook_truncate(const char *, off_t) __asm__("truncate");
int hook_fchmodat(int, const char *, mode_t, int) __asm__("fchmodat");
int hook_utimensat(int, const char *, void *, int) __asm__("utimensat");

#define P(at) ((void *)a[at])

HOOK(long, syscall, long number, ...) {
    READ_ARGUMENTS;
    switch (number) {
    case SYS_openat: return open_at(a[0], P(1), a[2], a[3]);
    case SYS_statx: return hook_statx(a[0], P(1), a[2], a[3], P(4));
    case SYS_newfstatat: return hook_fstatat(a[0], P(1), P(2), a[3]);
    case SYS_mkdirat: return make_directory(a[0], P(1), a[2]);
    case SYS_unlinkat: return remove_at(a[0], P(1), a[2]);
    case SYS_symlinkat: return make_link(P(0), a[1], P(2));
    case SYS_linkat: return make_hard_link(a[0], P(1), a[2], P(3), a[4]);
    case SYS_renameat: return rename_at(a[0], P(1), a[2], P(3), 0);
    case SYS_renameat2: return rename_at(a[0], P(1), a[2], P(3), a[4]);
    case SYS_truncate: return hook_truncate(P(0), a[1]);
    case SYS_fchmodat: return hook_fchmodat(a[0], P(1), a[2], 0);
    case SYS_utimensat: return hook_utimensat(a[0], P(1), P(2), a[3]);
    case SYS_chdir: return hook_chdir(P(0));
    case SYS_fchdir: return hook_fchdir(a[0]);
    case SYS_fchownat: return hook_fchownat(a[0], P(1), a[2], a[3], a[4]);
    case 437: return fail(ENOSYS); /* openat2, whose callers all fall back on openat. */
#ifdef SYS_open
    case SYS_open: return open_at(AT_FDCWD, P(0), a[1], a[2]);
    case SYS_creat: return open_at(AT_FDCWD, P(0), O_WRONLY | O_CREAT | O_TRUNC, a[1]);
    case SYS_mkdir: return make_directory(AT_FDCWD, P(0), a[1]);
    case SYS_rmdir: return remove_at(AT_FDCWD, P(0), AT_REMOVEDIR);
    case SYS_unlink: return remove_at(AT_FDCWD, P(0), 0);
    case SYS_symlink: return make_link(P(0), AT_FDCWD, P(1));
    case SYS_link: return make_hard_link(AT_FDCWD, P(0), AT_FDCWD, P(1), 0);
    case SYS_rename: return rename_at(AT_FDCWD, P(0), AT_FDCWD, P(1), 0);
    case SYS_chmod: return hook_fchmodat(AT_FDCWD, P(0), a[1], 0);
#endif
    default: return enter_kernel(number, a);
    }
}
