/* What a sandbox takes to another runner: its links and tokens, and its latest calls' results. */
#pragma once

#include "runtime/cluster/cluster.h"

extern const struct cluster_luggage luggage;
