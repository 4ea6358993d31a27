/* The seccomp filters. They are exported from policies/seccomp/ at build time. */
#pragma once

#include "runtime/base/err.h"

enum seccomp_filter {
    /* The sandbox's allowlist, with the few calls that only init needs: clone3, and unshare of a
     * cgroup namespace. Loading it takes a third of a millisecond, so jobs inherit it. */
    SECCOMP_FILTER_INIT,
    /* In its place, where the sandbox may make containers. */
    SECCOMP_FILTER_NEST,
    /* A few instructions on top of either, which take those calls away. */
    SECCOMP_FILTER_JOB,
    SECCOMP_FILTER_LOOP, /* see seccomp_filter_before_loop() */
    SECCOMP_FILTER_DAEMON,
    SECCOMP_FILTER_GATEWAY,
    SECCOMP_FILTER_EDGE,
    SECCOMP_FILTER_FRONT,
    SECCOMP_FILTER_ARCHIVER,
    SECCOMP_FILTER_PULLER,
    SECCOMP_FILTER_LOADER, /* paddock-puller, for an archive */
    SECCOMP_FILTER_LAYERS,
    SECCOMP_FILTER_UNPACK,
};

/* For all threads. The caller has CAP_SYS_ADMIN in its user namespace, or no_new_privs. */
int seccomp_filter_load(enum seccomp_filter filter, struct err *err);

/*
 * Keeps libuv from using io_uring, and sets no_new_privs. A program that will load a filter calls
 * this before its first use of libuv, which has no option for it.
 */
int seccomp_filter_before_loop(struct err *err);
