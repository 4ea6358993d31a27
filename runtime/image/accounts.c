/*
 * The image's accounts: root, the host's system accounts, which the packages in /usr expect, and
 * one ordinary account. No person's name and no hash is taken, and the host's shadow is never read.
 */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/image/host_plan.h"

#define USER_NAME "user"
#define NOBODY_ID 65534
#define FILE_MAX_BYTES (64 * MIB)

enum {
    FIELD_NAME,
    FIELD_PASSWORD,
    FIELD_ID,
    FIELD_GID,
    FIELD_COMMENT,
    FIELD_HOME,
    FIELD_SHELL
};
#define PASSWD_FIELDS 7
#define GROUP_FIELDS 4

/* A missing file reads as empty. */
static int read_host_file(int host_fd, const char *path, struct buf *out, struct err *err)
{
    if (file_read_at(host_fd, path, FILE_MAX_BYTES, out, err) < 0 && err->errnum != ENOENT)
        return err_wrap(err, "the host's accounts");
    return 0;
}

/* Cuts `*rest` up, as far as the next system account of the host's. Returns false at the end. */
static bool next_system_account(char **rest, uint64_t first_person_id, char **fields, size_t count)
{
    for (char *line; (line = strsep(rest, "\n"));) {
        for (size_t i = 0; i < count; i++)
            fields[i] = strsep(&line, ":");

        uint64_t id;
        if (!fields[count - 1] || line || text_parse_u64(fields[FIELD_ID], &id) < 0)
            continue;
        const char *name = fields[FIELD_NAME];
        bool is_ours = id == 0 || strcmp(name, "root") == 0 || strcmp(name, USER_NAME) == 0;
        bool is_name = !strchr("+-#", name[0]); /* not empty, a comment or a line for NIS */
        if (is_name && !is_ours && (id < first_person_id || id == NOBODY_ID))
            return true;
    }
    return false;
}

static void add_users(struct plan *plan, char *host_passwd, uint64_t first_person_id,
                      const char *shell)
{
    OWNED_BUF passwd = {0};
    OWNED_BUF shadow = {0};
    buf_printf(&passwd, "root:x:0:0:root:/root:%s\n", shell);
    buf_printf(&shadow, "root:*:::::::\n");

    char *fields[PASSWD_FIELDS];
    while (next_system_account(&host_passwd, first_person_id, fields, PASSWD_FIELDS)) {
        buf_printf(&passwd, "%s:x:%s:%s::%s:%s\n", fields[FIELD_NAME], fields[FIELD_ID],
                   fields[FIELD_GID], fields[FIELD_HOME], fields[FIELD_SHELL]);
        buf_printf(&shadow, "%s:*:::::::\n", fields[FIELD_NAME]);
    }

    buf_printf(&passwd, USER_NAME ":x:%d:%d::/home/" USER_NAME ":%s\n", PLAN_USER_ID, PLAN_USER_ID,
               shell);
    buf_printf(&shadow, USER_NAME ":*:::::::\n");
    plan_add_file(plan, "etc/passwd", 0644, &passwd);
    plan_add_file(plan, "etc/shadow", 0600, &shadow);
}

/* Groups lose their members, who are mostly people. */
static void add_groups(struct plan *plan, char *host_group, uint64_t first_person_id)
{
    OWNED_BUF group = {0};
    OWNED_BUF gshadow = {0};
    buf_printf(&group, "root:x:0:\n");
    buf_printf(&gshadow, "root:*::\n");

    char *fields[GROUP_FIELDS];
    while (next_system_account(&host_group, first_person_id, fields, GROUP_FIELDS)) {
        buf_printf(&group, "%s:x:%s:\n", fields[FIELD_NAME], fields[FIELD_ID]);
        buf_printf(&gshadow, "%s:*::\n", fields[FIELD_NAME]);
    }

    buf_printf(&group, USER_NAME ":x:%d:\n", PLAN_USER_ID);
    buf_printf(&gshadow, USER_NAME ":*::\n");
    plan_add_file(plan, "etc/group", 0644, &group);
    plan_add_file(plan, "etc/gshadow", 0600, &gshadow);
}

/* Older hosts start people at 500. */
static uint64_t find_first_person_id(const struct buf *login_defs, const char *key)
{
    uint64_t id = PLAN_USER_ID;
    text_find_u64(buf_string(login_defs), key, &id);
    return MIN(id, PLAN_USER_ID);
}

int host_plan_accounts(int host_fd, struct plan *plan, struct err *err)
{
    OWNED_BUF passwd = {0};
    OWNED_BUF group = {0};
    if (read_host_file(host_fd, "etc/passwd", &passwd, err) < 0 ||
        read_host_file(host_fd, "etc/group", &group, err) < 0)
        return -1;

    /* Some hosts keep this one from ordinary users, and then the usual numbers do. */
    struct err ignored;
    OWNED_BUF login_defs = {0};
    read_host_file(host_fd, "etc/login.defs", &login_defs, &ignored);

    const char *shell = faccessat(host_fd, "usr/bin/bash", F_OK, 0) == 0 ? "/bin/bash" : "/bin/sh";
    add_users(plan, (char *)passwd.data, find_first_person_id(&login_defs, "UID_MIN"), shell);
    add_groups(plan, (char *)group.data, find_first_person_id(&login_defs, "GID_MIN"));
    return 0;
}
