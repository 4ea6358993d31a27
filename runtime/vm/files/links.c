#include "runtime/vm/files/links.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/vm/files/copies.h"
#include "runtime/vm/files/nameless.h"

/* The node that has this file under another name, or NULL. */
static struct node *find_linked(struct nodes *nodes, const struct statx *wanted)
{
    /* With one link, it may still be an open file that was moved, or has lost its other name. */
    if (S_ISDIR(wanted->stx_mode))
        return NULL;

    struct statx status;
    if (nodes->identities_lost && wanted->stx_nlink > 1) {
        nodes->identities_lost = false;
        list_for_each(struct node, node, &nodes->all, in_all) {
            if (node->linkable && node->identity.inode == 0)
                node_status(nodes, node, &status);
        }
    }

    struct node *node = node_find_identity(nodes, identity_of(wanted));
    if (!node || node_status(nodes, node, &status) < 0)
        return NULL;
    return identity_equal(identity_of(&status), identity_of(wanted)) ? node : NULL;
}

int links_resolve(struct nodes *nodes, struct node *folder, struct place *place,
                  struct node **out_node)
{
    struct name *name = name_find(nodes, folder, place->text);
    if (name && name->node->covered) {
        *out_node = name->node;
        return node_status(nodes, name->node, &place->status);
    }

    int result = status_at(place->folder_fd, place->text, &place->status);
    if (name && result == 0 && place_holds(place, name->node)) {
        node_note(nodes, name->node, &place->status);
        *out_node = name->node;
        return 0;
    }
    if (name && (result == 0 || result == -ENOENT))
        name_remove(nodes, name);
    if (result < 0)
        return result;

    struct node *node = find_linked(nodes, &place->status);
    if (!node) {
        node = node_add(nodes, nodes_free_id(nodes, folder, place->text), place->status.stx_mode);
        if (!node)
            return -ENOMEM;
        node_note(nodes, node, &place->status);
        if (S_ISLNK(node->mode) || (S_ISREG(node->mode) && node->is_private))
            node->stamp = place_stamp(place);
    }
    *out_node = node;
    return name_add(nodes, folder, place->text, node);
}

/* Makes `name` a link to `copy`, if it isn't one. ESTALE if it no longer leads to its node. */
static int relink(struct nodes *nodes, const struct place *copy, const struct name *name)
{
    OWNED_PLACE(place);
    int result = place_of_name(nodes, name, &place);
    if (result < 0 || identity_equal(identity_of(&place.status), identity_of(&copy->status)))
        return result;

    struct statx folder;
    if ((result = status_at(place.folder_fd, "", &folder)) < 0)
        return result;
    struct spare_name spare = spare_name();
    if (linkat(copy->folder_fd, copy->text, place.folder_fd, spare.text, 0) < 0)
        return -errno;
    result = checked(renameat(place.folder_fd, spare.text, place.folder_fd, place.text));
    unlinkat(place.folder_fd, spare.text, 0);
    times_restore(place.folder_fd, ".", &folder);
    return result;
}

/*
 * A copy-up parts one name from a lower layer's other links, and a request doesn't say which name
 * the guest used. So all names that the guest knows move to the copy. If one can't, as on a full
 * disk, the change is refused: the names still have equal files, and the next change tries again.
 */
static int copy_up_together(struct nodes *nodes, struct node *node, struct place *place)
{
    int result = times_restore(place->folder_fd, place->text, &place->status);
    if (result < 0 || (result = status_at(place->folder_fd, place->text, &place->status)) < 0)
        return result;

    list_for_each(struct name, name, &node->names, in_node) {
        result = name == node_name(node) ? 0 : relink(nodes, place, name);
        if (result == -ESTALE)
            name_remove(nodes, name);
        else if (result < 0)
            return result;
    }
    node_note(nodes, node, &place->status);
    node->joined = true;
    return 0;
}

static int prepare_named(struct nodes *nodes, struct node *node)
{
    OWNED_PLACE(place);
    int result = place_of(nodes, node, &place);
    if (result < 0 || !node->is_private)
        return result;

    /* It may have been opened by a name that is gone, through which nothing can be copied up. */
    if (!node->writable)
        fd_close(&node->fd);
    return node_has_several_names(node) && !node->joined ? copy_up_together(nodes, node, &place)
                                                         : 0;
}

int links_prepare_change(struct nodes *nodes, struct node *node)
{
    if (S_ISDIR(node->mode) || (node->fd >= 0 && !node->is_private))
        return 0;

    /* One without a name may be found again by another link, which its stamp must not deny. */
    int result = node_name(node) ? prepare_named(nodes, node) : 0;
    if (result == 0 && S_ISREG(node->mode))
        node->stamp = 0;
    return result;
}
