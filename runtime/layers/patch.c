/* LAYERS_PATCH: the changes to files and symlinks, as `git diff` would write them. */
#include <inttypes.h>
#include <nettle/sha1.h>
#include <stdio.h>
#include <strings.h>

#include "runtime/base/text.h"
#include "runtime/layers/compare.h"
#include "runtime/layers/hunks.h"
#include "runtime/layers/literal.h"

/* A larger file counts as binary. This bounds the memory that comparing lines takes. */
#define TEXT_MAX_BYTES (8 * MIB)
#define TEXT_MAX_LINES 500000

#define GIT_SYMLINK 0120000
#define ID_DIGITS (2 * SHA1_DIGEST_SIZE)
#define SHORT_ID_DIGITS 7

struct patcher {
    const struct layers_request *request;
    struct reply *reply;
};

/* A file on one side of a patch. */
struct blob {
    const struct entry *entry;
    unsigned mode; /* git's; 0 if there is no file */
    struct buf label;
    struct buf text;
    bool is_text;
    char id[ID_DIGITS + 1];
};

static void blob_free(struct blob *blob)
{
    buf_free(&blob->label);
    buf_free(&blob->text);
}

static unsigned git_mode(const struct entry *entry)
{
    if (!S_ISREG(entry->info.st_mode))
        return S_ISLNK(entry->info.st_mode) ? GIT_SYMLINK : 0;
    return entry->info.st_mode & S_IXUSR ? 0100755 : 0100644;
}

/* Windows ignores case, dots and spaces at the end, and streams' names. Git minds that anywhere. */
static bool is_spelling_of(const char *part, const char *name)
{
    if (strncasecmp(part, name, strlen(name)) != 0)
        return false;
    part += strlen(name);
    part += strspn(part, ". ");
    return *part == '\0' || strchr("/\\:", *part);
}

/* `git apply` refuses a whole patch that has one of these. */
static bool is_gits_own(const char *name, bool is_symlink)
{
    for (const char *part = name;; part++) {
        if (is_spelling_of(part, ".git") || is_spelling_of(part, "git~1") ||
            (is_symlink && is_spelling_of(part, ".gitmodules")))
            return true;
        part = strpbrk(part, "/\\");
        if (!part)
            return false;
    }
}

/* As with core.quotePath off, but what isn't UTF-8 is quoted all the same. */
static void put_label(struct buf *out, const char *prefix, const char *name)
{
    static const char escaped[] = "\a\b\t\n\v\f\r\"\\";
    static const char letters[] = "abtnvfr\"\\";
    bool is_utf8 = text_is_utf8(span_of_string(name));
    OWNED_BUF spelt = {0};
    for (const char *at = name; *at != '\0'; at++) {
        uint8_t byte = (uint8_t)*at;
        const char *special = strchr(escaped, byte);
        if (special)
            buf_printf(&spelt, "\\%c", letters[special - escaped]);
        else if (byte < ' ' || byte == 0x7f || (byte > 0x7f && !is_utf8))
            buf_printf(&spelt, "\\%03o", byte);
        else
            buf_append_byte(&spelt, byte);
    }
    const char *quote = spelt.length == strlen(name) ? "" : "\"";
    buf_printf(out, "%s%s%s%s", quote, prefix, buf_string(&spelt), quote);
    out->failed |= spelt.failed;
}

static int load_text(struct blob *blob, struct err *err)
{
    if (entry_size(blob->entry) > TEXT_MAX_BYTES)
        return 0;
    if (entry_load(blob->entry, &blob->text, err) < 0)
        return -1;

    struct span text = buf_span(&blob->text);
    size_t lines = 0;
    for (size_t i = 0; i < text.length; i++)
        lines += text.data[i] == '\n';
    blob->is_text =
        lines <= TEXT_MAX_LINES && !memchr(text.data, '\0', text.length) && text_is_utf8(text);
    return 0;
}

static int hash_piece(void *hash, struct span piece, struct err *err UNUSED)
{
    sha1_update(hash, piece.length, piece.data);
    return 0;
}

static int find_id(struct blob *blob, struct err *err)
{
    uint8_t id[SHA1_DIGEST_SIZE] = {0};
    if (blob->mode != 0) {
        char head[32];
        int length = snprintf(head, sizeof(head), "blob %" PRIu64, entry_size(blob->entry));
        struct sha1_ctx hash;
        sha1_init(&hash);
        sha1_update(&hash, (size_t)length + 1, (const uint8_t *)head);
        if (entry_read(blob->entry, hash_piece, &hash, err) < 0)
            return -1;
        sha1_digest(&hash, sizeof(id), id);
    }
    text_encode_hex(blob->id, span_of(id, sizeof(id)));
    return 0;
}

