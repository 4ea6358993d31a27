/* Finds what differs between the two trees. */
#pragma once

#include "runtime/layers/entry.h"
#include "runtime/layers/protocol.h"

struct difference {
    const char *path;
    struct entry before;
    struct entry after;
    bool has_same_content; /* both exist, and have one type: only attributes differ */
    bool is_too_deep;      /* a folder that isn't entered, so it counts as changed */
};

typedef int difference_visit(const struct difference *difference, void *context, struct err *err);

/* Visits those that the request's paths choose, in the order of layers_path_compare(). */
int compare_trees(const struct layers_request *request, difference_visit *visit, void *context,
                  struct err *err);
