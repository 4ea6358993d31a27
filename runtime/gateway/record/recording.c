#include "runtime/gateway/record/recording.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/gateway/protocol.h"

/* In both, a file has its sandbox's id as its name. */
#define RECORDINGS_FOLDER "recordings"
#define PLACES_FOLDER "playbacks"

static struct {
    int folder_fd;
    int places_fd;
    struct list all;
    uint64_t bytes;
    uint64_t sandbox_max_bytes;
    uint64_t total_max_bytes;
    void (*evicted)(const struct sandbox_id *id);
} shelf = {.all = {&shelf.all, &shelf.all}};

static struct recording *find(const struct sandbox_id *id)
{
    list_for_each(struct recording, recording, &shelf.all, link)
        if (strcmp(recording->id.text, id->text) == 0)
            return recording;
    return NULL;
}

static void resize(struct recording *recording, uint64_t bytes)
{
    if (!recording->is_removed)
        shelf.bytes = shelf.bytes - recording->bytes + bytes;
    recording->bytes = bytes;
}

static struct recording *recording_new(const struct sandbox_id *id, const char *owner,
                                       uint64_t bytes)
{
    OWNED struct recording *recording = malloc(sizeof(*recording));
    OWNED char *copy = strdup(owner);
    if (!recording || !copy)
        return NULL;
    *recording = (struct recording){.id = *id, .owner = TAKE(copy), .fd = -1};
    list_append(&shelf.all, &recording->link);
    resize(recording, bytes);
    return TAKE(recording);
}

static void free_if_unwanted(struct recording *recording)
{
    if (!recording->is_removed || recording->users > 0)
        return;
    free(recording->owner);
    free(recording);
}

static void discard(struct recording *recording)
{
    unlinkat(shelf.folder_fd, recording->id.text, 0);
    shelf.bytes -= recording->bytes;
    recording->is_removed = true;
    list_remove(&recording->link);
    free_if_unwanted(recording);
}

struct found_file {
    struct sandbox_id id;
    int64_t modified_s;
    uint64_t bytes;
};

static int compare_ages(const void *a, const void *b)
{
    const struct found_file *first = a;
    const struct found_file *second = b;
    return (first->modified_s > second->modified_s) - (first->modified_s < second->modified_s);
}

/* One whose start can't be read is nobody's, and takes its room until it is removed. */
static int take_in(const struct found_file *file, struct err *err)
{
    struct recording_header header = {0};
    OWNED_FD fd = openat(shelf.folder_fd, file->id.text, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && recording_read_header(fd, &header, err) < 0 && err->code == ERR_NOT_FOUND) {
        unlinkat(shelf.folder_fd, file->id.text, 0);
        return 0;
    }
    return recording_new(&file->id, header.owner, file->bytes) ? 0 : err_no_memory(err);
}

int recordings_open(void (*evicted)(const struct sandbox_id *id), struct err *err)
{
    shelf.evicted = evicted;
    if (folder_make_at(AT_FDCWD, RECORDINGS_FOLDER, 0700, &shelf.folder_fd, err) < 0 ||
        folder_make_at(AT_FDCWD, PLACES_FOLDER, 0700, &shelf.places_fd, err) < 0)
        return -1;
    OWNED_DIR *listing = folder_list(shelf.folder_fd);
    if (!listing)
        return err_from_errno(err, "list the recordings");

    OWNED_BUF found = {0};
    for (struct dirent *entry; (entry = folder_next(listing));) {
        struct found_file file = {0};
        struct stat status;
        if (sandbox_id_parse(entry->d_name, &file.id) < 0 ||
            fstatat(shelf.folder_fd, entry->d_name, &status, 0) < 0)
            continue;
        file.modified_s = status.st_mtime;
        file.bytes = (uint64_t)status.st_size;
        buf_append(&found, &file, sizeof(file));
    }
    if (found.failed)
        return err_no_memory(err);

    struct found_file *files = (void *)found.data;
    size_t count = found.length / sizeof(*files);
    if (count > 0)
        qsort(files, count, sizeof(*files), compare_ages);
    for (size_t i = 0; i < count; i++)
        if (take_in(&files[i], err) < 0)
            return -1;
    return 0;
}

