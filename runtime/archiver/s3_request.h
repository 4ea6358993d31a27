/* One signed request to the bucket, which is tried again if the failure may pass. */
#pragma once

#include "runtime/json/json.h"

#define S3_ETAG_BYTES 200

/* Before confinement. The two are ARCHIVER_FD_CONFIG's and ARCHIVER_FD_NETWORK's. */
int s3_open(json_t *config, json_t *network, struct err *err);

/* Before the first request: where it works, and whether it gives up within seconds. */
void s3_begin(const char *folder, bool is_hasty);

/* What the bucket's name for each object starts with. */
const char *s3_prefix(void);

struct s3_request {
    const char *method;
    const char *key;         /* NULL for the bucket */
    const struct buf *query; /* optional. SigV4 wants it in the order of the names. */
    struct span body;
    /* Optional: a header, "if-match" or "if-none-match". Such a request is sent only once. */
    const char *condition;
    const char *etag;
    /* Optional: a text in the document of a successful answer. Without it, that was cut short. */
    const char *needs;
    struct buf *content; /* optional: gets that of a successful answer, as `write` would */
    /* Optional: takes the content of a successful answer, in place of `document`, across cuts. */
    int (*write)(struct span bytes, struct err *err);
};

/* Start with a zeroed one. */
struct s3_answer {
    long status;
    json_t *document; /* as s3_xml_parse() gives it; may be NULL */
    char etag[S3_ETAG_BYTES];
};

void s3_answer_free(struct s3_answer *answer);
#define OWNED_ANSWER CLEANUP(s3_answer_free) struct s3_answer

/* After that many failed attempts, the last with `err`: pauses, and says whether to make another.
 */
bool s3_may_retry(int attempts, const struct err *err);

/* Fails for an answer that makes no sense. */
int s3_garbled(struct err *err);

/* Any status but 2xx is a failure, as s3_refusal_explain() has it. */
int s3_send(const struct s3_request *request, struct s3_answer *out, struct err *err);
