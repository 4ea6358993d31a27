/* The workspace's two jobs, with the bases in any folder. */
#pragma once

#include "runtime/init/files/job.h"

int sync_serve(struct files_job *job, const char *state_folder, struct err *err);
int sync_find_unapplied(struct files_job *job, const char *state_folder, struct err *err);
