#include "runtime/layers/hunks.h"

#include <dlfcn.h>
#include <git2.h>

#define LIBRARY "libgit2.so." LIBGIT2_SOVERSION

static struct {
    typeof(git_libgit2_init) *init;
    typeof(git_diff_buffers) *diff_buffers;
    typeof(git_error_last) *error_last;
    bool is_ready;
} git;

struct writer {
    struct reply *reply;
    struct err *err;
    bool has_begun;
    bool has_failed;
};

int hunks_load(struct err *err)
{
    void *library = dlopen(LIBRARY, RTLD_LAZY);
    if (!library || !(git.init = dlsym(library, "git_libgit2_init")) ||
        !(git.diff_buffers = dlsym(library, "git_diff_buffers")) ||
        !(git.error_last = dlsym(library, "git_error_last")))
        return err_set(err, ERR_UNSUPPORTED,
                       "Patches need libgit2, which the operator can install: %s", dlerror());
    return 0;
}

static int write_bytes(struct writer *writer, const char *bytes, size_t length)
{
    writer->has_begun = true;
    writer->has_failed = reply_add_data(writer->reply, span_of(bytes, length), writer->err) < 0;
    return writer->has_failed ? -1 : 0;
}

static int on_hunk(const git_diff_delta *delta UNUSED, const git_diff_hunk *hunk, void *writer)
{
    return write_bytes(writer, hunk->header, hunk->header_len);
}

static int on_line(const git_diff_delta *delta UNUSED, const git_diff_hunk *hunk UNUSED,
                   const git_diff_line *line, void *writer)
{
    /* The other origins are notes that a newline is missing, which come whole. */
    bool is_marked = line->origin == GIT_DIFF_LINE_CONTEXT ||
                     line->origin == GIT_DIFF_LINE_ADDITION ||
                     line->origin == GIT_DIFF_LINE_DELETION;
    if (is_marked && write_bytes(writer, &line->origin, 1) < 0)
        return -1;
    return write_bytes(writer, line->content, line->content_len);
}

static int fail(struct err *err)
{
    const git_error *error = git.error_last();
    return err_set(err, ERR_INTERNAL, "libgit2: %s", error ? error->message : "it failed");
}

int hunks_write(struct reply *reply, struct span old, struct span new, struct err *err)
{
    /* Only now that it finds no files: it would parse all of the host's certificates. */
    if (!git.is_ready && git.init() < 0)
        return fail(err);
    git.is_ready = true;

    const git_diff_options options = {
        .version = GIT_DIFF_OPTIONS_VERSION,
        .flags = GIT_DIFF_FORCE_TEXT | GIT_DIFF_INDENT_HEURISTIC,
        .context_lines = 3,
    };
    struct writer writer = {.reply = reply, .err = err};
    if (git.diff_buffers(old.data, old.length, NULL, new.data, new.length, NULL, &options, NULL,
                         NULL, on_hunk, on_line, &writer) != 0)
        return writer.has_failed ? -1 : fail(err);
    /* It takes a comparison that lacked memory for one that found no difference. */
    return writer.has_begun || span_equal(old, new) ? 0 : err_no_memory(err);
}
