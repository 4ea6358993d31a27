/*
 * The OCI images on this host. Each owner has names for some, and the operator's names are
 * everyone's. Whatever takes a `struct err` runs on a fiber.
 *
 * Whoever uses an image keeps its pin, a JSON object that goes into records as it is:
 *
 *     {"name", "digest", "env": {NAME: value}, "workdir", "user", "origin"?: its repository}
 *
 * An image stays while it has a name, or while machine_uses_image() says so. A new pin must be in a
 * machine before its taker next waits.
 */
#pragma once

#include "runtime/oci/source.h"

/* Who asks. */
struct image_asker {
    const char *owner;
    const struct policy *policy;
    const json_t *standing;
    const json_t *credentials;       /* optional: see oci_source_open_registry() */
    const struct progress *progress; /* optional */
    /* With every owner, if it is the operator. Never for a tool, which an agent may call. */
    bool shares;
    /* Paddock itself wants it, so it needs no grant and counts against no quota. */
    bool is_vouched;

    /* In a cluster. The first keeps what is loaded or built from the other runners. */
    bool names_only_here;
    bool names_for_cluster;
    const json_t *original_layers; /* of the image that another runner has sent as one layer */
};

/* In a new daemon. The first comes before the sandboxes are loaded, and the second after. */
int images_load(struct runtime *runtime, struct err *err);
int images_start(struct runtime *runtime, struct err *err);
/* Every second: removes what nothing needs, and on a short disk what can be pulled again. */
int images_tend(struct runtime *runtime, struct err *err);

/*
 * A new pin for an image that the owner has, or NULL. It doesn't wait. In place of a name, this and
 * images_delete() take a digest, or 12 or more of its first digits if only one image has those.
 */
json_t *images_find(struct runtime *runtime, const char *owner, const char *name);
/* Whether images_pull() may succeed, as far as the name and the policy tell. It doesn't wait. */
int images_check_pull(struct runtime *runtime, const struct image_asker *asker, const char *name,
                      struct err *err);
/* For a name that images_find() lacks. Those who pull the same at once share the work. */
int images_pull(struct runtime *runtime, const struct image_asker *asker, const char *name,
                json_t **out_pin, struct err *err);
/* Asks the registry under the asker's own policy, whatever the name has meant so far. */
int images_pull_anew(struct runtime *runtime, const struct image_asker *asker, const char *name,
                     json_t **out_pin, struct err *err);
/* The same, and in a cluster the name then means that digest on every runner. */
int images_pull_for_all(struct runtime *runtime, const struct image_asker *asker, const char *name,
                        json_t **out_pin, struct err *err);
/* From an archive that has been written whole. `name` is NULL for the archive's own. */
int images_import(struct runtime *runtime, const struct image_asker *asker,
                  struct oci_source *archive, const char *name, json_t **out_pin, struct err *err);
/* For an untrusted pin out of a bundle: the same image if the owner has it, or may pull it. */
int images_obtain_again(struct runtime *runtime, const struct image_asker *asker,
                        const json_t *foreign_pin, json_t **out_pin, struct err *err);

/* Whether any owner still has a name for it. */
bool images_is_named(const struct runtime *runtime, const char *digest);

/* What the launcher mounts for a pin. */
int images_mountable(struct runtime *runtime, const json_t *pin, struct image_id *out_image,
                     struct err *err);

/* A new array of {name, digest, size_bytes, used_ms, in_use, shared}. */
json_t *images_list(struct runtime *runtime, const char *owner);
/* Appends " Did you mean ...?" if the owner has an image that `name` may be a slip for. */
void images_suggest(struct buf *out, struct runtime *runtime, const char *owner, const char *name);
/* Takes the name away, or fails with ERR_NOT_FOUND. Sandboxes keep the image. */
int images_delete(struct runtime *runtime, const char *owner, const char *name, struct err *err);

struct prune_order {
    const char *owner;
    bool takes_all; /* also what can't be pulled again */
    bool is_dry;    /* changes nothing */
};

/*
 * Takes the owner's names off the images that they don't use. Gives a new object: {"deleted": those
 * names, "kept": the ones that only `takes_all` takes, "freed_bytes"}.
 */
int images_prune(struct runtime *runtime, const struct prune_order *order, json_t **out_report,
                 struct err *err);
