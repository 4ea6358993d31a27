/*
 * paddock-archiver: moves one object to or from the archive, without looking inside it. It alone
 * holds the bucket's credentials. See protocol.h for how it is started.
 */
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/archiver/place.h"
#include "runtime/archiver/s3_request.h"
#include "runtime/base/fd.h"
#include "runtime/base/packet.h"
#include "runtime/base/sealed.h"
#include "runtime/seccomp/filter.h"
#include "runtime/seccomp/landlock.h"

#define CONFIG_MAX_BYTES (32 * MIB)

static int receive(uint8_t *out_kind, struct span *out_body, struct err *err)
{
    static uint8_t packet[ARCHIVER_PACKET_MAX];
    return packet_receive(ARCHIVER_FD_CONNECTION, packet, sizeof(packet), out_kind, out_body, NULL,
                          err);
}

static int answer(enum archiver_packet kind, struct span body, struct err *err)
{
    return packet_send(ARCHIVER_FD_CONNECTION, kind, body, -1, err);
}

static int malformed(struct err *err)
{
    return err_set(err, ERR_INTERNAL, ARCHIVER_PROGRAM " got a malformed request.");
}

int daemon_read(struct span *out_piece, struct err *err)
{
    uint8_t kind;
    if (receive(&kind, out_piece, err) < 0)
        return -1;
    return kind == (out_piece->length > 0 ? ARCHIVER_DATA : ARCHIVER_END) ? 0 : malformed(err);
}

int daemon_write(struct span bytes, struct err *err)
{
    for (size_t at = 0; at < bytes.length; at += ARCHIVER_PACKET_MAX - 1)
        if (answer(ARCHIVER_DATA, span_slice(bytes, at, ARCHIVER_PACKET_MAX - 1), err) < 0)
            return -1;
    return 0;
}

int daemon_list(const char *name, uint64_t size_bytes, int64_t modified_ms, struct err *err)
{
    struct object_entry entry = {.size_bytes = MIN(size_bytes, (uint64_t)INT64_MAX),
                                 .modified_ms = (uint64_t)MAX(modified_ms, 0)};
    if (object_key_parse(span_of_string(name), &entry.key, NULL) < 0)
        return 0;
    OWNED_BUF body = {0};
    object_entry_put(&body, &entry);
    if (body.failed)
        return err_no_memory(err);
    return answer(ARCHIVER_OBJECT, buf_span(&body), err);
}

int daemon_name(struct span name, struct err *err)
{
    return object_part_is_sound(name) ? answer(ARCHIVER_OBJECT, name, err) : 0;
}

bool daemon_waits(int duration_ms)
{
    return poll(&(struct pollfd){.fd = ARCHIVER_FD_CONNECTION}, 1, duration_ms) <= 0;
}

/* A parser's message could quote a credential. */
static int read_settings(int fd, json_t **out_settings, struct err *err)
{
    OWNED_FD owned = fd;
    OWNED_BUF text = {0};
    if (sealed_read(owned, CONFIG_MAX_BYTES, &text) < 0 ||
        json_parse(buf_span(&text), out_settings, err) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "Only paddock-launcher can start the archiver.");
    return 0;
}

static int start(const struct place **out_place, struct err *err)
{
    if (prctl(PR_SET_DUMPABLE, 0) < 0)
        return err_from_errno(err, "refuse debuggers");
    prctl(PR_SET_NAME, ARCHIVER_PROGRAM);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    OWNED_JSON *config = NULL;
    OWNED_JSON *network = NULL;
    if (read_settings(ARCHIVER_FD_CONFIG, &config, err) < 0)
        return -1;
    bool is_s3 = json_has(config, "bucket");
    if (is_s3 && (read_settings(ARCHIVER_FD_NETWORK, &network, err) < 0 ||
                  s3_open(config, network, err) < 0))
        return -1;
    *out_place = is_s3 ? &s3_place : &folder_place;

    /* The launcher has opened the folder to all if runners under several ids share it. */
    struct stat folder;
    umask(stat(".", &folder) == 0 && (folder.st_mode & S_IWOTH) ? 0 : 077);

    const struct landlock_folder own = {.path = ".", .is_writable = true, .may_branch = true};
    const struct landlock_rules rules = {
        .folders = &own, .folder_count = is_s3 ? 0 : 1, .may_resolve = is_s3, .may_use_tcp = is_s3};
    if (landlock_confine(&rules, err) < 0)
        return -1;
    return seccomp_filter_load(SECCOMP_FILTER_ARCHIVER, err);
}

