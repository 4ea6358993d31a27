/* The sandbox's git config is written anew, from the few keys that are known to be harmless. */
#include <fnmatch.h>
#include <stdio.h>

#include "integrations/cli/workspace/git_url.h"
#include "integrations/cli/workspace/repository_state.h"
#include "runtime/base/path.h"

enum treatment {
    COPY,
    COPY_URL,
    SECRET, /* it is left out like any unknown key, but the user is told */
};

static const struct {
    const char *pattern;
    enum treatment treatment;
    bool is_local; /* the user's own config has no say */
} keys[] = {
    {"user.name", COPY, false},
    {"user.email", COPY, false},
    {"init.defaultbranch", COPY, false},
    {"core.autocrlf", COPY, false},
    {"core.eol", COPY, false},
    {"core.filemode", COPY, false},
    {"core.symlinks", COPY, false},
    {"core.sparsecheckout", COPY, false},
    {"core.sparsecheckoutcone", COPY, false},
    {"extensions.objectformat", COPY, true},
    {"extensions.partialclone", COPY_URL, true},
    {"remote.*.url", COPY_URL, true},
    {"remote.*.pushurl", COPY_URL, true},
    {"remote.*.fetch", COPY, true},
    {"remote.*.promisor", COPY, true},
    {"remote.*.partialclonefilter", COPY, true},
    {"branch.*.remote", COPY_URL, true},
    {"branch.*.merge", COPY, true},
    {"submodule.*.url", COPY_URL, true},
    {"submodule.*.active", COPY, true},
    {"submodule.active", COPY, true},
    {"credential.*", SECRET, true},
    {"http.*extraheader", SECRET, true},
    {"http.*cookiefile", SECRET, true},
    {"url.*@*", SECRET, true},
};

void settings_free(struct settings *settings)
{
    buf_free(&settings->files);
    buf_free(&settings->config);
    buf_free(&settings->excludes_path);
}

void settings_append_quoted(struct buf *out, struct span text)
{
    buf_append_byte(out, '"');
    for (size_t i = 0; i < text.length; i++) {
        uint8_t byte = text.data[i];
        if (byte == '"' || byte == '\\' || byte == '\n')
            buf_append_byte(out, '\\');
        buf_append_byte(out, byte == '\n' ? 'n' : byte);
    }
    buf_append_byte(out, '"');
}

void settings_append(struct buf *out, struct buf *section, const char *key, struct span value)
{
    const char *first = strchr(key, '.');
    const char *last = strrchr(key, '.');
    struct span heading = span_of(key, (size_t)(last - key));
    if (!span_equal(heading, buf_span(section))) {
        buf_printf(out, "[%.*s%s", (int)(first - key), key, first < last ? " " : "");
        if (first < last)
            settings_append_quoted(out, span_of(first + 1, (size_t)(last - first - 1)));
        buf_append_string(out, "]\n");
        buf_truncate(section, 0);
        buf_append_span(section, heading);
    }
    buf_printf(out, "\t%s = ", last + 1);
    settings_append_quoted(out, value);
    buf_append_byte(out, '\n');
}

static void take_setting(struct settings *settings, struct buf *body, struct buf *section,
                         bool is_local, const char *key, const char *value)
{
    size_t i = 0;
    while (i < ARRAY_LENGTH(keys) && fnmatch(keys[i].pattern, key, 0) != 0)
        i++;
    if (i == ARRAY_LENGTH(keys) || (keys[i].is_local && !is_local))
        return;

    /* A partial clone may name a remote by its URL. */
    OWNED_BUF clean = {0};
    if (keys[i].treatment == COPY_URL)
        git_append_clean_url(&clean, value);
    else
        buf_append_string(&clean, value);
    bool is_secret = keys[i].treatment == SECRET || (strstr(key, "://") && strpbrk(key, "@?"));
    settings->has_credentials |= is_secret || clean.length != strlen(value);
    settings->is_sha256 |= strcmp(key, "extensions.objectformat") == 0 && !strcmp(value, "sha256");
    settings->is_partial |=
        strcmp(key, "extensions.partialclone") == 0 || strcmp(strrchr(key, '.'), ".promisor") == 0;
    body->failed |= clean.failed;
    if (!is_secret && clean.length > 0)
        settings_append(body, section, key, buf_span(&clean));
}

static void append_path(struct buf *out, const char *folder, const char *path)
{
    if (span_starts_with(span_of_string(path), "~/"))
        buf_printf(out, "%s%s", getenv("HOME") ?: "", path + 1);
    else if (path[0] != '\0')
        path_join(out, folder, path);
}

/* Returns NULL at the end. */
static const char *take_field(struct span *rest)
{
    const char *field = (const char *)rest->data;
    const char *end = memchr(field, '\0', rest->length);
    if (end)
        *rest = span_slice(*rest, (size_t)(end - field) + 1, SIZE_MAX);
    return end ? field : NULL;
}

static void add_default_paths(struct settings *settings)
{
    const char *home = getenv("HOME") ?: "";
    const char *base = getenv("XDG_CONFIG_HOME");
    bool has_base = base && *base;
    const char *middle = has_base ? "" : "/.config";
    buf_printf(&settings->excludes_path, "%s%s/git/ignore", has_base ? base : home, middle);
    buf_printf(&settings->files, "%s%s/git/config%c", has_base ? base : home, middle, '\0');
    buf_printf(&settings->files, "%s/.gitconfig%c", home, '\0');
}

int settings_parse(struct span listing, const char *path, struct settings *out, struct err *err)
{
    OWNED_BUF body = {0};
    OWNED_BUF section = {0};
    add_default_paths(out);
    for (const char *previous = "";;) {
        const char *scope = take_field(&listing);
        const char *origin = take_field(&listing);
        const char *line = take_field(&listing);
        if (!line)
            break;
        if (strcmp(origin, previous) != 0 && span_starts_with(span_of_string(origin), "file:")) {
            append_path(&out->files, path, origin + strlen("file:"));
            buf_append_byte(&out->files, '\0');
        }
        previous = origin;

        size_t length = strcspn(line, "\n");
        const char *value = line[length] ? line + length + 1 : "true";
        OWNED char *key = strndup(line, length);
        if (!key)
            return err_no_memory(err);
        if (strcmp(key, "core.excludesfile") == 0) {
            buf_truncate(&out->excludes_path, 0);
            append_path(&out->excludes_path, path, value);
        }
        bool is_local = strcmp(scope, "local") == 0 || strcmp(scope, "worktree") == 0;
        take_setting(out, &body, &section, is_local, key, value);
    }

    /* Branches stay in files of their own, which is where their bases are. */
    bool has_extensions = strstr(buf_string(&body), "[extensions]\n") != NULL;
    buf_printf(&out->config,
               "[core]\n\trepositoryformatversion = %d\n\tbare = false\n"
               "[gc]\n\tauto = 0\n\tpackRefs = false\n%s",
               has_extensions, buf_string(&body));
    return body.failed || section.failed || out->config.failed || out->files.failed ||
                   out->excludes_path.failed
               ? err_no_memory(err)
               : 0;
}
