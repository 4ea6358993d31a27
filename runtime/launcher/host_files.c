#include "runtime/launcher/host_files.h"

#include "runtime/base/text.h"

bool host_list_has(const char *words, const char *word)
{
    size_t length = strlen(word);
    for (; *words != '\0'; words += strspn(words, " ,\n")) {
        size_t found = strcspn(words, " ,\n");
        if (found == length && strncmp(words, word, length) == 0)
            return true;
        words += found;
    }
    return false;
}

/* Its lines are ID:CONTROLLERS:PATH. */
const char *host_own_cgroup(char *text, const char *controller)
{
    const char *path = NULL;
    for (char *line; (line = strsep(&text, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (line && (controller[0] == '\0' ? controllers[0] == '\0'
                                           : host_list_has(controllers, controller)))
            path = line;
    }
    return path;
}

/* The kernel writes white space and backslashes in octal. systemd's names have the latter. */
static const char *unescape(char *field)
{
    char *to = field;
    for (const char *from = field; *from != '\0'; from++) {
        bool is_escape = from[0] == '\\' && strspn(from + 1, "01234567") >= 3;
        *to++ = (char)(is_escape ? (from[1] & 7) << 6 | (from[2] & 7) << 3 | (from[3] & 7) : *from);
        from += is_escape ? 3 : 0;
    }
    *to = '\0';
    return field;
}

/* Its lines are ID PARENT DEVICE ROOT MOUNT-POINT ... */
const char *host_mount_root(char *text, const char *mount_point)
{
    const char *root = "/";
    for (char *line; (line = strsep(&text, "\n"));) {
        char *fields[5];
        for (size_t i = 0; i < ARRAY_LENGTH(fields); i++)
            fields[i] = strsep(&line, " ");
        if (line && strcmp(unescape(fields[4]), mount_point) == 0)
            root = unescape(fields[3]); /* the last one hides the others */
    }
    return root;
}

/* Its lines are NAME-OR-UID:FIRST:COUNT. */
bool host_subordinates(char *text, const char *name, uid_t uid, struct id_span *out_span)
{
    for (char *line; (line = strsep(&text, "\n"));) {
        const char *owner = strsep(&line, ":");
        const char *first_text = strsep(&line, ":");
        uint64_t number, first, count;
        bool ours = (name && strcmp(owner, name) == 0) ||
                    (text_parse_u64(owner, &number) == 0 && number == uid);
        if (ours && line && text_parse_u64(first_text, &first) == 0 && first < UINT32_MAX &&
            text_parse_u64(line, &count) == 0 && count > 0) {
            count = MIN(count, MIN(IDS_PER_SANDBOX - 1, UINT32_MAX - first));
            *out_span = (struct id_span){(uint32_t)first, (uint32_t)count};
            return true;
        }
    }
    return false;
}
