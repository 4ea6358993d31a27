/* Only the error's code is passed on: S3's messages quote the request, with its credentials. */
#include "runtime/archiver/s3_refusal.h"

#include <ctype.h>

#define CODE_MAX 64
#define REGION_MAX 40
#define REGION_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"

#define CHECK_SETTINGS " The operator can check \"archive\", its region and its credentials."
#define RENEW_TOKEN                                                                          \
    " Its temporary credentials have run out. The operator can set new ones, or a key that " \
    "lasts, and restart Paddock."

struct meaning {
    const char *code;
    enum err_code kind;
    const char *advice;
};

/* Where the status alone would mislead. */
static const struct meaning meanings[] = {
    {"NoSuchKey", ERR_NOT_FOUND, ""},
    {"NoSuchUpload", ERR_NOT_FOUND, ""},
    {"NoSuchBucket", ERR_DENIED, CHECK_SETTINGS},
    {"ConditionalRequestConflict", ERR_UNAVAILABLE, ""},
    {"IncompleteBody", ERR_UNAVAILABLE, ""},
    {"OperationAborted", ERR_UNAVAILABLE, ""},
    {"RequestTimeout", ERR_UNAVAILABLE, ""},
    {"TemporaryRedirect", ERR_UNAVAILABLE, ""},
    {"ExpiredToken", ERR_DENIED, RENEW_TOKEN},
    {"TokenRefreshRequired", ERR_DENIED, RENEW_TOKEN},
    {"RequestTimeTooSkewed", ERR_DENIED, " This host's clock is wrong. The operator can set it."},
    {"InvalidObjectState", ERR_DENIED,
     " The object is in cold storage. The operator can restore it there, and keep the bucket's "
     "lifecycle rules away from Paddock's objects."},
};

static struct meaning find_meaning(long status, const char *code)
{
    for (size_t i = 0; i < ARRAY_LENGTH(meanings); i++)
        if (strcmp(code, meanings[i].code) == 0)
            return meanings[i];
    /* A proxy that has lost its server says so. Taken for S3's word, it would free a name. */
    if (status == 404)
        return (struct meaning){code, ERR_UNAVAILABLE,
                                " That is not S3's answer for a missing object." CHECK_SETTINGS};
    if (status == 200 || status == 408 || status == 429 || (status >= 500 && status != 501))
        return (struct meaning){code, ERR_UNAVAILABLE, ""};
    return (struct meaning){code, ERR_DENIED, CHECK_SETTINGS};
}

/* NULL unless the bucket is said to be in another than ours. */
static const char *find_other_region(const struct s3_refusal *refusal)
{
    const char *region =
        refusal->bucket_region ?: json_get_string(refusal->document, "Region") ?: "";
    size_t length = strspn(region, REGION_CHARACTERS);
    bool is_misdirected = refusal->status / 100 == 3 || refusal->status == 400;
    return is_misdirected && length > 0 && length <= REGION_MAX && region[length] == '\0' &&
                   strcmp(region, refusal->region) != 0
               ? region
               : NULL;
}

int s3_refusal_explain(const struct s3_refusal *refusal, struct err *err)
{
    const char *region = find_other_region(refusal);
    if (region)
        return err_set(err, ERR_DENIED,
                       "The bucket \"%s\" is in the region %s, not %s. The operator can set "
                       "\"archive_region\" in config.json to that, and restart Paddock.",
                       refusal->bucket, region, refusal->region);

    const char *code = json_get_string(refusal->document, "Code") ?: "";
    int length = 0;
    while (length < CODE_MAX && isalpha((uint8_t)code[length]))
        length++;
    struct meaning meaning = find_meaning(refusal->status, code);
    return err_set(err, meaning.kind, "The bucket \"%s\" at %s answered %ld%s%.*s.%s",
                   refusal->bucket, refusal->endpoint, refusal->status, length > 0 ? " " : "",
                   length, code, meaning.advice);
}
