/* What a model is told about the server as a whole. */
#pragma once

#include "runtime/json/json.h"

json_t *instructions_for(bool has_workspace);
