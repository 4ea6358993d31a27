/* Who a job runs as, by the sandbox's own /etc/passwd and /etc/group. */
#pragma once

#include <sys/types.h>

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

#define USER_GROUPS_MAX 128

struct user {
    uid_t uid;
    gid_t gid;
    size_t group_count; /* supplementary ones */
    gid_t groups[USER_GROUPS_MAX];
    char name[128];
    char home[512];
};

/*
 * `wanted` is NAME or UID, with or without :GROUP or :GID. As in Docker, a number needs no entry,
 * and naming a group leaves out the supplementary ones.
 */
int user_resolve(const char *wanted, struct span passwd, struct span group, struct user *out_user,
                 struct err *err);

/* The same, from the files. "" is root, and reads neither. */
int user_look_up(const char *wanted, struct user *out_user, struct err *err);

/* For a keeper's child. It allocates nothing. */
int user_become(const struct user *user, struct err *err);
