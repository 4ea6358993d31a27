#include "runtime/launcher/exchange.h"

int layers_serve(struct exchange *x UNUSED, struct err *err)
{
    return err_set(err, ERR_UNSUPPORTED, "Not built yet.");
}