void recordings_set_limits(uint64_t sandbox_bytes, uint64_t total_bytes)
{
    shelf.sandbox_max_bytes = MIN(sandbox_bytes, total_bytes);
    shelf.total_max_bytes = total_bytes;
}

json_t *recordings_list(void)
{
    json_t *ids = json_array();
    list_for_each(struct recording, recording, &shelf.all, link)
        json_array_append_new(ids, json_string(recording->id.text));
    OWNED_DIR *listing = folder_list(shelf.places_fd);
    for (struct dirent *entry; listing && (entry = folder_next(listing));)
        json_array_append_new(ids, json_string(entry->d_name));
    return ids;
}

void recordings_remove(const struct sandbox_id *id)
{
    unlinkat(shelf.places_fd, id->text, 0);
    struct recording *recording = find(id);
    if (recording)
        discard(recording);
}

int recordings_open_place(const struct sandbox_id *id)
{
    return openat(shelf.places_fd, id->text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
}

struct place {
    char text[HOST_NAME_BYTES + sizeof(":65535")];
};

static struct place place_of(const struct kept_response *response)
{
    struct place place;
    snprintf(place.text, sizeof(place.text), "%s:%u", response->host.text, response->port);
    return place;
}

static int add_entry(const struct kept_response *response, uint64_t offset, void *context,
                     struct err *err)
{
    struct recording *recording = context;
    struct recording_entry entry = {response->key, offset};
    if (json_object_set_new(recording->places, place_of(response).text,
                            json_string(response->host.text)) < 0)
        return err_no_memory(err);
    buf_append(&recording->entries, &entry, sizeof(entry));
    return recording->entries.failed ? err_no_memory(err) : 0;
}

static void cut_to(struct recording *recording, uint64_t bytes)
{
    recording->is_stuck = ftruncate(recording->fd, (off_t)bytes) < 0;
    if (!recording->is_stuck)
        resize(recording, bytes);
}

static int load(struct recording *recording, struct err *err)
{
    recording->places = json_object();
    recording->fd = openat(shelf.folder_fd, recording->id.text, O_RDWR | O_APPEND | O_CLOEXEC);
    struct stat status;
    if (recording->fd < 0 || fstat(recording->fd, &status) < 0)
        return err_from_errno(err, "open the recording of %s", recording->id.text);
    resize(recording, (uint64_t)status.st_size);

    struct recording_header header;
    if (recording_read_header(recording->fd, &header, err) < 0)
        return -1;
    recording->sound_bytes = header.length;
    if (recording_scan(recording->fd, &recording->sound_bytes, add_entry, recording, err) < 0)
        return -1;
    if (recording->bytes > recording->sound_bytes)
        cut_to(recording, recording->sound_bytes);
    return 0;
}

int recording_check(const struct sandbox_id *id, const char *owner, struct err *err)
{
    const struct recording *recording = find(id);
    if (recording && strcmp(recording->owner, owner) == 0)
        return 0;

    /* A later format may name its owner in another way. */
    OWNED_FD fd = recording && recording->owner[0] == '\0'
                      ? openat(shelf.folder_fd, id->text, O_RDONLY | O_CLOEXEC)
                      : -1;
    if (fd >= 0 && recording_read_header(fd, &(struct recording_header){0}, err) < 0)
        return -1;
    return err_set(err, ERR_NOT_FOUND,
                   "No recording of %s is kept. A sandbox has one if it was created with "
                   "\"record\", and its trace says if that had to go for want of room.",
                   id->text);
}

int recording_open(const struct sandbox_id *id, const char *owner, struct recording **out_recording,
                   struct err *err)
{
    if (recording_check(id, owner, err) < 0)
        return -1;
    struct recording *recording = find(id);
    if (recording->users++ == 0 && load(recording, err) < 0) {
        recording_close(&recording);
        return -1;
    }
    *out_recording = recording;
    return 0;
}

static int create(const struct sandbox_id *id, const char *owner, struct err *err)
{
    OWNED_BUF header = {0};
    recording_put_header(&header, owner);
    if (header.failed)
        return err_no_memory(err);

    OWNED_FD fd = openat(shelf.folder_fd, id->text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd >= 0 && fd_write_all(fd, buf_span(&header)) == 0 &&
        recording_new(id, owner, header.length))
        return 0;
    err_record_errno(err, "start the recording of %s", id->text);
    unlinkat(shelf.folder_fd, id->text, 0);
    return -1;
}

int recording_open_or_create(const struct sandbox_id *id, const char *owner,
                             struct recording **out_recording, struct err *err)
{
    if (!find(id) && create(id, owner, err) < 0)
        return -1;
    return recording_open(id, owner, out_recording, err);
}

void recording_close(struct recording **recording)
{
    struct recording *closed = TAKE(*recording);
    if (!closed || --closed->users > 0)
        return;
    fd_close(&closed->fd);
    buf_free(&closed->entries);
    json_decref(TAKE(closed->places));
    if (!closed->is_removed) {
        list_remove(&closed->link);
        list_append(&shelf.all, &closed->link);
    }
    free_if_unwanted(closed);
}

void recording_begin_writing(struct recording *recording)
{
    recording->writers++;
}

void recording_end_writing(struct recording *recording)
{
    if (--recording->writers == 0 && recording->bytes > recording->sound_bytes)
        cut_to(recording, recording->sound_bytes);
}

/* As with traces, only the owner who has the most loses anything. Returns whether one went. */
static bool evict_one(void)
{
    OWNED_JSON *sums = json_object();
    const char *largest = "";
    int64_t most = 0;
    list_for_each(struct recording, recording, &shelf.all, link) {
        int64_t sum = json_get_integer(sums, recording->owner) + (int64_t)recording->bytes;
        json_object_set_new(sums, recording->owner, json_integer(sum));
        largest = sum > most ? recording->owner : largest;
        most = MAX(most, sum);
    }
    list_for_each(struct recording, recording, &shelf.all, link) {
        if (recording->users == 0 && strcmp(recording->owner, largest) == 0) {
            shelf.evicted(&recording->id);
            discard(recording);
            return true;
        }
    }
    return false;
}

const char *recording_check_size(const struct recording *recording, uint64_t more_bytes)
{
    uint64_t left = shelf.sandbox_max_bytes - MIN(recording->bytes, shelf.sandbox_max_bytes);
    return more_bytes > left ? UNRECORDED_TOO_LARGE : NULL;
}

static const char *append(struct recording *recording, const struct buf *frame)
{
    if (frame->failed || recording->is_stuck || recording->is_removed)
        return UNRECORDED_WRITE_FAILED;
    if (recording_check_size(recording, frame->length))
        return UNRECORDED_TOO_LARGE;
    while (shelf.bytes + frame->length > shelf.total_max_bytes)
        if (!evict_one())
            return UNRECORDED_NO_ROOM;

    if (fd_write_all(recording->fd, buf_span(frame)) < 0) {
        cut_to(recording, recording->bytes);
        return UNRECORDED_WRITE_FAILED;
    }
    resize(recording, recording->bytes + frame->length);
    return NULL;
}

const char *recording_add_piece(struct recording *recording, struct span piece,
                                uint64_t *out_offset)
{
    OWNED_BUF frame = {0};
    recording_put_frame(&frame, FRAME_PIECE, piece);
    *out_offset = recording->bytes;
    return append(recording, &frame);
}

const char *recording_add_response(struct recording *recording,
                                   const struct kept_response *response)
{
    if (recording->entries.length / sizeof(struct recording_entry) >= RECORDING_RESPONSES_MAX ||
        (json_object_size(recording->places) >= RECORDING_PLACES_MAX &&
         !json_has(recording->places, place_of(response).text)))
        return UNRECORDED_TOO_LARGE;

    OWNED_BUF frame = {0};
    recording_put_response(&frame, response);
    uint64_t offset = recording->bytes;
    const char *failure = append(recording, &frame);
    if (failure)
        return failure;

    struct err ignored;
    if (add_entry(response, offset, recording, &ignored) < 0) {
        cut_to(recording, offset);
        return UNRECORDED_WRITE_FAILED;
    }
    recording->sound_bytes = recording->bytes;
    return NULL;
}
