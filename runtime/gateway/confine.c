#include "runtime/gateway/confine.h"

#include "runtime/seccomp/filter.h"
#include "runtime/seccomp/landlock.h"

int confine(struct err *err)
{
    const struct landlock_folder own = {.path = ".", .is_writable = true};
    const struct landlock_rules rules = {
        .folders = &own, .folder_count = 1, .may_resolve = true, .may_use_tcp = true};
    if (landlock_confine(&rules, err) < 0)
        return -1;
    return seccomp_filter_load(SECCOMP_FILTER_GATEWAY, err);
}
