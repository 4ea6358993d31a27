#include "runtime/init/keeper/user.h"

#include <errno.h>
#include <grp.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/base/text.h"
#include "runtime/init/keeper/plain_file.h"

#define TABLE_MAX_BYTES (8 * MIB)

/* The fields of a line in either file. */
enum field {
    FIELD_NAME = 0,
    FIELD_ID = 2,
    FIELD_USER_GID = 3,
    FIELD_GROUP_MEMBERS = 3,
    FIELD_USER_HOME = 5,
};

static struct span field_of(struct span line, enum field field)
{
    for (enum field passed = 0; passed < field; passed++)
        span_split(&line, ':');
    return span_split(&line, ':');
}

/* The largest number is no id: to setresuid() it means "leave as it is". */
static bool parse_id(struct span text, uint32_t *out_id)
{
    char digits[16] = "";
    uint64_t id;
    if (text.length >= sizeof(digits))
        return false;
    memcpy(digits, text.data, text.length);
    if (text_parse_u64(digits, &id) < 0 || id >= UINT32_MAX)
        return false;
    *out_id = (uint32_t)id;
    return true;
}

/* Finds an id, and the first line that has it or the name. A number may have no line. */
static bool find(struct span table, struct span wanted, uint32_t *out_id, struct span *out_line)
{
    uint32_t wanted_id = 0;
    bool is_number = parse_id(wanted, &wanted_id);
    while (table.length > 0) {
        *out_line = span_split(&table, '\n');
        if (parse_id(field_of(*out_line, FIELD_ID), out_id) &&
            (is_number ? *out_id == wanted_id
                       : span_equal(field_of(*out_line, FIELD_NAME), wanted)))
            return true;
    }
    *out_line = span_of("", 0);
    *out_id = wanted_id;
    return is_number || span_equal(wanted, span_of_string("root"));
}

static void add_group(struct user *user, gid_t gid)
{
    for (size_t i = 0; i < user->group_count; i++)
        if (user->groups[i] == gid)
            return;
    if (user->group_count < USER_GROUPS_MAX)
        user->groups[user->group_count++] = gid;
}

static void add_memberships(struct user *user, struct span name, struct span table)
{
    while (table.length > 0) {
        struct span line = span_split(&table, '\n');
        struct span members = field_of(line, FIELD_GROUP_MEMBERS);
        uint32_t gid;
        while (members.length > 0)
            if (span_equal(span_split(&members, ','), name) &&
                parse_id(field_of(line, FIELD_ID), &gid))
                add_group(user, gid);
    }
}

static void copy_text(char *out, size_t size, struct span text)
{
    snprintf(out, size, "%.*s", (int)MIN(text.length, size), (const char *)text.data);
}

static const struct user root = {.name = "root", .home = "/root"};

int user_resolve(const char *wanted, struct span passwd, struct span group, struct user *out_user,
                 struct err *err)
{
    struct span group_name = span_of_string(wanted);
    struct span name = span_split(&group_name, ':');
    if (name.length == 0)
        name = span_of_string(root.name);

    struct user user = root;
    struct span line;
    if (!find(passwd, name, &user.uid, &line))
        return err_set(err, ERR_NOT_FOUND,
                       "No user named \"%.*s\" is in the sandbox's /etc/passwd. Add one with "
                       "useradd, or give a uid.",
                       (int)name.length, (const char *)name.data);

    if (line.length > 0) {
        struct span home = field_of(line, FIELD_USER_HOME);
        name = field_of(line, FIELD_NAME);
        copy_text(user.name, sizeof(user.name), name);
        copy_text(user.home, sizeof(user.home), home.length > 0 ? home : span_of_string("/"));
        if (!parse_id(field_of(line, FIELD_USER_GID), &user.gid))
            return err_set(err, ERR_CONFLICT, "The line for \"%s\" in /etc/passwd has no gid.",
                           user.name);
        if (group_name.length == 0) {
            add_group(&user, user.gid);
            add_memberships(&user, name, group);
        }
    } else if (user.uid != 0) {
        copy_text(user.name, sizeof(user.name), name);
        copy_text(user.home, sizeof(user.home), span_of_string("/"));
    }

    if (group_name.length > 0 && !find(group, group_name, &user.gid, &line))
        return err_set(err, ERR_NOT_FOUND,
                       "No group named \"%.*s\" is in the sandbox's /etc/group. Add one with "
                       "groupadd, or give a gid.",
                       (int)group_name.length, (const char *)group_name.data);
    *out_user = user;
    return 0;
}

int user_look_up(const char *wanted, struct user *out_user, struct err *err)
{
    if (wanted[0] == '\0') {
        *out_user = root;
        return 0;
    }

    OWNED_BUF passwd = {0};
    OWNED_BUF group = {0};
    if (plain_file_read("/etc/passwd", TABLE_MAX_BYTES, &passwd, err) < 0 ||
        plain_file_read("/etc/group", TABLE_MAX_BYTES, &group, err) < 0)
        return err_wrap(err, "Can't look up the user \"%s\"", wanted);
    return user_resolve(wanted, buf_span(&passwd), buf_span(&group), out_user, err);
}

int user_become(const struct user *user, struct err *err)
{
    if (user->uid == 0 && user->gid == 0 && user->group_count == 0)
        return 0;

    if ((setgroups(user->group_count, user->groups) == 0 || errno == EPERM) &&
        setresgid(user->gid, user->gid, user->gid) == 0 &&
        setresuid(user->uid, user->uid, user->uid) == 0)
        return 0;
    if (errno != EINVAL)
        return err_from_errno(err, "become the user %s", user->name);
    return err_set(err, ERR_UNSUPPORTED,
                   "Can't run as %s (uid %u, gid %u): the sandbox lacks one of its ids. A sandbox "
                   "has ids up to 65535, or only root where Paddock runs rootless without subuids; "
                   "`paddock doctor` tells which.",
                   user->name, user->uid, user->gid);
}
