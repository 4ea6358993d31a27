/* An instance of a sandbox: its namespaces, its cgroups and its init. */
#pragma once

#include "runtime/launcher/launcher.h"

/* Makes the sandbox's folder too, if it has none. After a failure, stop it. */
int instance_start(const struct launcher *launcher, const struct sandbox_id *id,
                   const struct image_id *image, const struct launcher_limits *limits,
                   const struct volume_mounts *volumes, enum launcher_start how,
                   enum usr_access *out_usr_access, struct err *err);

/* Connects to init, which drops its earlier connection. ERR_NOT_FOUND if none runs. */
int instance_connect(const struct launcher *launcher, const struct sandbox_id *id, int *out_fd,
                     struct err *err);

/* The same for the socket on which its paddock-vm takes requests. */
int instance_connect_vm(const struct launcher *launcher, const struct sandbox_id *id, int *out_fd,
                        struct err *err);

/*
 * Returns once its processes and cgroups are gone. Safe to repeat. Unmounting takes the longer the
 * more files it has used, so it needn't be waited for unless the folder is to be mounted again.
 */
int instance_stop(const struct launcher *launcher, const struct sandbox_id *id, bool awaits_mounts,
                  struct err *err);
