/*
 * The parts of the host image's plan, and the seam that lets tests give it a made-up host.
 * `host_fd` is the host's root folder.
 */
#pragma once

#include "runtime/image/host_image.h"
#include "runtime/image/plan.h"

/* host_image_refresh(), for any host. */
int host_image_refresh_from(int host_fd, int trust_fd, int images_fd, bool rootless, bool thorough,
                            struct image_id *out_id, struct err *err);
/* host_image_prune(), for any host. */
int host_image_prune_from(int host_fd, int images_fd, const struct image_id *keep,
                          size_t keep_count, struct err *err);

/* The whole plan, finished. */
int host_plan_make(int host_fd, int trust_fd, bool rootless, struct plan *plan, struct err *err);

/* What is taken from the host's /etc and /var. */
int host_plan_copies(int host_fd, struct plan *plan, struct err *err);
/* The folders and links of a root, and the files that are the same on every host. */
int host_plan_skeleton(int host_fd, struct plan *plan, struct err *err);
/* passwd, group and their shadows. */
int host_plan_accounts(int host_fd, struct plan *plan, struct err *err);
/* The gateway's certificates, in place of the host's. It builds on all the other parts. */
int host_plan_trust(int host_fd, int trust_fd, struct plan *plan, struct err *err);
/* All that lies over the host's /usr. */
int host_plan_usr(int host_fd, bool rootless, struct plan *plan, struct err *err);
/*
 * After that: adds a folder for files of ours, and returns whether it could. It can't if that would
 * cover a link of the host's, or bring to light what a whiteout hides.
 */
bool host_plan_usr_folder(int host_fd, struct plan *plan, const char *path);
/* The part of host_plan_usr() which hides what is not world-readable. */
int host_plan_whiteouts(int host_fd, struct plan *plan, struct err *err);
