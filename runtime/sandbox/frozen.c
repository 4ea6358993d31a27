#include "runtime/sandbox/frozen.h"

static struct launcher_request request_about(enum launcher_op op, const struct frozen_id *tree)
{
    return (struct launcher_request){.op = op, .sandbox = tree->holder, .serial = tree->serial};
}

int frozen_make(struct runtime *runtime, const struct frozen_id *target, uint32_t previous,
                bool *out_made, struct err *err)
{
    struct launcher_request request = request_about(LAUNCHER_TREE_FREEZE, target);
    struct launcher_reply reply;
    request.other = (struct frozen_id){target->holder, previous};
    if (launcher_call(runtime->launcher, &request, &reply, NULL, err) < 0)
        return -1;
    *out_made = reply.made;
    return 0;
}

int frozen_share(struct runtime *runtime, const struct frozen_id *source,
                 const struct frozen_id *target, struct err *err)
{
    struct launcher_request request = request_about(LAUNCHER_TREE_SHARE, target);
    request.other = *source;
    return launcher_call(runtime->launcher, &request, NULL, NULL, err);
}

int frozen_thaw(struct runtime *runtime, const struct frozen_id *source, struct err *err)
{
    struct launcher_request request = request_about(LAUNCHER_TREE_THAW, source);
    runtime_note_removal(runtime);
    return launcher_call(runtime->launcher, &request, NULL, NULL, err);
}

int frozen_drop(struct runtime *runtime, const struct frozen_id *tree, struct err *err)
{
    struct launcher_request request = request_about(LAUNCHER_TREE_DROP, tree);
    runtime_note_removal(runtime);
    return launcher_call(runtime->launcher, &request, NULL, NULL, err);
}

int frozen_reclaim(struct runtime *runtime, const struct sandbox_id *holder, struct err *err)
{
    struct launcher_request request = {.op = LAUNCHER_TREE_RECLAIM, .sandbox = *holder};
    return launcher_call(runtime->launcher, &request, NULL, NULL, err);
}

int frozen_list(struct runtime *runtime, const struct sandbox_id *holder, struct buf *out_serials,
                struct err *err)
{
    struct launcher_request request = {.op = LAUNCHER_TREE_LIST, .sandbox = *holder};
    return launcher_fetch(runtime->launcher, &request, out_serials, err);
}
