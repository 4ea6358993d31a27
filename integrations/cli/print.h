/* What people read. Text may come from a sandbox, so control characters are shown, not obeyed. */
#pragma once

#include "runtime/base/text.h"
#include "runtime/json/json.h"

/* A message on stderr, after "paddock: ". Further lines are indented, so none passes for ours. */
void print_error(const char *format, ...) PRINTF_LIKE(1, 2);

/* Each of an array of strings, as such a message. */
void print_warnings(const json_t *warnings);

/* Those of a sandbox that is used in passing: in brief, and only if stderr is a terminal. */
void print_host_warnings(const json_t *warnings);

/* One line on stdout, however long. */
void print_plain(const char *format, ...) PRINTF_LIKE(1, 2);

/* A line for each string of an array or, with `key`, for that member of each. Returns 0. */
int print_each(const json_t *array, const char *key);

/* Text and a newline on stdout, whose cursor is at `column`. Further lines start there too. */
void print_wrapped(size_t column, const char *text);

/* A value on stdout: indented on a terminal, and otherwise as one line. */
int print_json(const json_t *value, struct err *err);

/* The same for `{key: value}`. */
int print_json_member(const char *key, const json_t *value, struct err *err);

/* Indented wherever it goes, for what people save and edit. */
int print_json_indented(const json_t *value, struct err *err);

/* Fails if stdout lost anything, unless that is because its reader has left. */
int print_flush(struct err *err);
