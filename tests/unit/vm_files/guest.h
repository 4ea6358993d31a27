/*
 * Plays a guest's kernel to a file server. Each test works in a scratch folder of its own, and the
 * server serves "root" in it.
 */
#pragma once

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/vm/files/request.h"
#include "tests/unit/unit.h"

#define ROOT FUSE_ROOT_ID
#define BYTES(literal) span_of(literal, sizeof(literal) - 1)
#define FIXED(type, ...) span_of(&(struct type){__VA_ARGS__}, sizeof(struct type))
#define NOTHING BYTES("")

enum ground {
    SHARED,  /* a plain folder */
    PRIVATE, /* a plain folder that the server is told is the guest's alone */
    OVERLAY, /* "lower" under "upper" */
};

extern struct guest {
    struct file_server *server;
    enum ground ground;
    uint32_t uid, gid;
    struct buf reply; /* the last, without its header */
} guest;

#define REPLY(type) ((const struct type *)guest.reply.data)

int guest_enter(void **state);
int guest_leave(void **state);
#define guest_test(test) cmocka_unit_test_setup_teardown(test, guest_enter, guest_leave)

/* Runs a script in the scratch folder, which must succeed. */
void host(const char *script);
/* Starts a server, in place of the last. Where OVERLAY can't be mounted, it skips the test. */
void guest_boot(enum ground ground);
/* Returns a file that holds the state, and nothing else. */
int guest_save(void);
/* Starts a server from that, and closes `fd`. */
void guest_load(int fd);
/* Goes on from a saved state, over a copy of private files. An overlay's "upper" becomes a layer.
 */
void guest_fork(void);
size_t count_descriptors(void);
/* Lets the process open only so many more. With -1, as many as before. */
void spare_descriptors(int count);

/* These return 0, or the negative errno of the reply. */
int ask(uint32_t opcode, uint64_t id, struct span fixed, const char *name, struct span rest);
int ask_lookup(uint64_t folder, const char *name);
int ask_getattr(uint64_t id);
int ask_open(uint64_t id, uint32_t flags);
int ask_create(uint64_t folder, const char *name, uint32_t mode);
int ask_mkdir(uint64_t folder, const char *name, uint32_t mode);
int ask_symlink(uint64_t folder, const char *name, const char *target);
int ask_link(uint64_t id, uint64_t folder, const char *name);
int ask_unlink(uint64_t folder, const char *name);
int ask_rmdir(uint64_t folder, const char *name);
int ask_rename(uint64_t from, const char *old, uint64_t to, const char *new, uint32_t flags);
int ask_read(uint64_t id, uint64_t offset, uint32_t size);
int ask_write(uint64_t id, uint64_t offset, struct span data);
int ask_chmod(uint64_t id, uint32_t mode);
int ask_truncate(uint64_t id, uint64_t size);

/* These must succeed. */
uint64_t entry_id(int result);
uint64_t look_up(const char *path);
uint64_t open_path(const char *path, uint32_t flags);
struct fuse_attr attributes(uint64_t id);
const char *content(uint64_t id);
void release(uint64_t id);
void forget(uint64_t id);
/* Appends "name/" for each entry of one reply. Returns the last cookie, or 0 at the end. */
uint64_t list_some(uint64_t id, uint32_t opcode, uint64_t cookie, struct buf *out_names);

#define assert_done(call) assert_int_equal(call, 0)
#define assert_errno(call, errnum) assert_int_equal(-(call), errnum)
