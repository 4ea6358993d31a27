/* file_link, and what it shares with the stream that serves its links. */
#include <inttypes.h>
#include <stdio.h>

#include "mcp-server/access/caller.h"
#include "mcp-server/access/links.h"
#include "mcp-server/edge/protocol.h"
#include "mcp-server/tools/diff.h"
#include "mcp-server/tools/files.h"
#include "runtime/base/text.h"
#include "runtime/config/site.h"
#include "runtime/sandbox/job.h"

bool tool_files_is_upload(const struct call *call)
{
    return json_member_is(call->arguments, "direction", "upload");
}

int tool_files_check_right(const struct call *call, struct err *err)
{
    if (call->caller->is_limited && json_has(call->arguments, "since"))
        return err_set(err, ERR_DENIED,
                       "This token reaches only the sandbox's present files, not steps or "
                       "snapshots. Leave \"since\" out.");
    return 0;
}

int tool_files_check_subject(const struct call *call, struct err *err)
{
    bool has_path = json_has(call->arguments, "path");
    bool has_process = json_has(call->arguments, "process");
    if (has_path && json_get_span(call->arguments, "path").length == 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "\"path\" is empty.");
    if (json_has(call->arguments, "since"))
        return has_process || tool_files_is_upload(call)
                   ? err_set(err, ERR_INVALID_ARGUMENT,
                             "\"since\" downloads a patch, so it goes with neither \"process\" nor "
                             "an upload.")
                   : 0;
    if (tool_files_is_upload(call) && has_process)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "An upload goes to a \"path\". To give a process input, use process_write.");
    if (!tool_files_is_upload(call) && has_path == has_process)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "A download needs either \"path\" or \"process\". To get a file from the "
                       "user, pass direction: \"upload\".");
    return 0;
}

json_t *tool_files_description(const struct call *call, const struct files_stat_reply *stat)
{
    json_t *description = json_pack("{s:s}", "kind", stat->is_folder ? "folder" : "file");
    if (tool_files_is_upload(call))
        return description;

    OWNED_BUF name = {0};
    buf_printf(&name, "%s%s", stat->name, stat->is_folder ? ".tar" : "");
    json_object_set_new(description, "name", json_from_bytes(buf_span(&name)));
    if (stat->mode != 0)
        json_object_update_new(description,
                               json_pack("{s:i, s:I}", "mode", (int)(stat->mode & 07777),
                                         "modified", (json_int_t)stat->modified));
    if (stat->size == FILES_SIZE_UNKNOWN)
        return description;

    char version[17];
    snprintf(version, sizeof(version), "%016" PRIx64, stat->version);
    json_object_update_new(description,
                           json_pack("{s:I, s:s, s:I, s:I}", "size", (json_int_t)stat->size,
                                     "file_version", version, "offset", (json_int_t)stat->offset,
                                     "length", (json_int_t)stat->length));
    return description;
}

static int describe_log(struct call *call, const char *process, json_t **out_description,
                        struct err *err)
{
    OWNED_JOB job = {0};
    OWNED_BUF reply = {0};
    struct init_output output;
    if (job_find(call->sandbox, process, &job, err) < 0 ||
        job_read(&job, (struct init_read){.flags = INIT_READ_PEEK}, &reply, &output, err) < 0)
        return -1;
    *out_description = json_pack("{s:s, s:s+}", "kind", "log", "name",
                                 job_name(call->sandbox, job.instance, job.number).text, ".log");
    return *out_description ? 0 : err_no_memory(err);
}

static int describe_patch(struct call *call, json_t **out_description, struct err *err)
{
    OWNED_DIFF diff = {0};
    if (diff_open(call, NULL, &diff, err) < 0)
        return -1;
    *out_description = diff_description(&diff);
    return *out_description ? 0 : err_no_memory(err);
}

int tool_files_describe(struct call *call, json_t **out_description, struct err *err)
{
    if (json_has(call->arguments, "since"))
        return describe_patch(call, out_description, err);
    const char *process = json_get_string(call->arguments, "process");
    if (process)
        return describe_log(call, process, out_description, err);

    struct files_request request = {FILES_STAT, .stat.to_receive = tool_files_is_upload(call)};
    OWNED_BUF bytes = {0};
    struct files_reply reply;
    if (tool_files_run(call, &request, span_of("", 0), &bytes, &reply, err) < 0)
        return -1;
    *out_description = tool_files_description(call, &reply.stat);
    return *out_description ? 0 : err_no_memory(err);
}

/* curl -O would keep the escapes of the URL in the name. */
static void put_curl_download(struct buf *command, const char *url, const char *name)
{
    if (strcmp(strrchr(url, '/') + 1, name) == 0) {
        buf_printf(command, "curl -fO '%s'", url);
        return;
    }
    buf_append_string(command, "curl -fo './");
    for (; *name != '\0'; name++)
        buf_append_span(command, *name == '\'' ? span_of_string("'\\''") : span_of(name, 1));
    buf_printf(command, "' '%s'", url);
}

