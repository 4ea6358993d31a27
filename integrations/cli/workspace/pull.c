#include "integrations/cli/workspace/pull.h"

void pull_free(struct pull *pull)
{
    buf_free(&pull->pulled);
    buf_free(&pull->conflicts);
}
