/*
 * Finds text in a file's bytes, and works out the bytes to put in its place. It does no I/O, and
 * takes time in proportion to the file and the replacements.
 *
 * Text is compared as file_read shows it, and any line ending matches any other. There are two ways
 * to be exact about endings: old text that holds a CR is first looked for as it stands, and an edit
 * that changes nothing but endings is matched and written as given.
 */
#pragma once

#include "runtime/init/files/cursor.h"
#include "runtime/init/files/protocol.h"

#define EDITOR_PLACES_MAX 5

/* Put `bytes` in place of the `length` bytes at `offset`. */
struct editor_splice {
    size_t offset;
    size_t length;
    struct span bytes;
};

struct editor;

/* Borrows `file`. The edit's texts are UTF-8. */
int editor_new(struct span file, enum charset charset, const struct files_edit *edit,
               struct editor **out_editor, struct err *err);
void editor_free(struct editor **editor);
#define OWNED_EDITOR CLEANUP(editor_free) struct editor

/* Without `replace_all`, matches that overlap count too, since they are as ambiguous. */
size_t editor_match_count(const struct editor *editor);
/* Where the first EDITOR_PLACES_MAX of them start. */
const struct place *editor_places(const struct editor *editor);

/* One splice for each match, in order; it holds until the next call. Returns 1, 0 at the end, or
 * -1. */
int editor_next(struct editor *editor, struct editor_splice *out_splice, struct err *err);
