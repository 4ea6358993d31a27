/* One HTTP request with its redirects, through libcurl. Any thread may make one. */
#pragma once

#include "runtime/puller/answer.h"
#include "runtime/puller/challenge.h"
#include "runtime/puller/reach.h"

/* `reach` and `trust`, which is PEM, must last. */
int web_open(const struct reach *reach, struct span trust, struct err *err);

struct web_answer {
    long status;          /* 0 if none came */
    struct origin origin; /* that was asked last */
    bool is_elsewhere;    /* a redirect has led to another origin */
    bool may_lack_tls;    /* after a failure: plain HTTP may work there, and is allowed */
    bool has_stalled;
    struct challenge challenge;
    int64_t retry_after_seconds; /* -1 if it doesn't say */
    uint64_t range_start;        /* of a 206 */
    struct oci_digest digest;    /* Docker-Content-Digest, or empty */
    struct answer_code error_code;
};

struct web_request {
    const char *url;
    /* These two go to that URL's origin alone. Both are optional. */
    const char *authorization;
    const char *form; /* makes it a POST */
    const char *accept;
    uint64_t range_start;
    int channel_fd; /* the request ends when the daemon closes it */
    /* Gets the content of a 200 or a 206. */
    int (*write)(void *context, const struct web_answer *answer, struct span bytes,
                 struct err *err);
    void *context;
};

/* Any status is a success. ERR_UNAVAILABLE means that another try may help. */
int web_send(const struct web_request *request, struct web_answer *out_answer, struct err *err);