static int finish(struct err *err)
{
    return answer(ARCHIVER_END, span_of("", 0), err);
}

/* A daemon that has hung up may already have deleted the key, and would never do so again. */
static int put(const struct place *place, const char *key, struct err *err)
{
    if (place->put(key, err) < 0)
        return -1;
    return finish(err) < 0 ? place->delete (key, err) : 0;
}

static int read_note(struct buf *note, struct err *err)
{
    for (struct span piece; daemon_read(&piece, err) == 0;) {
        buf_append_span(note, piece);
        if (note->failed || note->length > ARCHIVER_NOTE_MAX_BYTES)
            return malformed(err);
        if (piece.length == 0)
            return 0;
    }
    return -1;
}

static int change_note(const struct place *place, uint8_t kind, const char *path, struct err *err)
{
    OWNED_BUF note = {0};
    OWNED_BUF holder = {0};
    if (read_note(&note, err) < 0)
        return -1;
    if (kind == ARCHIVER_NOTE_DELETE)
        return place->delete_note(path, buf_span(&note), err);
    if (place->create_note(path, buf_span(&note), &holder, err) < 0)
        return -1;
    /* An earlier attempt may have arrived, and only its answer been lost. */
    return span_equal(buf_span(&holder), buf_span(&note)) ? 0
                                                          : daemon_write(buf_span(&holder), err);
}

static int serve_path(const struct place *place, uint8_t kind, struct span text, struct err *err)
{
    char path[OBJECT_PATH_MAX + 1] = "";
    memcpy(path, text.data, text.length);
    if ((path[text.length - 1] == '/') != (kind == ARCHIVER_NAMES))
        return malformed(err);
    s3_begin(ARCHIVER_SHARED_FOLDER, kind != ARCHIVER_PUT && kind != ARCHIVER_GET);

    switch (kind) {
    case ARCHIVER_PUT:
    case ARCHIVER_NOTE_PUT:
        return place->put(path, err);
    case ARCHIVER_GET:
    case ARCHIVER_NOTE_GET:
        return place->get(path, err);
    case ARCHIVER_DELETE:
        return place->delete (path, err);
    case ARCHIVER_NAMES:
        return place->names(path, err);
    case ARCHIVER_NOTE_CREATE:
    case ARCHIVER_NOTE_DELETE:
        return change_note(place, kind, path, err);
    default:
        return malformed(err);
    }
}

static int serve(const struct place *place, struct err *err)
{
    uint8_t kind;
    struct span body;
    struct object_key key;
    if (receive(&kind, &body, err) < 0)
        return -1;
    if (object_path_is_sound(body))
        return serve_path(place, kind, body, err) < 0 ? -1 : finish(err);

    s3_begin(ARCHIVER_FOLDER, false);
    if (kind == ARCHIVER_LIST)
        return place->list(err) < 0 ? -1 : finish(err);
    if (kind > ARCHIVER_LIST || object_key_parse(body, &key, NULL) < 0)
        return malformed(err);
    if (kind == ARCHIVER_PUT)
        return put(place, key.text, err);
    return (kind == ARCHIVER_GET ? place->get : place->delete)(key.text, err) < 0 ? -1
                                                                                  : finish(err);
}

int main(void)
{
    struct err err;
    const struct place *place;
    if (start(&place, &err) == 0 && serve(place, &err) == 0)
        return EXIT_SUCCESS;
    packet_send_error(ARCHIVER_FD_CONNECTION, ARCHIVER_ERROR, &err);
    return EXIT_FAILURE;
}
