#include "integrations/cli/pictures.h"

#include <fcntl.h>
#include <unistd.h>

#include "integrations/cli/print.h"
#include "runtime/base/fd.h"

static bool is_picture(const json_t *block)
{
    return json_member_is(block, "type", "image");
}

size_t pictures_count(const json_t *content)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(content); i++)
        count += is_picture(json_array_get(content, i));
    return count;
}

static int save(const json_t *block, const char *path, struct err *err)
{
    OWNED_BUF bytes = {0};
    if (text_decode_base64(&bytes, json_get_span(block, "data")) < 0)
        return err_set(err, ERR_INTERNAL, "The picture is not in base64.");
    if (bytes.failed)
        return err_no_memory(err);
    OWNED_FD fd = strcmp(path, "-") == 0
                      ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                      : open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (fd < 0 || fd_write_all(fd, buf_span(&bytes)) < 0)
        return err_from_errno(err, "write %s", path);
    return 0;
}

static int save_further(const json_t *block, const char *first, size_t number, struct err *err)
{
    if (strcmp(first, "-") == 0) {
        print_error("Picture %zu is left out. To keep them all, name a file.", number);
        return 0;
    }
    const char *ending = strrchr(basename(first), '.') ?: first + strlen(first);
    OWNED_BUF path = {0};
    buf_printf(&path, "%.*s-%zu%s", (int)(ending - first), first, number, ending);
    if (path.failed)
        return err_no_memory(err);
    if (save(block, buf_string(&path), err) < 0)
        return -1;
    print_error("Picture %zu is in %s.", number, buf_string(&path));
    return 0;
}

int pictures_save(const json_t *content, const char *path, struct err *err)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *block = json_array_get(content, i);
        if (is_picture(block) &&
            (++count == 1 ? save(block, path, err) : save_further(block, path, count, err)) < 0)
            return -1;
    }
    return count > 0 ? 0 : err_set(err, ERR_NOT_FOUND, "The result has no picture for --output.");
}
