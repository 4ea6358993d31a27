#include "runtime/init/files/files.h"

#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/init/files/protocol.h"

int files_main(void)
{
    struct err err;
    OWNED_BUF reply = {0};
    err_record(&err, ERR_UNSUPPORTED, "This init has no file operations.");
    files_error_put(&reply, &err);
    return fd_write_all(STDOUT_FILENO, buf_span(&reply)) < 0;
}
