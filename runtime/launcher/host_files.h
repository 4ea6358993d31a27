/* Reading the host's tables in /proc, /sys and /etc. Each `char *text` is cut up, and may be NULL.
 */
#pragma once

#include "runtime/launcher/ids.h"

/* Whether a list with spaces, commas or newlines between its words has that one. */
bool host_list_has(const char *words, const char *word);

/* Our cgroup's path in /proc/self/cgroup, or NULL. For v2, `controller` is "". */
const char *host_own_cgroup(char *text, const char *controller);

/* What /proc/self/mountinfo says is mounted at `mount_point`: a path in its file system. */
const char *host_mount_root(char *text, const char *mount_point);

/* The user's first range in /etc/subuid or /etc/subgid. `name` may be NULL. */
bool host_subordinates(char *text, const char *name, uid_t uid, struct id_span *out_span);
