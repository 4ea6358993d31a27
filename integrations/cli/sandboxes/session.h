/* Calls to the daemon that --url and --policy choose, for the commands for sandboxes. */
#pragma once

#include "integrations/cli/tool.h"

/* Rows for a command's flags. */
#define SESSION_FLAGS {"policy", 0, "NAME|FILE", "Work under this policy"}, DAEMON_URL_FLAG
#define SESSION_JSON_FLAG                           \
    {                                               \
        "json", 0, NULL, "Print the result as JSON" \
    }

/* Start with SESSION_OF(). It connects at its first use, after which it may not move. */
struct session {
    const struct arguments *arguments;
    int cancel_fd; /* as for tool_call() */
    struct daemon daemon;
    struct tool_link link;
    bool is_partial; /* a listing has left something out, and has said so */
};

#define SESSION_OF(given) ((struct session){.arguments = (given), .cancel_fd = -1})

void session_close(struct session *session);
#define OWNED_SESSION CLEANUP(session_close) struct session

/* These take over `request`. If that is NULL, json_pack() has met an argument that is no UTF-8. */

/* `out_result` may be NULL. */
int session_call(struct session *session, const char *tool, json_t *request, json_t **out_result,
                 struct err *err);
/* For a tool that only reads. It wakes no sandbox, and leaves nothing in a trace. */
int session_peek(struct session *session, const char *tool, json_t *request, json_t **out_result,
                 struct err *err);
/* Opens the stream `file`. */
int session_open_file(struct session *session, json_t *request, struct connection *connection,
                      struct err *err);
/* Prints what a listing says that it leaves out, but only once. */
void session_warn(struct session *session, const json_t *result);
/* Appends the member `key` of every page to the array `out`. */
int session_peek_all(struct session *session, const char *tool, json_t *request, const char *key,
                     json_t *out, struct err *err);

int session_info(struct session *session, const char *sandbox, json_t **out_info, struct err *err);

/* Deletes a "snapshot" or a "volume", and prints what went. A missing one is an error. */
int session_delete_entry(struct session *session, const char *kind, const char *name,
                         struct err *err);

/* For those that go on watching: fails once the daemon is gone. No later call starts it again. */
int session_check(struct session *session, struct err *err);

/* As rm does, it goes on past an operand that fails. Returns the exit code. */
int session_for_each(struct session *session, const char *const *operands,
                     int (*work)(struct session *session, const char *operand, struct err *err),
                     struct err *err);
