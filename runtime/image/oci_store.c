#include "runtime/image/oci_store.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/layers/protocol.h"
#include "runtime/storage/tree.h"

#define MARKS_NAME "marks"
#define LOWER_NAME "lower"

struct layer_name {
    char text[2 * sizeof(struct layer_id) + 1];
};

static struct layer_name name_of(const struct layer_id *layer)
{
    struct layer_name name;
    text_encode_hex(name.text, span_of(layer->bytes, sizeof(layer->bytes)));
    return name;
}

static int open_folder(int dir_fd, const char *name)
{
    return openat(dir_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static const char *opaque_attribute(bool rootless)
{
    return rootless ? "user.overlay.opaque" : "trusted.overlay.opaque";
}

int oci_store_open(int images_fd, int *out_fd, struct err *err)
{
    return folder_make_at(images_fd, OCI_STORE_NAME, 0700, out_fd, err);
}

int oci_store_list(int store_fd, struct buf *out_names, struct err *err)
{
    OWNED_DIR *listing = folder_list(store_fd);
    if (!listing)
        return err_from_errno(err, "list the images' layers");
    for (const struct dirent *entry; (entry = folder_next(listing));)
        buf_append(out_names, entry->d_name, strlen(entry->d_name) + 1);
    return 0;
}

static int begin_draft(int store_fd, const struct image_id *draft, int *out_fd, struct err *err)
{
    OWNED_FD fd =
        mkdirat(store_fd, draft->text, 0700) < 0 ? -1 : open_folder(store_fd, draft->text);
    if (fd < 0 || mkdirat(fd, OCI_STORE_ROOT, 0700) < 0 ||
        fchmodat(fd, OCI_STORE_ROOT, 0755, 0) < 0)
        return err_from_errno(err, "create a folder for a layer");
    *out_fd = fd_take(&fd);
    return 0;
}

int oci_store_begin_layer(int store_fd, const struct image_id *draft, int *out_marks_fd,
                          struct err *err)
{
    OWNED_FD fd = -1;
    if (begin_draft(store_fd, draft, &fd, err) < 0)
        return -1;
    *out_marks_fd = openat(fd, MARKS_NAME, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return *out_marks_fd < 0 ? err_from_errno(err, "create a layer's " MARKS_NAME) : 0;
}

/*
 * An overlay lists a folder that only one layer has as it is, whiteouts and all, unless that has an
 * origin. Of a lower layer, it never reads the value.
 */
static int apply_mark(int root_fd, char kind, const char *path, bool rootless, struct err *err)
{
    OWNED_FD fd = -1;
    do
        fd = fd_open_resolved(root_fd, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0,
                              RESOLVE_IN_ROOT | RESOLVE_NO_XDEV | RESOLVE_NO_MAGICLINKS);
    while (fd < 0 && errno == EAGAIN);
    /* A later entry of the layer has taken its place. */
    if (fd < 0 && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP))
        return 0;

    const char *origin = rootless ? "user.overlay.origin" : "trusted.overlay.origin";
    if (fd < 0 || (kind == LAYERS_MARK_OPAQUE ? fsetxattr(fd, opaque_attribute(rootless), "y", 1, 0)
                                              : fsetxattr(fd, origin, "", 0, 0)) < 0)
        return err_from_errno(err, "mark a folder of the layer for overlays");
    return 0;
}

static int apply_marks(int draft_fd, bool rootless, struct err *err)
{
    OWNED_BUF marks = {0};
    OWNED_FD root_fd = open_folder(draft_fd, OCI_STORE_ROOT);
    if (root_fd < 0)
        return err_from_errno(err, "open the layer");
    if (file_read_at(draft_fd, MARKS_NAME, LAYERS_MARKS_MAX_BYTES, &marks, err) < 0)
        return -1;
    for (size_t at = 0; at < marks.length; at += strlen(buf_string(&marks) + at) + 1) {
        const char *mark = buf_string(&marks) + at;
        if (mark[0] != '\0' && apply_mark(root_fd, mark[0], mark + 1, rootless, err) < 0)
            return -1;
    }
    return 0;
}

int oci_store_publish(int store_fd, const struct image_id *draft, const struct layer_id *layer,
                      bool rootless, struct err *err)
{
    OWNED_FD draft_fd = open_folder(store_fd, draft->text);
    if (draft_fd < 0)
        return err_from_errno(err, "open %s", draft->text);
    if (apply_marks(draft_fd, rootless, err) < 0 ||
        oci_store_remove_layer(store_fd, layer, err) < 0)
        return -1;
    if (renameat(draft_fd, OCI_STORE_ROOT, store_fd, name_of(layer).text) < 0)
        return err_from_errno(err, "publish the layer");
    /* Should these fail, the daemon's sweep finds the rest. */
    unlinkat(draft_fd, MARKS_NAME, 0);
    unlinkat(store_fd, draft->text, AT_REMOVEDIR);
    return 0;
}

/* An overlay takes a folder only once, and the higher of two equal layers hides the lower. */
static bool comes_again(const struct layer_ids *layers, size_t index)
{
    for (size_t i = index + 1; i < layers->count; i++)
        if (memcmp(&layers->items[i], &layers->items[index], sizeof(layers->items[i])) == 0)
            return true;
    return false;
}

int oci_store_begin_stack(int store_fd, const struct image_id *stack,
                          const struct layer_ids *layers, bool rootless, struct err *err)
{
    OWNED_FD stack_fd = -1;
    OWNED_BUF lower = {0};
    if (begin_draft(store_fd, stack, &stack_fd, err) < 0)
        return -1;

    bool hides_rest = false;
    for (size_t index = layers->count, count = 0; index-- > 0 && !hides_rest;) {
        if (comes_again(layers, index))
            continue;
        char name[24];
        char target[sizeof("../") + sizeof(struct layer_name)];
        snprintf(name, sizeof(name), "%zu", count++);
        snprintf(target, sizeof(target), "../%s", name_of(&layers->items[index]).text);
        OWNED_FD layer_fd = open_folder(stack_fd, target);
        if (layer_fd < 0 || symlinkat(target, stack_fd, name) < 0)
            return err_from_errno(err, "stack the layer %.12s", target + strlen("../"));
        buf_printf(&lower, "%s%s", lower.length > 0 ? ":" : "", name);
        /* An overlay doesn't look whether a layer's own root is opaque. */
        hides_rest = fgetxattr(layer_fd, opaque_attribute(rootless), NULL, 0) > 0;
    }
    if (lower.failed)
        return err_no_memory(err);
    if (symlinkat(buf_string(&lower), stack_fd, LOWER_NAME) < 0)
        return err_from_errno(err, "stack the layers");
    return 0;
}

int oci_store_mount(const char *stack_path, const char *above, const char *options,
                    const char *target, unsigned long flags, struct err *err)
{
    char lower[1024] = "";
    char all_options[2048];
    char target_from_stack[128];
    if (chdir(stack_path) < 0 || readlink(LOWER_NAME, lower, sizeof(lower) - 1) < 0)
        return err_from_errno(err, "open the image");
    snprintf(all_options, sizeof(all_options), "lowerdir=%s%s%s,%s", above, above[0] ? ":" : "",
             lower, options);
    snprintf(target_from_stack, sizeof(target_from_stack), "../../%s", target);
    if (mount("overlay", target_from_stack, "overlay", flags, all_options) < 0 ||
        chdir("../..") < 0)
        return err_from_errno(err, "mount the image's layers");
    return 0;
}

int oci_store_remove_layer(int store_fd, const struct layer_id *layer, struct err *err)
{
    return tree_remove(store_fd, name_of(layer).text, err);
}

int oci_store_remove_draft(int store_fd, const struct image_id *draft, struct err *err)
{
    return tree_remove(store_fd, draft->text, err);
}