static void explain_download(struct buf *note, const json_t *description)
{
    buf_append_string(note, "It downloads ");
    text_append_printable(note, json_get_span(description, "name"));
    uint64_t size = (uint64_t)json_get_integer(description, "size");
    if (json_has(description, "size"))
        buf_printf(note, " (%" PRIu64 " byte%s)", size, tool_files_plural(size));
    buf_append_string(note, ", as it is at that time.");
    if (json_member_is(description, "kind", "log"))
        buf_append_string(note, " With ?follow added, it goes on until the process ends.");
    if (json_member_is(description, "kind", "patch"))
        buf_printf(note, " Apply it with git apply, in a copy of %s as that was before.",
                   json_get_string(description, "patch_root"));
}

static void explain_upload(struct buf *note, const json_t *description, const char *path)
{
    bool is_folder = json_member_is(description, "kind", "folder");
    buf_append_string(note, "In a browser it shows a file picker. ");
    buf_append_string(note, is_folder ? "Files land in " : "The file becomes ");
    text_append_printable(note, span_of_string(path ?: SANDBOX_WORKDIR));
    buf_append_string(note, is_folder ? " under their own names: look there once the user is done. "
                                        "With ?extract added, a tar is unpacked there."
                                      : ", whatever its own name is.");
}

static int report(struct call *call, const char *url, const json_t *description, struct err *err)
{
    OWNED_BUF note = {0};
    OWNED_BUF command = {0};
    buf_append_string(&note, "Give the user this whole link. ");
    if (tool_files_is_upload(call)) {
        explain_upload(&note, description, json_get_string(call->arguments, "path"));
        buf_printf(&command, "curl --fail-with-body -T FILE '%s'", url);
    } else {
        explain_download(&note, description);
        put_curl_download(&command, url, json_get_string(description, "name") ?: "");
    }
    if (note.failed || command.failed)
        return err_no_memory(err);

    buf_printf(&call->text, "%s\n%s Anyone who has it can use it until %s. From a terminal:\n%s",
               url, buf_string(&note), json_get_string(call->result, "expires_at"),
               buf_string(&command));
    // clang-format off
    return call_set(call, err, "{s:s, s:O, s:O*, s:O*, s:s, s:s}",
        "url", url,
        "kind", json_object_get(description, "kind"),
        "name", json_object_get(description, "name"),
        "size", json_object_get(description, "size"),
        "curl", buf_string(&command),
        "note", buf_string(&note));
    // clang-format on
}

/* Nothing is looked up in the sandbox: the file may be gone, and come back. */
static int revoke_links(struct call *call, json_t *details, struct err *err)
{
    size_t count;
    if (links_revoke(call, details, &count, err) < 0)
        return -1;
    buf_printf(&call->text, "Revoked %zu %s link%s.", count, json_get_string(details, "kind"),
               tool_files_plural(count));
    if (count == 0)
        buf_append_string(&call->text,
                          " Give direction, and path or process, exactly as when the link was "
                          "made. Without path and process, all links of that direction end.");
    return call_set(call, err, "{s:I}", "revoked", (json_int_t)count);
}

int tool_file_link(struct call *call, struct err *err)
{
    const json_t *arguments = call->arguments;
    // clang-format off
    OWNED_JSON *details = json_pack("{s:s, s:O*, s:O*, s:O*}",
        "kind", tool_files_is_upload(call) ? "upload" : "download",
        "path", json_object_get(arguments, "path"),
        "process", json_object_get(arguments, "process"),
        "since", json_object_get(arguments, "since"));
    // clang-format on
    if (!details)
        return err_no_memory(err);
    if (json_get_bool(arguments, "revoke"))
        return revoke_links(call, details, err);

    const struct site *site;
    OWNED_JSON *description = NULL;
    struct credential_secret secret;
    if (tool_files_check_right(call, err) < 0 || tool_files_check_subject(call, err) < 0 ||
        links_site(call->runtime, &site, err) < 0 ||
        tool_files_describe(call, &description, err) < 0)
        return -1;
    /* The link keeps to this version, which is what the caller's right was checked for. */
    json_t *snapshot = json_object_get(description, "snapshot");
    if (snapshot && json_object_set(details, "snapshot", snapshot) < 0)
        return err_no_memory(err);
    if (links_create(call, details, json_get_number(arguments, "expires_minutes"), &secret, err) <
        0)
        return -1;

    OWNED_BUF url = {0};
    site_origin_put(&url, &site->origin);
    buf_printf(&url, EDGE_FILES_PATH "%s/", secret.text);
    text_encode_percent(&url, json_get_span(description, "name"), "");
    return url.failed ? err_no_memory(err) : report(call, buf_string(&url), description, err);
}
