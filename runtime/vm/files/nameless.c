#include "runtime/vm/files/nameless.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <unistd.h>

#include "runtime/vm/files/copies.h"

struct spare_name spare_name(void)
{
    /* Whoever uses it refuses a name that is taken. */
    uint64_t number;
    if (getrandom(&number, sizeof(number), 0) < 0)
        number = 0;
    struct spare_name name;
    snprintf(name.text, sizeof(name.text), ".paddock-%016" PRIx64, number);
    return name;
}

int nameless_create(int folder_fd, mode_t mode)
{
    int fd = openat(folder_fd, ".", O_RDWR | O_TMPFILE | O_CLOEXEC, mode);
    if (fd >= 0 || errno != EOPNOTSUPP)
        return fd < 0 ? -errno : fd;

    /* overlayfs has that only from Linux 6.10 on. */
    struct spare_name spare = spare_name();
    fd = create_at(folder_fd, spare.text, mode);
    if (fd >= 0)
        unlinkat(folder_fd, spare.text, 0);
    return fd;
}

static void adopt(struct node *node, int *fd)
{
    fd_close(&node->fd);
    node->fd = fd_take(fd);
    node->writable = true;
    node->stamp = 0;
}

int nameless_make_writable(struct nodes *nodes, struct node *node, bool empty)
{
    OWNED_FD fd = nameless_create(nodes->root_fd, 0600);
    int result = fd < 0 ? fd : copy_file(node->fd, fd, empty);
    if (result == 0)
        adopt(node, &fd);
    return result;
}

int nameless_link(struct node *node, const struct place *place)
{
    if (linkat(node->fd, "", place->folder_fd, place->text, AT_EMPTY_PATH) == 0)
        return 0;
    /* EXDEV: a load brings all such files back on the root's filesystem. */
    if (errno != ENOENT && errno != EXDEV)
        return -errno;

    struct spare_name spare = spare_name();
    OWNED_FD fd = create_at(place->folder_fd, spare.text, 0600);
    if (fd < 0)
        return fd;
    int result = copy_file(node->fd, fd, false);
    if (result == 0)
        result = checked(renameat2(place->folder_fd, spare.text, place->folder_fd, place->text,
                                   RENAME_NOREPLACE));
    if (result == 0)
        adopt(node, &fd);
    else
        unlinkat(place->folder_fd, spare.text, 0);
    return result;
}
