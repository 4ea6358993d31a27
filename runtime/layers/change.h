/* One path that differs between two trees. Times alone are no change. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define CHANGE_HASH_BYTES 32
#define LAYERS_LIST_MAX 10000

enum change_kind {
    CHANGE_ADDED,
    CHANGE_MODIFIED,
    CHANGE_DELETED,
    CHANGE_KIND_COUNT
};

enum change_type {
    CHANGE_FILE,
    CHANGE_FOLDER,
    CHANGE_SYMLINK,
    CHANGE_OTHER, /* a FIFO or a socket */
    CHANGE_TYPE_COUNT
};

/* `type`, `mode` and `size` are the new ones, or for what was deleted, the last. */
struct change {
    char *path; /* absolute, and any bytes but NUL: it need not be UTF-8 */
    enum change_kind kind;
    enum change_type type;
    uint32_t mode; /* the permissions: 07777 */
    uint64_t size; /* 0 for a folder */
    bool has_hash;
    uint8_t hash[CHANGE_HASH_BYTES]; /* SHA-256 of the content, or of a symlink's target */
};

static inline const char *change_kind_name(enum change_kind kind)
{
    static const char *const names[] = {"added", "modified", "deleted"};
    return names[kind];
}

static inline const char *change_type_name(enum change_type type)
{
    static const char *const names[] = {"file", "folder", "symlink", "other"};
    return names[type];
}
