/* A request to a file link, and its stream "file" to the daemon. */
#pragma once

#include "mcp-server/edge/request.h"
#include "mcp-server/protocol.h"

struct file_link {
    struct request *request;
    struct span token;
    struct span name; /* what follows the token and its slash, still escaped */
    struct door door;
};

/* Connects anew, and reads the greeting. On failure it has answered. */
int file_link_open(struct file_link *link);
/* Opens the stream. Takes `members`, the rest of the hello. */
int file_link_ask(struct file_link *link, json_t *members, struct err *err);

/* Whether the query has `name`, and doesn't set it to 0 or false. */
bool file_link_has_switch(const struct file_link *link, const char *name);

/* These wait for as long as it takes, and return -1 if the stream ends first. */
int file_link_read_header(struct file_link *link, uint8_t *out_type, uint32_t *out_length);
int file_link_read_exactly(struct file_link *link, size_t length, struct buf *out);

/* Parses the content of the last frame. Fails with the error that it holds, if it does. */
int file_link_parse_end(struct span content, json_t **out_end, struct err *err);

/* The link's own handlers. */
void file_link_download(struct file_link *link);
void file_link_upload(struct file_link *link);
void file_link_show_picker(struct file_link *link);
