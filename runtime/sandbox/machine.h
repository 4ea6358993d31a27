/*
 * A machine is what a sandbox's files are written on, and what they need in order to work. It is a
 * JSON object that never changes, and goes wherever those files go: into snapshots, forks and
 * archives. An empty one, or NULL, is the host image.
 *
 *     "image"      a pin: see runtime/oci/images.h
 *     "pull"       in its place, the name of an image that a new sandbox has yet to get
 *     "workdir"    in place of the image's
 *     "vm"         true if it runs in a VM. The files are the same without one.
 *     "docker"     true if it has a Docker daemon of its own
 *     "builder"    true if it may make containers without one, in order to build an image
 *     "template"   {"name": NAME:VERSION, "env", "user", "workdir", "services", "mcp_servers"}
 */
#pragma once

#include "runtime/sandbox/isolation.h"
#include "runtime/sandbox/runtime.h"

/* Puts a copy in its place, with that member changed, or left out for NULL. Takes `value`. */
int machine_change(json_t **machine, const char *key, json_t *value, struct err *err);

/* The same, with `pin` in the place of "pull". Takes `pin`. */
int machine_take_pull(json_t **machine, json_t *pin, struct err *err);

/*
 * The same, under the isolation of that name. With NULL it keeps its own, unless the policy
 * requires a VM. So only a name takes it out of one.
 */
int machine_choose_isolation(json_t **machine, const char *name, const struct policy *policy,
                             struct err *err);
/* The name of what the policy gives a machine that has not run yet. */
const char *machine_default_isolation(const struct policy *policy);

bool machine_is_host(const json_t *machine);
/* "host", or the name under which it was pinned. */
const char *machine_image_name(const json_t *machine);
/* NULL for the host image, and before the pull. */
const char *machine_image_digest(const json_t *machine);
/* On a fiber: what the launcher mounts for it now. */
int machine_image(struct runtime *runtime, const json_t *machine, struct image_id *out_image,
                  struct err *err);
/*
 * Whether a sandbox, a snapshot, a template or the pool needs the image with that digest. Unless
 * `owner` is NULL, only theirs count.
 */
bool machine_uses_image(struct runtime *runtime, const char *digest, const char *owner);
/* Whether files that were written on one work on the other. */
bool machine_has_same_image(const json_t *a, const json_t *b);

/* Where commands start; where services do, which "workdir" doesn't change; and as whom: "" is root.
 */
const char *machine_workdir(const json_t *machine);
const char *machine_service_workdir(const json_t *machine);
const char *machine_user(const json_t *machine);
/* That member of its template, or NULL. */
json_t *machine_template(const json_t *machine, const char *key);

const struct isolation *machine_isolation(const json_t *machine);
bool machine_has_services(const json_t *machine);
/* Whether it may make containers. */
bool machine_nests(const json_t *machine);
bool machine_allows_isolation(const json_t *machine, const struct policy *policy);
/* Whether this host gives all that it needs, and the policy grants it. */
int machine_check(const struct runtime *runtime, const json_t *machine, const struct policy *policy,
                  const json_t *standing, struct err *err);
/* The same but for its isolation, which each sandbox may choose anew. */
int machine_check_nesting(const struct runtime *runtime, const json_t *machine,
                          const struct policy *policy, const json_t *standing, struct err *err);
