/* paddock setup --vm: qemu and the guest's kernel, for the Paddock that the caller uses. */
#pragma once

#include "integrations/cli/arguments.h"

int setup_vm(const struct arguments *arguments, struct err *err);
