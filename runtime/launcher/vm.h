/* The sandbox around a VM: an ordinary one, whose PID 1 starts as runtime/vm/start.h says. */
#pragma once

#include "runtime/launcher/launcher.h"
#include "runtime/vm/protocol.h"
#include "runtime/vm/start.h"

/* In the stage, beside the folder that the sandbox's files are mounted on. */
#define VM_STAGE_NAME "vm"

/* Among the instances' sockets. */
struct vm_socket_name {
    char text[SANDBOX_ID_LENGTH + sizeof(".vm")];
};

struct vm_socket_name vm_socket_name(const struct sandbox_id *id);

/* ERR_UNSUPPORTED, with the fix, unless the host has all that such a start needs. */
int vm_check(const struct launcher *launcher, enum launcher_start how, struct err *err);

/* Fills in those of enum vm_fd. */
int vm_open_files(const struct launcher *launcher, const struct sandbox_id *id,
                  enum launcher_start how, int fds[VM_FD_COUNT], struct err *err);

/* Puts a root around the sandbox's files, which are the working folder, and enters that. */
int vm_wrap_root(struct err *err);
