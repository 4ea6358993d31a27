/* The config on its way to the daemon. */
#include "runtime/base/handover.h"

#include "runtime/config/config.h"

static int put_config(struct buf *out, const struct config *config, struct err *err)
{
    OWNED_JSON *whole = config_to_json(config);
    json_append(out, whole);
    return !whole || out->failed ? err_no_memory(err) : 0;
}

int config_export(const struct config *config, int *out_fd, struct err *err)
{
    OWNED_BUF text = {0};
    if (put_config(&text, config, err) < 0)
        return -1;
    int fd = handover_make("paddock-config", buf_span(&text));
    if (fd < 0)
        return err_from_errno(err, "hand the config over");
    *out_fd = fd;
    return 0;
}

int config_export_again(const struct config *config, int fd, struct err *err)
{
    OWNED_BUF text = {0};
    if (put_config(&text, config, err) < 0)
        return -1;
    if (handover_replace(fd, buf_span(&text)) < 0)
        return err_from_errno(err, "hand the config over");
    return 0;
}

int config_import(int fd, struct config *out_config, struct err *err)
{
    OWNED_BUF text = {0};
    if (handover_read(fd, &text) < 0)
        return err_from_errno(err, "take the config over");

    OWNED_JSON *whole = NULL;
    if (json_parse(buf_span(&text), &whole, err) < 0 ||
        config_from_json(whole, out_config, err) < 0)
        return err_wrap(err, "take the config over");
    return 0;
}
