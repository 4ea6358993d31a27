/* sandbox_diff. */
#include "mcp-server/tools/diff.h"

#include <inttypes.h>

#include "mcp-server/tools/catalog.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"
#include "runtime/layers/protocol.h"

/* What a listed change takes of max_bytes, beside its path. */
#define CHANGE_BYTES 48

static int pin_since(struct call *call, const char *granted, struct diff *diff, struct err *err)
{
    const char *since =
        json_has(call->arguments, "since") ? json_get_string(call->arguments, "since") : "0";
    uint64_t step;
    if (!since || since[0] == '-')
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "\"since\" must be a step's number, from 0 on, or a snapshot's name.");
    if (text_parse_u64(since, &step) == 0) {
        buf_printf(&diff->since, "step %" PRIu64, step);
        return history_pin_step(call->sandbox, step, &diff->before, err);
    }

    OWNED_ENTRY *snapshot = NULL;
    if ((granted ? snapshot_find(call->runtime, call->sandbox->owner, granted, &snapshot, err)
                 : call_find_snapshot(call, since, &snapshot, err)) < 0)
        return -1;
    if (call_check_same_image(call, snapshot, err) < 0)
        return -1;
    snapshot_pin(snapshot, &diff->before);
    diff->snapshot = entry_label(snapshot);
    buf_printf(&diff->since, "snapshot %s", diff->snapshot.text);
    return 0;
}

static int pin_until(struct call *call, struct diff *diff, struct err *err)
{
    if (!json_has(call->arguments, "until"))
        return history_pin_now(call->sandbox, &diff->after, err);
    uint64_t step = (uint64_t)json_get_integer(call->arguments, "until");
    buf_printf(&diff->since, ", until step %" PRIu64, step);
    return history_pin_step(call->sandbox, step, &diff->after, err);
}

int diff_open(struct call *call, const char *granted, struct diff *diff, struct err *err)
{
    const char *path =
        json_has(call->arguments, "path") ? json_get_string(call->arguments, "path") : ".";
    if (!path)
        return err_set(err, ERR_INVALID_ARGUMENT, "\"path\" can't hold a NUL.");
    path_clean(&diff->workdir, "", machine_workdir(call->sandbox->machine));
    const char *workdir = buf_string(&diff->workdir);
    path_clean(&diff->path, workdir, path);
    diff->base = path_is_within(buf_string(&diff->path), workdir) ? workdir : "";

    if (pin_since(call, granted, diff, err) < 0 || pin_until(call, diff, err) < 0)
        return -1;
    if (diff->workdir.failed || diff->path.failed || diff->since.failed)
        return err_no_memory(err);

    /* Only the images of running sandboxes are sure to be kept. */
    diff->image = call->sandbox->image;
    if (sandbox_is_running(call->sandbox) && diff->image.text[0] != '\0')
        return 0;
    return machine_image(call->runtime, call->sandbox->machine, &diff->image, err);
}

void diff_close(struct diff *diff)
{
    pin_release(&diff->before);
    pin_release(&diff->after);
    buf_free(&diff->since);
    buf_free(&diff->workdir);
    buf_free(&diff->path);
}

int diff_open_patch(const struct call *call, const struct diff *diff, bool is_whole,
                    struct layers_reader **out_reader, struct err *err)
{
    const struct layers_patch_options options = {buf_string(&diff->path), diff->base, is_whole};
    return layers_patch_open(call->runtime, &diff->before.tree, &diff->after.tree, &diff->image,
                             &options, out_reader, err);
}

json_t *diff_description(const struct diff *diff)
{
    return json_pack("{s:s, s:s, s:s, s:s*}", "kind", "patch", "name", "changes.patch",
                     "patch_root", diff->base[0] != '\0' ? diff->base : "/", "snapshot",
                     diff->snapshot.text[0] != '\0' ? diff->snapshot.text : NULL);
}

struct answer {
    json_t *changes;
    struct buf lines; /* the same, as text */
    uint64_t total;
    size_t used_bytes;
    bool is_list_cut;
    bool is_partial;
    struct buf patch;
    bool is_patch_cut;
};

static void answer_free(struct answer *answer)
{
    json_decref(answer->changes);
    buf_free(&answer->lines);
    buf_free(&answer->patch);
}

static int add_change(struct answer *answer, const struct change *change, struct err *err)
{
    struct span path = span_of_string(change->path);
    buf_printf(&answer->lines, "\n%s ", change_kind_name(change->kind));
    text_append_printable(&answer->lines, path);
    if (change->type == CHANGE_FOLDER && path.length > 1)
        buf_append_byte(&answer->lines, '/');
    json_t *item =
        json_pack("{s:o, s:s, s:s}", "path", json_from_bytes(path), "kind",
                  change_kind_name(change->kind), "type", change_type_name(change->type));
    return json_array_append_new(answer->changes, item) < 0 ? err_no_memory(err) : 0;
}

