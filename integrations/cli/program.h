/* The host's own programs, such as systemctl. They are run by argv, never through a shell. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "runtime/base/err.h"

#define ARGV(...) ((const char *const[]){__VA_ARGS__, NULL})

/* A bare name is looked for in the system's folders, since an editor's PATH may lack them. */
bool program_find(const char *name, char out_path[PATH_MAX]);

/* The first that we may run, in the absolute folders of PATH. */
bool program_find_on_path(const char *name, char out_path[PATH_MAX]);

/* On PATH, or else in the system's folders. */
bool program_find_anywhere(const char *name, char out_path[PATH_MAX]);

/* Gives `name` in the next absolute folder of `*rest`, which starts as PATH. It may not exist. */
bool program_next_on_path(const char **rest, const char *name, char out_path[PATH_MAX]);

/* Runs one to its end. Anything but exit code 0 is an error, which quotes its output. */
int program_run(const char *const *argv, struct err *err);

/* Makes this process the program, with no signal blocked or ignored. Returns only on failure. */
int program_exec(const char *path, const char *const *argv, struct err *err);
