/*
 * Listing folders. Entries come in the order of their cookies, which are hashes of their names. So
 * a guest can go on from any cookie: after a change to the folder, and over a copy of it.
 */
#include <fcntl.h>
#include <unistd.h>

#include "runtime/vm/files/links.h"
#include "runtime/vm/files/request.h"

#define COOKIE_DOT 1
#define COOKIE_DOT_DOT 2

struct entry {
    uint64_t cookie; /* first, for compare_u64() */
    size_t text_offset;
    uint8_t type;
};

void listing_free(struct listing *listing)
{
    buf_free(&listing->texts);
    buf_free(&listing->entries);
    *listing = (struct listing){0};
}

static size_t listing_count(const struct listing *listing)
{
    return listing->entries.length / sizeof(struct entry);
}

static struct entry *listing_entries(const struct listing *listing)
{
    return (struct entry *)listing->entries.data;
}

static void listing_add(struct listing *listing, uint64_t cookie, const char *text, uint8_t type)
{
    struct entry entry = {.cookie = cookie, .text_offset = listing->texts.length, .type = type};
    buf_append(&listing->entries, &entry, sizeof(entry));
    buf_append(&listing->texts, text, strlen(text) + 1);
}

static int listing_read(struct listing *listing, int folder_fd)
{
    OWNED_DIR *folder = folder_list(folder_fd);
    if (!folder)
        return -errno;

    listing_add(listing, COOKIE_DOT, ".", DT_DIR);
    listing_add(listing, COOKIE_DOT_DOT, "..", DT_DIR);
    const struct dirent *found;
    while (errno = 0, (found = folder_next(folder))) {
        if (!name_is_valid(found->d_name))
            continue; /* some filesystems have longer ones */
        uint64_t hash = nodes_hash(0, span_of_string(found->d_name));
        listing_add(listing, COOKIE_DOT_DOT + 1 + (hash >> 2), found->d_name, found->d_type);
    }
    if (errno || listing->entries.failed || listing->texts.failed)
        return errno ? -errno : -ENOMEM;

    /* Names that collide get the next cookies, so that both are listed. */
    struct entry *entries = listing_entries(listing);
    qsort(entries, listing_count(listing), sizeof(*entries), compare_u64);
    for (size_t i = 1; i < listing_count(listing); i++)
        entries[i].cookie = MAX(entries[i].cookie, entries[i - 1].cookie + 1);
    return 0;
}

/* The listing of this folder, or else the one that has been idle for longest. */
static struct listing *listing_for(struct file_server *server, uint64_t folder_id)
{
    struct listing *oldest = server->listings;
    for (size_t i = 0; i < ARRAY_LENGTH(server->listings); i++) {
        struct listing *listing = &server->listings[i];
        if (listing->folder_id == folder_id)
            return listing;
        if (listing->last_use < oldest->last_use)
            oldest = listing;
    }
    return oldest;
}

static size_t listing_after(const struct listing *listing, uint64_t cookie)
{
    size_t low = 0, high = listing_count(listing);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (listing_entries(listing)[middle].cookie <= cookie)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

int serve_opendir(struct request *request)
{
    struct statx status;
    int result = node_status(request->nodes, request->node, &status);
    if (result < 0)
        return result;
    if (!S_ISDIR(status.stx_mode))
        return -ENOTDIR;
    struct fuse_open_out out = {
        .open_flags = request->node->is_private ? FOPEN_KEEP_CACHE | FOPEN_CACHE_DIR : 0};
    return request_reply(request, out);
}

/* The st_ino that it has, or will most likely get. */
static uint64_t id_of(const struct request *request, const struct entry *entry, const char *text)
{
    const struct node *folder = request->node;
    if (entry->cookie <= COOKIE_DOT_DOT) {
        const struct name *own = entry->cookie == COOKIE_DOT_DOT ? node_name(folder) : NULL;
        return own ? own->folder->id : folder->id;
    }
    const struct name *name = name_find(request->nodes, folder, text);
    return name ? name->node->id : nodes_free_id(request->nodes, folder, text);
}

/* Returns the bytes that it took of the reply, or -1 if there is no room. */
static ssize_t reply_entry(struct request *request, const struct entry *entry, struct place *place,
                           size_t room)
{
    bool is_plus = request->header.opcode == FUSE_READDIRPLUS;
    struct fuse_dirent dirent = {
        .off = entry->cookie, .namelen = (uint32_t)strlen(place->text), .type = entry->type};
    size_t size = FUSE_DIRENT_SIZE(&dirent) + (is_plus ? sizeof(struct fuse_entry_out) : 0);
    if (size > room)
        return -1;

    /* A shared folder's entries would expire at once, so they come without attributes. */
    struct fuse_entry_out found = {0};
    if (is_plus && request->node->is_private && entry->cookie > COOKIE_DOT_DOT) {
        struct node *node;
        int result = links_resolve(request->nodes, request->node, place, &node);
        if (result == -ENOENT)
            return 0;
        if (result == 0) {
            found = entry_give(request->node, node, &place->status);
            dirent.type = IFTODT(node->mode);
        }
    }
    dirent.ino = id_of(request, entry, place->text);

    static const uint8_t padding[sizeof(uint64_t)];
    buf_append(request->reply, &found, is_plus ? sizeof(found) : 0);
    buf_append(request->reply, &dirent, FUSE_NAME_OFFSET);
    buf_append(request->reply, place->text, dirent.namelen);
    buf_append(request->reply, padding, FUSE_DIRENT_ALIGN(dirent.namelen) - dirent.namelen);
    return (ssize_t)size;
}

int serve_readdir(struct request *request)
{
    const struct fuse_read_in *in = &request->in.read;
    struct node *folder = request->node;
    if (folder->covered || folder->removed)
        return 0;
    OWNED_PLACE(place);
    int result = place_in(request->nodes, folder, "", &place);
    if (result < 0)
        return result;

    struct listing *listing = listing_for(request->server, folder->id);
    if (in->offset == 0 || listing->folder_id != folder->id) {
        listing_free(listing);
        if ((result = listing_read(listing, place.folder_fd)) < 0) {
            listing_free(listing);
            return result;
        }
        listing->folder_id = folder->id;
    }
    listing->last_use = ++request->server->listing_uses;

    size_t next = listing_after(listing, in->offset);
    if (next == listing_count(listing))
        listing_free(listing);
    for (size_t room = MIN(in->size, FILE_SERVER_DATA_MAX); next < listing_count(listing); next++) {
        const struct entry *entry = &listing_entries(listing)[next];
        place_set_text(&place, buf_string(&listing->texts) + entry->text_offset);
        ssize_t size = reply_entry(request, entry, &place, room);
        if (size < 0)
            break;
        room -= (size_t)size;
    }
    return 0;
}
