/* The back end that works anywhere: a plain folder for each sandbox, with no limit enforced. */
#include <errno.h>
#include <sys/stat.h>

#include "runtime/storage/backend.h"
#include "runtime/storage/tree.h"

static int folders_create(struct storage *storage, const struct sandbox_id *id, struct err *err)
{
    if (mkdirat(storage->sandboxes_fd, id->text, 0700) < 0 && errno != EEXIST)
        return err_from_errno(err, "create the folder of %s", id->text);
    return 0;
}

static int folders_set_limit(UNUSED struct storage *storage, UNUSED const struct sandbox_id *id,
                             UNUSED uint64_t bytes, UNUSED struct err *err)
{
    return 0;
}

static int folders_usage(struct storage *storage, const struct sandbox_id *id, uint64_t *out_bytes,
                         struct err *err)
{
    return tree_measure(storage->sandboxes_fd, id->text, out_bytes, err);
}

static int folders_remove(struct storage *storage, const struct sandbox_id *id, struct err *err)
{
    return tree_remove(storage->sandboxes_fd, id->text, err);
}

/* Removed files go back to the host at once. */
static int folders_tidy(UNUSED struct storage *storage, UNUSED struct err *err)
{
    return 0;
}

const struct storage_backend storage_folders_backend = {
    .kind = STORAGE_FOLDERS,
    .enforces_limit = false,
    .create = folders_create,
    .set_limit = folders_set_limit,
    .usage = folders_usage,
    .remove = folders_remove,
    .tidy = folders_tidy,
};
