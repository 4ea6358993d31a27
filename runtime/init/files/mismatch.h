/* What to tell the author of an edit that matches no place, or several. Both always fail. */
#pragma once

#include "runtime/init/files/editor.h"

struct mismatch {
    const char *path;
    struct span file;
    enum charset charset;
    const struct files_edit *edit;
};

/* Shows the text that is most like old_text. It takes about linear time. */
int mismatch_explain_none(const struct mismatch *mismatch, struct err *err);
int mismatch_explain_several(const struct mismatch *mismatch, const struct editor *editor,
                             struct err *err);
