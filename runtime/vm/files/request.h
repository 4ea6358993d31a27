/* A request that is being served, and those who serve it. server.c has the table. */
#pragma once

#include <linux/fuse.h>

#include "runtime/base/wire.h"
#include "runtime/vm/files/places.h"
#include "runtime/vm/files/server.h"

/* A folder's entries, in the order of their cookies. */
struct listing {
    uint64_t folder_id; /* 0 if unused */
    uint64_t last_use;
    struct buf texts;
    struct buf entries;
};

struct file_server {
    struct nodes nodes;
    uint32_t features; /* the flags of FUSE_INIT that both sides have */
    struct listing listings[8];
    uint64_t listing_uses;
};

struct request {
    struct file_server *server;
    struct nodes *nodes;
    struct fuse_in_header header;
    struct node *node;

    /* The fixed part, then the name if it has one, then all else. */
    union {
        struct fuse_batch_forget_in batch_forget;
        struct fuse_copy_file_range_in copy;
        struct fuse_create_in create;
        struct fuse_fallocate_in fallocate;
        struct fuse_forget_in forget;
        struct fuse_fsync_in fsync;
        struct fuse_getxattr_in getxattr;
        struct fuse_init_in init;
        struct fuse_link_in link;
        struct fuse_lseek_in lseek;
        struct fuse_mkdir_in mkdir;
        struct fuse_mknod_in mknod;
        struct fuse_open_in open;
        struct fuse_read_in read;
        struct fuse_rename2_in rename;
        struct fuse_setattr_in setattr;
        struct fuse_setxattr_in setxattr;
        struct fuse_write_in write;
    } in;
    const char *name;
    struct wire rest;

    struct buf *reply; /* has room for the longest, so appending can't fail */
};

/* These take the next string of `rest`. The second wants it to be a valid name. */
int request_take_string(struct request *request, const char **out_string);
int request_take_name(struct request *request, const char **out_name);

#define request_reply(request, value) (buf_append((request)->reply, &(value), sizeof(value)), 0)

/* attributes.c */

/* Counts a look-up, so the entry must reach the guest. */
struct fuse_entry_out entry_give(const struct node *folder, struct node *node,
                                 const struct statx *status);
/* Looks `place` up in the request's folder, and replies with the entry. */
int entry_reply(struct request *request, struct place *place, struct node **out_node);
/* Clears the setuid bit, and the setgid bit if it is one, as a user's write does. */
int privileges_drop(int fd);
int serve_lookup(struct request *request);
int serve_forget(struct request *request);
int serve_batch_forget(struct request *request);
int serve_getattr(struct request *request);
int serve_setattr(struct request *request);
int serve_readlink(struct request *request);
int serve_statfs(struct request *request);

/* names.c */
int serve_create(struct request *request);
int serve_tmpfile(struct request *request);
int serve_mknod(struct request *request);
int serve_mkdir(struct request *request);
int serve_symlink(struct request *request);
int serve_link(struct request *request);
int serve_remove(struct request *request);
int serve_rename(struct request *request);

/* data.c */

/* Counts an open, and replies with its handle. */
int open_reply(struct request *request, struct node *node);
int serve_open(struct request *request);
int serve_release(struct request *request);
int serve_read(struct request *request);
int serve_write(struct request *request);
int serve_fsync(struct request *request);
int serve_fallocate(struct request *request);
int serve_lseek(struct request *request);
int serve_copy(struct request *request);

/* folders.c */
void listing_free(struct listing *listing);
int serve_opendir(struct request *request);
int serve_readdir(struct request *request);

/* xattrs.c */
int serve_getxattr(struct request *request);
int serve_setxattr(struct request *request);
int serve_removexattr(struct request *request);
