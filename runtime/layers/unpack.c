/*
 * LAYERS_UNPACK: applies a hostile OCI layer to the root folder, which is a sandbox's overlays. So
 * the kernel writes whiteouts in this host's way, and a layer can do no more than a sandbox could.
 */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/path.h"
#include "runtime/layers/entry.h"
#include "runtime/layers/inodes.h"
#include "runtime/layers/members.h"
#include "runtime/layers/reply.h"

/* A folder gets its attributes once the layer has left it: its time, and a default ACL, must wait.
 */
struct open_folder {
    struct place place;
    struct archive_entry *header;
};

struct unpacker {
    struct members members;
    struct inodes made; /* what may be linked to */
    struct open_folder folders[LAYERS_DEPTH_MAX + 2];
    size_t depth;
    struct buf skipped; /* the latest path that was left out, with all below it */
};

static la_ssize_t receive_piece(struct archive *archive UNUSED, void *context UNUSED,
                                const void **out_data)
{
    static uint8_t packet[LAYERS_PACKET_MAX];
    *out_data = packet;
    return read(LAYERS_FD_CONNECTION, packet, sizeof(packet));
}

static bool is_hosts(const struct unpacker *unpacker, const char *path, const struct err *err)
{
    return !(unpacker->members.flags & LAYERS_OWN_USR) &&
           path_is_within(path, "/" LAYERS_VIEW_USR) &&
           (err->errnum == EACCES || err->errnum == EPERM || err->errnum == EROFS ||
            err->errnum == EOVERFLOW);
}

static int explain(const struct unpacker *unpacker, const char *path, struct err *err)
{
    if (is_hosts(unpacker, path, err))
        err_set(err, ERR_UNSUPPORTED,
                "Sandboxes can't change this part of /usr here. Use the system service, which "
                "`sudo paddock setup` installs.");
    return members_blame(path, err);
}

/* After a failure at `path`. The host may have taken that place since the layer was written. */
static int skip_or_explain(struct unpacker *unpacker, const char *path, struct err *err)
{
    if (!(unpacker->members.flags & LAYERS_SKIP_HOSTS) || !is_hosts(unpacker, path, err))
        return explain(unpacker, path, err);
    unpacker->members.end->lost_entries++;
    buf_truncate(&unpacker->skipped, 0);
    buf_append_string(&unpacker->skipped, path);
    return unpacker->skipped.failed ? err_no_memory(err) : 0;
}

/* Whether a failure at `path` only follows from what was left out before. */
static bool follows_skipped(const struct unpacker *unpacker, const char *path,
                            struct archive_entry *header, const struct err *err)
{
    return unpacker->skipped.length > 0 &&
           (path_is_within(path, buf_string(&unpacker->skipped)) ||
            (tar.entry_hardlink(header) && err->code == ERR_INVALID_ARGUMENT &&
             path_is_within(path, "/" LAYERS_VIEW_USR)));
}

static int finish_folder(struct unpacker *unpacker, const struct open_folder *folder,
                         struct err *err)
{
    const char *path = buf_string(&folder->place.path);
    if (members_set_attributes(&unpacker->members, &folder->place, folder->header, err) == 0)
        return 0;

    /* A layer names every folder on the way to a change, also those that are as the host's are. */
    struct stat info;
    bool is_as_wanted = is_hosts(unpacker, path, err) &&
                        fstatat(folder->place.folder_fd, folder->place.name, &info, 0) == 0 &&
                        info.st_mode == tar.entry_mode(folder->header) &&
                        tar.entry_uid(folder->header) == 0 &&
                        tar.entry_xattr_reset(folder->header) == 0;
    return is_as_wanted ? 0 : skip_or_explain(unpacker, path, err);
}

static void pop_folder(struct unpacker *unpacker)
{
    struct open_folder *folder = &unpacker->folders[--unpacker->depth];
    place_close(&folder->place);
    tar_entry_free(&folder->header);
}

/* Those that `path` is not below. With NULL, all. */
static int leave_folders(struct unpacker *unpacker, const char *path, struct err *err)
{
    for (; unpacker->depth > 0; pop_folder(unpacker)) {
        const struct open_folder *folder = &unpacker->folders[unpacker->depth - 1];
        const char *own = buf_string(&folder->place.path);
        if (path && path_is_within(path, own) && strcmp(path, own) != 0)
            break;
        if (finish_folder(unpacker, folder, err) < 0)
            return -1;
    }
    return 0;
}

/* Takes `place`. */
static int make_folder(struct unpacker *unpacker, struct place *place, struct archive_entry *header,
                       struct err *err)
{
    struct entry existing;
    if (entry_find(place->folder_fd, place->name, &existing, err) < 0)
        return -1;
    if (!S_ISDIR(existing.info.st_mode)) {
        if (place_remove(place->folder_fd, place->name, err) < 0)
            return -1;
        if (mkdirat(place->folder_fd, place->name, 0700) < 0)
            return err_from_errno(err, "create it");
    }
    struct archive_entry *copy = tar.entry_clone(header);
    if (!copy)
        return err_no_memory(err);
    unpacker->folders[unpacker->depth++] = (struct open_folder){*place, copy};
    *place = PLACE_NONE;
    return 0;
}

