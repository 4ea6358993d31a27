#include "runtime/launcher/exchange.h"

int traces_serve_open(struct exchange *x UNUSED, struct err *err)
{
    return err_set(err, ERR_UNSUPPORTED, "Not built yet.");
}

int traces_serve_remove(struct exchange *x UNUSED, struct err *err)
{
    return err_set(err, ERR_UNSUPPORTED, "Not built yet.");
}

int traces_serve_list(struct exchange *x UNUSED, struct err *err)
{
    return err_set(err, ERR_UNSUPPORTED, "Not built yet.");
}
