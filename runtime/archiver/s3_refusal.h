/* What a bucket's refusal means. */
#pragma once

#include "runtime/json/json.h"

struct s3_refusal {
    const char *bucket;
    const char *endpoint;
    const char *region; /* that the request was signed for */

    long status;
    const json_t *document;    /* as s3_xml_parse() gives it; may be NULL */
    const char *bucket_region; /* the header x-amz-bucket-region; may be NULL */
};

/*
 * Returns -1. ERR_UNAVAILABLE is for what may pass, ERR_NOT_FOUND for an object or an upload that
 * S3 itself says it lacks, and ERR_DENIED for what the operator has to mend.
 */
int s3_refusal_explain(const struct s3_refusal *refusal, struct err *err);
