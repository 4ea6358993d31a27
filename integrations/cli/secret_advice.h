/* What else it takes before a sandbox can use a secret that was just set. */
#pragma once

#include "runtime/json/json.h"

/* `secret` is as the gateway lists it. Prints nothing if the policies can't be read. */
void secret_advice_print(const char *config_path, const json_t *secret);