static int make_file(struct unpacker *unpacker, const struct place *place, int64_t size,
                     struct err *err)
{
    OWNED_FD fd =
        openat(place->folder_fd, place->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return err_from_errno(err, "create it");
    return members_write_content(&unpacker->members, fd, size, err);
}

static int identify(const struct place *place, struct inode_key *out_key, struct err *err)
{
    struct entry entry;
    if (entry_find(place->folder_fd, place->name, &entry, err) < 0)
        return -1;
    *out_key = (struct inode_key){.device = entry.info.st_dev, .number = entry.info.st_ino};
    return 0;
}

/* A link to a file of the image would copy that up, past the limit. */
static int make_hard_link(struct unpacker *unpacker, const struct place *place,
                          const char *first_name, struct err *err)
{
    OWNED_PLACE first = PLACE_NONE;
    struct inode_key key;
    if (place_open(&first, first_name, err) < 0 || identify(&first, &key, err) < 0)
        return err_wrap(err, "its target");
    if (!inodes_find(&unpacker->made, key))
        return err_set(err, ERR_INVALID_ARGUMENT, "It links to a file that is not the layer's.");
    if (linkat(first.folder_fd, first.name, place->folder_fd, place->name, 0) < 0)
        return err_from_errno(err, "link it");
    return 0;
}

static int make_other(struct unpacker *unpacker, const struct place *place,
                      struct archive_entry *header, struct err *err)
{
    int result;
    switch (tar.entry_mode(header) & S_IFMT) {
    case S_IFREG:
        return make_file(unpacker, place, tar.entry_size(header), err);
    case S_IFLNK:
        result = symlinkat(tar.entry_symlink(header) ?: "", place->folder_fd, place->name);
        break;
    case S_IFIFO:
        result =
            mknodat(place->folder_fd, place->name,
                    (members_has_mark(header, TAR_MARK_SOCKET) ? S_IFSOCK : S_IFIFO) | 0600, 0);
        break;
    default:
        if (!S_ISCHR(tar.entry_mode(header)) || !members_is_containers(&unpacker->members, place))
            return err_set(err, ERR_INVALID_ARGUMENT, "It is a device, which no sandbox can have.");
        /* A whiteout in a container's layer. */
        result = mknodat(place->folder_fd, place->name, S_IFCHR, 0);
    }
    return result < 0 ? err_from_errno(err, "create it") : 0;
}

static int apply(struct unpacker *unpacker, struct place *place, struct archive_entry *header,
                 struct err *err)
{
    const char *first_name = tar.entry_hardlink(header);
    if (members_charge(&unpacker->members,
                       tar_entry_cost(first_name ? S_IFREG : tar.entry_mode(header)), err) < 0)
        return -1;

    if (span_starts_with(span_of_string(place->name), TAR_WHITEOUT_PREFIX) &&
        !members_has_mark(header, TAR_MARK_LITERAL))
        return strcmp(place->name, TAR_OPAQUE_NAME) == 0
                   ? place_empty(place->folder_fd, ".", err)
                   : place_remove(place->folder_fd, place->name + strlen(TAR_WHITEOUT_PREFIX), err);
    if (!first_name && S_ISDIR(tar.entry_mode(header)))
        return make_folder(unpacker, place, header, err);

    if (place_remove(place->folder_fd, place->name, err) < 0)
        return -1;
    if (first_name)
        return make_hard_link(unpacker, place, first_name, err);
    struct inode_key key;
    if (make_other(unpacker, place, header, err) < 0 || identify(place, &key, err) < 0 ||
        inodes_add(&unpacker->made, key, "", err) < 0)
        return -1;
    return members_set_attributes(&unpacker->members, place, header, err);
}

static int apply_all(struct unpacker *unpacker, struct err *err)
{
    for (;;) {
        struct archive_entry *header;
        if (members_next(&unpacker->members, &header, err) < 0)
            return -1;
        if (!header)
            return leave_folders(unpacker, NULL, err);

        OWNED_PLACE place = PLACE_NONE;
        if (place_open(&place, tar.entry_pathname(header), err) == 0) {
            if (leave_folders(unpacker, buf_string(&place.path), err) < 0)
                return -1;
            if (apply(unpacker, &place, header, err) == 0)
                continue;
        }

        const char *path =
            place.path.length > 0 ? buf_string(&place.path) : tar.entry_pathname(header) ?: "";
        if (follows_skipped(unpacker, path, header, err))
            unpacker->members.end->lost_entries++;
        else if (skip_or_explain(unpacker, path, err) < 0)
            return -1;
    }
}

static void unpacker_free(struct unpacker *unpacker)
{
    while (unpacker->depth > 0)
        pop_folder(unpacker);
    inodes_free(&unpacker->made);
    buf_free(&unpacker->skipped);
    tar.free(unpacker->members.archive);
}

int unpack_serve(const struct layers_request *request, struct reply *reply, struct err *err)
{
    CLEANUP(unpacker_free)
    struct unpacker unpacker = {
        .members = {tar.read_new(), request->max_bytes, request->flags, &reply->end}};
    if (!unpacker.members.archive)
        return err_no_memory(err);
    if (tar.read_support_filter_zstd(unpacker.members.archive) != ARCHIVE_OK ||
        tar.read_support_format_tar(unpacker.members.archive) != ARCHIVE_OK)
        return err_set(err, ERR_UNSUPPORTED, "This host's libarchive lacks zstd.");
    if (tar.read_open(unpacker.members.archive, NULL, NULL, receive_piece, NULL) != ARCHIVE_OK)
        return members_malformed(&unpacker.members, err);
    if (apply_all(&unpacker, err) < 0)
        return -1;

    for (const void *padding; receive_piece(NULL, NULL, &padding) > 0;)
        continue;
    return 0;
}
