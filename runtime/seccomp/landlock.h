/* Landlock. Where the kernel lacks it, or a part of it, the seccomp filter stands alone. */
#pragma once

#include <stdbool.h>

#include "runtime/base/err.h"

struct landlock_folder {
    const char *path; /* one that is missing is skipped */
    bool is_writable; /* plain files may be made, written and removed */
    bool may_branch;  /* and folders too */
};

struct landlock_rules {
    const struct landlock_folder *folders; /* all else is out of reach */
    size_t folder_count;
    bool may_resolve; /* so it may also read what getaddrinfo() does */
    bool may_use_tcp; /* to bind and to connect */
};

/* Sets no_new_privs too. Only while the process has one thread. */
int landlock_confine(const struct landlock_rules *rules, struct err *err);