static int list(const struct call *call, const struct diff *diff, struct layers_options options,
                size_t max_bytes, struct answer *answer, struct err *err)
{
    OWNED_CHANGES changes = {0};
    options.max_changes = max_bytes / CHANGE_BYTES;
    if (layers_changes(call->runtime, &diff->before.tree, &diff->after.tree, &diff->image, &options,
                       &changes, err) < 0)
        return -1;

    size_t count = 0;
    for (; !answer->is_list_cut && count < changes.count; count++) {
        size_t bytes = CHANGE_BYTES + strlen(changes.items[count].path);
        if (answer->used_bytes + bytes > max_bytes)
            break;
        answer->used_bytes += bytes;
        if (add_change(answer, &changes.items[count], err) < 0)
            return -1;
    }
    answer->total += changes.total;
    answer->is_list_cut |= count < changes.total;
    answer->is_partial |= changes.is_partial;
    return 0;
}

/* It is cut after a whole line, so no secret is cut in two before it is masked. */
static int read_patch(const struct call *call, const struct diff *diff, size_t max_bytes,
                      struct answer *answer, struct err *err)
{
    OWNED_READER *reader = NULL;
    struct buf *patch = &answer->patch;
    if (diff_open_patch(call, diff, false, &reader, err) < 0)
        return -1;
    for (struct span piece; patch->length <= max_bytes;) {
        if (layers_patch_read(reader, call->deadline_ms, &piece, err) < 0)
            return -1;
        if (piece.length == 0)
            return 0;
        buf_append_span(patch, piece);
        if (patch->failed)
            return err_no_memory(err);
    }

    const uint8_t *newline = memrchr(patch->data, '\n', max_bytes);
    buf_truncate(patch, newline ? (size_t)(newline + 1 - patch->data) : 0);
    answer->is_patch_cut = true;
    return 0;
}

static void print(struct buf *text, const struct diff *diff, const struct answer *answer,
                  bool has_others, bool has_until)
{
    if (answer->total == 0) {
        buf_printf(text, "No changes since %s.", buf_string(&diff->since));
        return;
    }
    buf_printf(text, "%" PRIu64 " change%s since %s:%s", answer->total,
               answer->total == 1 ? "" : "s", buf_string(&diff->since), buf_string(&answer->lines));
    if (answer->is_list_cut)
        buf_printf(text, "\n[%" PRIu64 " more. Name a path, or raise max_bytes.]",
                   answer->total - json_array_size(answer->changes));
    if (answer->is_partial)
        buf_append_string(text, "\n[Some folders lie too deep to be compared.]");
    if (has_others)
        buf_printf(text, "\n[The patch covers %s. For the rest, name a path.]", diff->base);
    if (answer->patch.length > 0) {
        buf_printf(text, "\n\nPatch, relative to %s/:\n", diff->base);
        text_append_valid(text, span_of(answer->patch.data, answer->patch.length - 1));
    }
    if (answer->is_patch_cut)
        buf_printf(text, "\n[The patch is cut here. Name a path, %s.]",
                   has_until ? "or raise max_bytes"
                             : "raise max_bytes, or get all of it from file_link with since");
}

int tool_sandbox_diff(struct call *call, struct err *err)
{
    OWNED_DIFF diff = {0};
    CLEANUP(answer_free) struct answer answer = {.changes = json_array()};
    size_t max_bytes = (size_t)json_get_integer(call->arguments, "max_bytes");
    if (call_claim_sandbox(call, err) < 0 || diff_open(call, NULL, &diff, err) < 0 ||
        list(call, &diff, (struct layers_options){.path = buf_string(&diff.path)}, max_bytes / 2,
             &answer, err) < 0)
        return -1;

    /* The workspace comes first, so that installed packages don't crowd it out. */
    uint64_t patched = answer.total;
    if (!json_has(call->arguments, "path") && diff.workdir.length > 0 &&
        list(call, &diff, (struct layers_options){.except = diff.base}, max_bytes / 2, &answer,
             err) < 0)
        return -1;
    if (patched > 0 && read_patch(call, &diff, max_bytes - answer.used_bytes, &answer, err) < 0)
        return -1;
    if (answer.lines.failed)
        return err_no_memory(err);

    print(&call->text, &diff, &answer, answer.total > patched, json_has(call->arguments, "until"));
    // clang-format off
    return call_set(call, err, "{s:O, s:I, s:o, s:s, s:b}",
        "changes", answer.changes,
        "total", (json_int_t)answer.total,
        "patch", json_from_bytes(buf_span(&answer.patch)),
        "patch_root", diff.base[0] != '\0' ? diff.base : "/",
        "truncated", answer.is_list_cut || answer.is_patch_cut || answer.is_partial);
    // clang-format on
}
