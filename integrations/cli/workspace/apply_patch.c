#include "integrations/cli/workspace/apply_patch.h"

#include "integrations/cli/workspace/apply_hunks.h"
#include "integrations/cli/workspace/apply_report.h"
#include "integrations/cli/workspace/git.h"

#define STORED_BLOCK_MAX 65535
#define ADLER_MODULUS 65521
#define BINARY_LINE_BYTES 52

static const char *mode_of(uint8_t kind)
{
    return kind == SYNC_LINK ? "120000" : kind == SYNC_PROGRAM ? "100755" : "100644";
}

bool patch_is_binary(const struct patch *patch)
{
    return memchr(patch->old.data, 0, patch->old.length) ||
           memchr(patch->new.data, 0, patch->new.length);
}

/* A zlib stream that compresses nothing. */
static void append_stored(struct buf *out, struct span data)
{
    uint32_t low = 1;
    uint32_t high = 0;
    for (size_t i = 0; i < data.length; i++) {
        low = (low + data.data[i]) % ADLER_MODULUS;
        high = (high + low) % ADLER_MODULUS;
    }
    buf_append(out, "\x78\x01", 2);
    do {
        size_t length = MIN(data.length, STORED_BLOCK_MAX);
        uint8_t head[] = {length == data.length, (uint8_t)length, (uint8_t)(length >> 8),
                          (uint8_t)~length, (uint8_t)(~length >> 8)};
        buf_append(out, head, sizeof(head));
        buf_append(out, data.data, length);
        data = span_slice(data, length, SIZE_MAX);
    } while (data.length > 0);
    uint8_t sum[] = {(uint8_t)(high >> 8), (uint8_t)high, (uint8_t)(low >> 8), (uint8_t)low};
    buf_append(out, sum, sizeof(sum));
}

static void append_base85_line(struct buf *out, struct span bytes)
{
    static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
                                 "!#$%&()*+-;<=>?@^_`{|}~";
    buf_append_byte(out, (uint8_t)digits[9 + bytes.length]); /* "A" is 1, and "z" 52 */
    for (size_t at = 0; at < bytes.length; at += 4) {
        char group[5];
        uint32_t value = 0;
        for (size_t i = at; i < at + 4; i++)
            value = value << 8 | (i < bytes.length ? bytes.data[i] : 0);
        for (size_t i = sizeof(group); i-- > 0; value /= 85)
            group[i] = digits[value % 85];
        buf_append(out, group, sizeof(group));
    }
    buf_append_byte(out, '\n');
}

static int append_object_id(struct buf *out, const char *git_folder, uint8_t kind,
                            struct span content, struct err *err)
{
    size_t start = out->length;
    if (git_run(git_folder, ARGV("hash-object", "--stdin"), content, 0, out, err) < 0)
        return -1;
    buf_truncate(out, start + strcspn(buf_string(out) + start, "\n"));
    if (kind == SYNC_NONE && out->data)
        memset(out->data + start, '0', out->length - start);
    return 0;
}

static int append_binary(struct buf *out, const struct patch *patch, const char *git_folder,
                         struct err *err)
{
    OWNED_BUF old_id = {0};
    OWNED_BUF new_id = {0};
    OWNED_BUF stored = {0};
    if (append_object_id(&old_id, git_folder, patch->old_kind, patch->old, err) < 0 ||
        append_object_id(&new_id, git_folder, patch->new_kind, patch->new, err) < 0)
        return -1;

    buf_printf(out, "index %s..%s\nGIT binary patch\nliteral %zu\n", buf_string(&old_id),
               buf_string(&new_id), patch->new.length);
    append_stored(&stored, patch->new);
    for (size_t at = 0; at < stored.length; at += BINARY_LINE_BYTES)
        append_base85_line(out, span_slice(buf_span(&stored), at, BINARY_LINE_BYTES));
    buf_append_byte(out, '\n');
    return stored.failed ? err_no_memory(err) : 0;
}

static void append_name(struct buf *out, const char *before, const char *prefix, const char *path,
                        uint8_t kind, const char *after)
{
    buf_append_string(out, before);
    if (kind == SYNC_NONE)
        buf_append_string(out, "/dev/null");
    else
        report_append_path(out, prefix, path);
    buf_append_string(out, after);
}

static int append_one(struct buf *out, const struct patch *patch, const char *git_folder,
                      struct err *err)
{
    append_name(out, "diff --git ", "a/", patch->path, SYNC_FILE, "");
    append_name(out, " ", "b/", patch->path, SYNC_FILE, "\n");
    if (patch->old_kind == SYNC_NONE)
        buf_printf(out, "new file mode %s\n", mode_of(patch->new_kind));
    else if (patch->new_kind == SYNC_NONE)
        buf_printf(out, "deleted file mode %s\n", mode_of(patch->old_kind));
    else if (patch->old_kind != patch->new_kind)
        buf_printf(out, "old mode %s\nnew mode %s\n", mode_of(patch->old_kind),
                   mode_of(patch->new_kind));
    if (span_equal(patch->old, patch->new))
        return 0;

    if (!patch_is_binary(patch)) {
        /* A tab says where a name with spaces ends. */
        const char *end = strchr(patch->path, ' ') ? "\t\n" : "\n";
        append_name(out, "--- ", "a/", patch->path, patch->old_kind, end);
        append_name(out, "+++ ", "b/", patch->path, patch->new_kind, end);
        hunks_append(out, patch->old, patch->new);
        return 0;
    }
    if (git_folder && append_binary(out, patch, git_folder, err) == 0)
        return 0;
    if (git_folder && err->code != ERR_UNSUPPORTED)
        return -1;
    append_name(out, "Binary files ", "a/", patch->path, patch->old_kind, "");
    append_name(out, " and ", "b/", patch->path, patch->new_kind, " differ\n");
    return 0;
}

int patch_append(struct buf *out, const struct patch *patch, const char *git_folder,
                 struct err *err)
{
    struct patch rest = *patch;
    if (patch->old_kind != SYNC_NONE && patch->new_kind != SYNC_NONE &&
        (patch->old_kind == SYNC_LINK) != (patch->new_kind == SYNC_LINK)) {
        struct patch deletion = {patch->path, patch->old_kind, SYNC_NONE, patch->old,
                                 span_of("", 0)};
        if (append_one(out, &deletion, git_folder, err) < 0)
            return -1;
        rest.old_kind = SYNC_NONE;
        rest.old = span_of("", 0);
    }
    if (append_one(out, &rest, git_folder, err) < 0)
        return -1;
    return out->failed ? err_no_memory(err) : 0;
}

void patch_count_lines(const struct patch *patch, size_t *out_added, size_t *out_deleted)
{
    OWNED_BUF hunks = {0};
    hunks_append(&hunks, patch->old, patch->new);
    *out_added = *out_deleted = 0;
    for (size_t i = 1; i < hunks.length; i++) {
        *out_added += hunks.data[i - 1] == '\n' && hunks.data[i] == '+';
        *out_deleted += hunks.data[i - 1] == '\n' && hunks.data[i] == '-';
    }
}