static void put_modes(struct buf *head, const struct blob *old, const struct blob *new)
{
    if (old->mode == 0)
        buf_printf(head, "new file mode %o\n", new->mode);
    else if (new->mode == 0)
        buf_printf(head, "deleted file mode %o\n", old->mode);
    else if (old->mode != new->mode)
        buf_printf(head, "old mode %o\nnew mode %o\n", old->mode, new->mode);
}

static int put_index(struct buf *head, struct blob *old, struct blob *new, int digits,
                     struct err *err)
{
    if (find_id(old, err) < 0 || find_id(new, err) < 0)
        return -1;
    buf_printf(head, "index %.*s..%.*s", digits, old->id, digits, new->id);
    if (old->mode == new->mode)
        buf_printf(head, " %o", new->mode);
    buf_append_byte(head, '\n');
    return 0;
}

static const char *label_of(const struct blob *blob)
{
    return blob->mode == 0 ? "/dev/null" : buf_string(&blob->label);
}

/* The tab tells patch(1) where a name with spaces ends. */
static void put_file_line(struct buf *head, const char *marker, const struct blob *blob)
{
    buf_printf(head, "%s %s%s\n", marker, label_of(blob), strchr(label_of(blob), ' ') ? "\t" : "");
}

static int write_head(const struct patcher *patcher, const struct buf *head, struct err *err)
{
    return head->failed ? err_no_memory(err) : reply_add_data(patcher->reply, buf_span(head), err);
}

static int write_content(const struct patcher *patcher, struct buf *head, struct blob *old,
                         struct blob *new, struct err *err)
{
    if (load_text(old, err) < 0 || load_text(new, err) < 0)
        return -1;

    if (old->is_text && new->is_text) {
        if (put_index(head, old, new, SHORT_ID_DIGITS, err) < 0)
            return -1;
        if (old->text.length + new->text.length == 0)
            return write_head(patcher, head, err);
        put_file_line(head, "---", old);
        put_file_line(head, "+++", new);
        if (write_head(patcher, head, err) < 0)
            return -1;
        return hunks_write(patcher->reply, buf_span(&old->text), buf_span(&new->text), err);
    }
    if (!(patcher->request->flags & LAYERS_BINARY)) {
        buf_printf(head, "Binary files %s and %s differ\n", label_of(old), label_of(new));
        return write_head(patcher, head, err);
    }
    if (put_index(head, old, new, ID_DIGITS, err) < 0 || write_head(patcher, head, err) < 0)
        return -1;
    return literal_write(patcher->reply, new->entry, err);
}

static int write_file(const struct patcher *patcher, const char *name, const struct entry *before,
                      const struct entry *after, bool has_same_content, struct err *err)
{
    CLEANUP(blob_free) struct blob old = {.entry = before, .mode = git_mode(before)};
    CLEANUP(blob_free) struct blob new = {.entry = after, .mode = git_mode(after)};
    if ((old.mode == new.mode && (has_same_content || new.mode == 0)) ||
        is_gits_own(name, old.mode == GIT_SYMLINK || new.mode == GIT_SYMLINK))
        return 0;

    put_label(&old.label, "a/", name);
    put_label(&new.label, "b/", name);
    if (old.label.failed || new.label.failed)
        return err_no_memory(err);
    OWNED_BUF head = {0};
    buf_printf(&head, "diff --git %s %s\n", buf_string(&old.label), buf_string(&new.label));
    put_modes(&head, &old, &new);
    return has_same_content ? write_head(patcher, &head, err)
                            : write_content(patcher, &head, &old, &new, err);
}

static int add(const struct difference *difference, void *context, struct err *err)
{
    static const struct entry nothing = {.folder_fd = -1};
    const struct patcher *patcher = context;
    const struct entry *before = &difference->before;
    const struct entry *after = &difference->after;
    patcher->reply->end.total++;
    patcher->reply->end.is_partial |= difference->is_too_deep;
    if (difference->is_too_deep && (patcher->request->flags & LAYERS_BINARY))
        return err_set(err, ERR_LIMIT, "This folder lies too deep for a patch. Move or delete it.");

    /* The base itself has no name, even if it has been made a file. */
    const char *name = difference->path + strlen(patcher->request->base);
    if (*name++ != '/' || *name == '\0')
        return 0;
    if (entry_type(before) == entry_type(after))
        return write_file(patcher, name, before, after, difference->has_same_content, err);
    if (write_file(patcher, name, before, &nothing, false, err) < 0)
        return -1;
    return write_file(patcher, name, &nothing, after, false, err);
}

int patch_serve(const struct layers_request *request, struct reply *reply, struct err *err)
{
    return compare_trees(request, add, &(struct patcher){request, reply}, err);
}
