/*
 * One call of a tool, as its handler sees it.
 *
 * A handler runs on a fiber of its own, so it reads top to bottom and may wait, while the daemon
 * serves others. It returns 0 with `result` and `text` filled in, each complete alone, or -1.
 */
#pragma once

#include "runtime/base/id.h"
#include "runtime/base/mask.h"
#include "runtime/base/progress.h"
#include "runtime/json/json.h"

struct caller;
struct init_output;
struct runtime;
struct sandbox;

struct call {
    struct runtime *runtime;
    struct caller *caller;
    json_t *arguments;       /* checked against the tool's schema, with its defaults filled in */
    struct request_id id;    /* the same for each repeat of this call */
    bool changes;            /* the tool is not read-only */
    bool is_peek;            /* an onlooker's: neither the sandbox nor its agent may notice it */
    struct sandbox *sandbox; /* held, if the tool's row asks for one */
    int64_t began_ms;
    int64_t deadline_ms; /* for waits that the caller didn't choose */
    bool has_run;        /* a command: even after a failure, it must not run again */
    uint64_t step;       /* 0 if it isn't one */
    bool restarted;      /* waking it took a new instance */

    json_t *result; /* an object, which gets "sandbox" and "restarted" added */
    struct buf text;
    char progress[PROGRESS_TEXT_MAX]; /* optional: what it is doing, for a client that asks */
    json_t *images;                   /* optional: an array of MCP image blocks */
    json_t *exit;           /* optional: the end of its command, which call_trace() takes */
    json_t *warnings;       /* optional: an array of more sentences for the result's */
    json_t *workspace_news; /* optional: what the client has said, for the result */
};

typedef int tool_handler(struct call *call, struct err *err);

/*
 * call_set(call, err, format, ...) adds json_pack()'s object to the result.
 * Its strings must be valid UTF-8: pass a sandbox's bytes as "o" with json_from_bytes().
 */
int call_set(struct call *call, struct err *err, const char *format, ...);

/*
 * Runs a file job in the call's sandbox, with `request` and then `content` as its input, and
 * collects its stdout, which is untrusted. Fails if the job writes more than `max_reply_bytes`, is
 * killed, takes longer than a call may, or exits with anything but 0.
 */
int call_run_file_job(struct call *call, struct span request, struct span content,
                      size_t max_reply_bytes, struct buf *out_reply, struct err *err);
/* Always fails, with why a file job didn't come to a good end. */
int call_explain_file_job(const struct call *call, const struct init_output *output,
                          struct err *err);

/* "wait_seconds"; or else what is left of the call's own time, up to `usual_ms`. */
uint32_t call_wait_ms(const struct call *call, uint32_t usual_ms);

/* Returns `note`, with a space at its end unless it is empty. */
static inline struct buf *next_sentence(struct buf *note)
{
    buf_append_string(note, note->length > 0 ? " " : "");
    return note;
}

/* Frees what it holds. */
void call_free(struct call *call);

/* Finds the sandbox that the arguments name, or the caller's default one. */
int call_find_sandbox(struct call *call, struct err *err);
/* Fails unless `test` holds for the caller's standing and the sandbox's. */
int call_check_policy(const struct call *call, bool (*test)(const json_t *, const json_t *),
                      struct err *err);
/* Before working in the sandbox, or changing it: it must give no more than the caller has. */
int call_claim_sandbox(struct call *call, struct err *err);
/* Claims it, and leaves it started. */
int call_wake_sandbox(struct call *call, struct err *err);
/* Around whatever may change the sandbox's files. The second is for after a failure too. */
int call_begin_step(struct call *call, struct err *err);
void call_end_step(struct call *call);
/* Creates a sandbox from sandbox_create's arguments, and makes it the call's. */
int call_create_sandbox(struct call *call, json_t *arguments, bool ephemeral, struct err *err);

/* A new array of the ports that something listens on there, and a sentence that says so. */
json_t *call_listening_ports(const struct call *call, struct buf *sentence);

/* Adds the exposed secrets that could turn up in what the call returns. */
void call_fill_mask(const struct call *call, struct mask *mask);

/* Waits until it is in the trace of each sandbox that it concerns. `failure` may be NULL. */
void call_trace(struct call *call, const char *tool, const struct err *failure);
/* The same for the binary stream to a command, once that runs or can't. */
void call_trace_stream(struct call *call, const char *process, const struct err *failure);
/* The same for an upload or a download. `end` is its last frame, if it succeeded. */
void call_trace_transfer(struct call *call, const json_t *hello, json_t *end,
                         const struct err *failure);

/* Adds each warning to the text. */
void call_print_warnings(struct call *call, const json_t *warnings);

/* sandbox.c, sandbox_info.c */
tool_handler tool_sandbox_create, tool_sandbox_update, tool_sandbox_control, tool_sandbox_delete;
tool_handler tool_sandbox_list, tool_sandbox_info;
/* history.c, diff.c, trace.c */
tool_handler tool_sandbox_rollback, tool_sandbox_diff, tool_trace_read;
/* fork.c, catalog.c */
tool_handler tool_sandbox_fork, tool_snapshot_create, tool_catalog, tool_catalog_delete;
/* process.c */
tool_handler tool_exec, tool_process_read, tool_process_write, tool_process_kill;
/* workspace.c */
tool_handler tool_workspace_apply;
/* preview.c */
tool_handler tool_preview_link;
/* files.c */
tool_handler tool_file_read, tool_file_write, tool_file_edit, tool_file_list, tool_file_search;
tool_handler tool_file_link;
/* code.c, service.c, image.c, prewarm.c */
tool_handler tool_code_run, tool_service_call, tool_image_build, tool_sandbox_prewarm;
/* desktop.c */
tool_handler tool_desktop;
