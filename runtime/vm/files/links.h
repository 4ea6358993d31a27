/*
 * Which node a name belongs to. Hard links are one node with several names, since the guest must
 * have one page cache for them.
 */
#pragma once

#include "runtime/vm/files/places.h"

/* Finds or makes the node of `place` in `folder`, and fills `place->status`. */
int links_resolve(struct nodes *nodes, struct node *folder, struct place *place,
                  struct node **out_node);

/* Comes before whatever would make overlayfs copy the file up. It may close `node->fd`. */
int links_prepare_change(struct nodes *nodes, struct node *node);
