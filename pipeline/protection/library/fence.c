/* Has the kernel refuse, through Landlock, any write that gets past libc and so past the hooks. */
#include "overlay.h"
#include <sys/prctl.h>

/* From linux/landlock.h, which the headers of older systems lack. */
enum { CREATE_RULESET = 444, ADD_RULE, RESTRICT_SELF };
enum { ASK_VERSION = 1, PATH_BENEATH = 1 };
enum { WRITE_FILE = 1 << 1, REMOVE_AND_MAKE = 0x1ff0, REFER = 1 << 13 };
struct __attribute__((packed)) rule {
    uint64_t allowed;
    int32_t fd;
};

/* The first version forbids every rename from one directory to another. */
bool can_fence(void) { return syscall(CREATE_RULESET, NULL, 0, ASK_VERSION) >= 2; }

void fence(void) {
    /* Not the right to truncate by path, which the kernel would look up at every open, also to
     * read. */
    uint64_t rights = WRITE_FILE | REMOVE_AND_MAKE | REFER;
    int rules = syscall(CREATE_RULESET, &rights, sizeof rights, 0);
    for (const char *open = NULL; (open = setting("open", open));) {
        if (strstr(open, setting("name", NULL)) && raw_access(open, F_OK)) make_folder(open);
        struct rule rule = {rights, raw_open(open, O_PATH | O_DIRECTORY | O_CLOEXEC, 0)};
        syscall(ADD_RULE, rules, PATH_BENEATH, &rule, 0);
        raw_close(rule.fd);
    }
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    syscall(RESTRICT_SELF, rules, 0);
    raw_close(rules);
}
