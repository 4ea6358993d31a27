#include "runtime/catalog/catalog.h"

int catalog_pin_snapshot(struct runtime *runtime UNUSED, const char *owner UNUSED, const char *name,
                         struct pin *out_pin UNUSED, struct err *err)
{
    return err_set(err, ERR_NOT_FOUND, "No snapshot named \"%s\".", name);
}
