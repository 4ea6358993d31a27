/*
 * Moving a sandbox's files out to an object, and back in. In each direction one write of its record
 * decides where they are, and the other copy goes only after that.
 */
#include <inttypes.h>
#include <nettle/sha2.h>
#include <stdio.h>

#include "runtime/archive/client.h"
#include "runtime/archive/state.h"
#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/cluster/catalog.h"
#include "runtime/sandbox/locked.h"
#include "runtime/trace/trace.h"

#define PIECE_WAIT_MS 600000

struct checksum {
    uint64_t size_bytes;
    struct sha256_ctx context;
};

/* What a sandbox has to be, for its archive to be up to date. */
struct version {
    uint32_t instance;
    uint32_t serial;
};

static int64_t piece_deadline(void)
{
    return clock_monotonic_ms() + PIECE_WAIT_MS;
}

static void checksum_add(struct checksum *sum, struct span bytes)
{
    sum->size_bytes += bytes.length;
    sha256_update(&sum->context, bytes.length, bytes.data);
}

static bool checksums_match(struct checksum *a, struct checksum *b)
{
    uint8_t first[SHA256_DIGEST_SIZE];
    uint8_t second[SHA256_DIGEST_SIZE];
    sha256_digest(&a->context, sizeof(first), first);
    sha256_digest(&b->context, sizeof(second), second);
    return memcmp(first, second, sizeof(first)) == 0;
}

/* For another Paddock. A sandbox that plays a recording back has no network of its own. */
static json_t *describe(const struct sandbox *sandbox)
{
    const struct sandbox_settings *settings = &sandbox->settings;
    // clang-format off
    return json_pack("{s:f, s:I, s:I, s:I, s:f, s:b, s:O, s:O, s:o*}",
        "cpus", settings->limits.cpus,
        "memory_mb", (json_int_t)settings->limits.memory_mb,
        "disk_mb", (json_int_t)settings->limits.disk_mb,
        "pids", (json_int_t)settings->limits.pids,
        "auto_stop_minutes", settings->auto_stop_minutes,
        "undo", settings->undo,
        "labels", settings->labels,
        "env", sandbox->env,
        "allow", settings->playback.text[0] != '\0' ? json_array() : json_incref(settings->allow));
    // clang-format on
}

static int disk_is_low(struct err *err)
{
    return err_set(err, ERR_LIMIT, RUNTIME_DISK_LOW);
}

static int upload(struct archive_job *job, const struct frozen_id *tree, struct checksum *sum,
                  struct sandbox_archive *out, struct err *err)
{
    struct runtime *runtime = job->sandbox->runtime;
    OWNED_JSON *description = json_pack("{s:o}", "sandbox", describe(job->sandbox));
    if (!description)
        return err_no_memory(err);

    OWNED_BUNDLE_READER *reader = NULL;
    OWNED_ARCHIVER *archiver = NULL;
    if (object_claim(runtime, &job->key, err) < 0 ||
        bundle_reader_open(runtime, tree, job->sandbox->machine,
                           job->sandbox->settings.limits.disk_mb * MIB, description, &reader,
                           err) < 0 ||
        archiver_open(runtime, ARCHIVER_PUT, &job->key, FIBER_FOREVER, &archiver, err) < 0)
        return -1;

    struct span piece;
    do {
        /* The default folder is on the disk whose last room the running sandboxes need. */
        if (runtime->disk_low && !json_has(runtime->config.document, "archive"))
            return disk_is_low(err);
        if (bundle_read(reader, piece_deadline(), &piece, err) < 0 ||
            archiver_write(archiver, piece, err) < 0)
            return -1;
        checksum_add(sum, piece);
    } while (piece.length > 0);
    snprintf(out->hash, sizeof(out->hash), "%s", bundle_reader_hash(reader));
    out->files_bytes = bundle_reader_size_bytes(reader);
    return archiver_commit(archiver, err);
}

static int verify(struct archive_job *job, struct checksum *written, struct err *err)
{
    OWNED_ARCHIVER *archiver = NULL;
    if (archiver_open(job->sandbox->runtime, ARCHIVER_GET, &job->key, FIBER_FOREVER, &archiver,
                      err) < 0)
        return -1;

    struct checksum found = {0};
    struct span piece;
    sha256_init(&found.context);
    do {
        if (archiver_read(archiver, ARCHIVER_DATA, &piece, err) < 0)
            return -1;
        checksum_add(&found, piece);
    } while (piece.length > 0 && found.size_bytes <= written->size_bytes);
    if (!checksums_match(written, &found))
        return err_set(err, ERR_UNAVAILABLE,
                       "What was read back from the archive differs from what was written.");
    return 0;
}

/* It holds no lock, so whoever needs the sandbox meanwhile doesn't wait for the archive. */
static int write_object(struct archive_job *job, struct sandbox_archive *out,
                        struct version *out_version, struct err *err)
{
    struct sandbox *sandbox = job->sandbox;
    struct checksum sum = {0};
    OWNED_PIN pin = {0};
    sha256_init(&sum.context);
    out_version->instance = sandbox->instance;
    if (history_pin_now(sandbox, &pin, err) < 0 || upload(job, &pin.tree, &sum, out, err) < 0)
        return -1;
    out_version->serial = pin.tree.serial;
    out->key = job->key;
    out->size_bytes = sum.size_bytes;
    pin_release(&pin);
    return verify(job, &sum, err);
}

int archive_clear_files(struct sandbox *sandbox, struct err *err)
{
    if (history_forget_files(sandbox, err) < 0 ||
        runtime_remove_files(sandbox->runtime, &sandbox->id, err) < 0)
        return -1;
    sandbox->has_leftovers = false;
    return 0;
}

/* What is left goes at the next start of the daemon, or before a restore. */
static void clear_or_log(struct sandbox *sandbox)
{
    struct err err;
    if (archive_clear_files(sandbox, &err) < 0)
        log_line("remove the files of %s, which is archived: %s", sandbox->id.text, err.message);
}

static void trace_move(struct sandbox *sandbox, const char *action,
                       const struct sandbox_archive *archive)
{
    trace_add(sandbox, history_last_step(sandbox), "archive",
              json_pack("{s:s, s:s, s:I, s:s}", "action", action, "object", archive->key.text,
                        "bytes", (json_int_t)archive->size_bytes, "hash", archive->hash));
}

/* Nobody can pin a tree once the state has changed. */
static int let_go(struct sandbox *sandbox, const struct sandbox_archive *archive, struct err *err)
{
    sandbox->state = SANDBOX_ARCHIVED;
    sandbox->archive = *archive;
    if (record_save(sandbox, err) < 0) {
        sandbox->state = SANDBOX_STOPPED;
        sandbox->archive = (struct sandbox_archive){0};
        return -1;
    }
    trace_move(sandbox, "archived", archive);
    clear_or_log(sandbox);
    return 0;
}

int move_out(struct archive_job *job, struct err *err)
{
    struct sandbox *sandbox = job->sandbox;
    struct sandbox_archive archive = {0};
    struct version version;
    if (write_object(job, &archive, &version, err) < 0)
        return -1;

    /* Whoever has a pin may want the lock, so it is not held while we wait for them. */
    for (;; history_await_idle(sandbox)) {
        LOCKED *locked = sandbox_lock(sandbox, FIBER_FOREVER, err);
        if (!locked)
            return -1;
        if (fiber_is_cancelled() || sandbox->state != SANDBOX_STOPPED ||
            sandbox->instance != version.instance || !history_is_at(sandbox, version.serial))
            return err_set(err, ERR_CONFLICT, "Another call has started or changed it.");
        if (history_is_idle(sandbox))
            return let_go(sandbox, &archive, err);
    }
}

/* Otherwise it is being imported. */
static bool is_own(const struct sandbox_archive *archive)
{
    return archive->hash[0] != '\0';
}

/* What was left out has no other copy. */
static int keep_object(struct archive_job *job, struct bundle_result *result, struct err *err)
{
    json_t *warning = json_sprintf(
        "Some files in /usr (%" PRIu64 ") were not restored, since the host now has its own there, "
        "which sandboxes can't change. They are in the archive's %s, which is kept.",
        result->skipped, job->key.text);
    if (json_array_append_new(result->warnings, warning) < 0)
        return err_no_memory(err);
    return object_disclaim(job->sandbox->runtime, &job->key, err);
}

/* The caller finds out whether the object is the one that the sandbox was made for. */
static int use_own_machine(void *context, const json_t *foreign UNUSED, const json_t **out_machine,
                           struct err *err UNUSED)
{
    *out_machine = ((const struct sandbox *)context)->machine;
    return 0;
}

static int download(struct archive_job *job, struct bundle_result *out, uint64_t *out_size_bytes,
                    struct err *err)
{
    struct sandbox *sandbox = job->sandbox;
    struct runtime *runtime = sandbox->runtime;
    /* It may have been somewhat over its limit, and must still come back. */
    uint64_t limit_bytes =
        MAX(sandbox->settings.limits.disk_mb * MIB, sandbox->archive.files_bytes);

    OWNED_BUNDLE_WRITER *writer = NULL;
    OWNED_ARCHIVER *archiver = NULL;
    const struct bundle_target target = {sandbox->id, limit_bytes, is_own(&sandbox->archive),
                                         use_own_machine, sandbox};
    if (catalog_fetch_image(sandbox, err) < 0 ||
        bundle_writer_open(runtime, &target, &writer, err) < 0 ||
        archiver_open(runtime, ARCHIVER_GET, &job->key, FIBER_FOREVER, &archiver, err) < 0)
        return -1;
    for (struct span piece;; *out_size_bytes += piece.length) {
        if (runtime->disk_low)
            return disk_is_low(err);
        if (archiver_read(archiver, ARCHIVER_DATA, &piece, err) < 0)
            return -1;
        if (piece.length == 0)
            return bundle_finish(writer, piece_deadline(), out, err);
        if (bundle_write(writer, piece, piece_deadline(), err) < 0)
            return -1;
    }
}

static int take_back(struct archive_job *job, struct err *err)
{
    struct sandbox *sandbox = job->sandbox;
    const struct sandbox_archive archive = sandbox->archive;
    struct sandbox_archive found = {.key = archive.key};
    OWNED_BUNDLE_RESULT result = {0};
    if (download(job, &result, &found.size_bytes, err) < 0)
        return -1;
    if (is_own(&archive) && strcmp(archive.hash, result.hash) != 0)
        return err_set(err, ERR_CONFLICT,
                       "Its hash is not that of the archive that was written: another has taken "
                       "its place.");
    if (history_adopt_files(sandbox, err) < 0 || runtime_flush(sandbox->runtime, err) < 0 ||
        (result.skipped > 0 && keep_object(job, &result, err) < 0))
        return -1;

    sandbox->state = SANDBOX_STOPPED;
    sandbox->archive = (struct sandbox_archive){0};
    sandbox->restored_ms = clock_wall_ms();
    if (record_save(sandbox, err) < 0) {
        sandbox->state = SANDBOX_ARCHIVED;
        sandbox->archive = archive;
        return -1;
    }
    memcpy(found.hash, result.hash, sizeof(found.hash));
    trace_move(sandbox, "restored", &found);
    job->description = json_incref(result.description);
    json_decref(sandbox->archiving.warnings);
    sandbox->archiving.warnings = json_incref(result.warnings);
    return 0;
}

int move_in(struct archive_job *job, struct err *err)
{
    struct sandbox *sandbox = job->sandbox;
    LOCKED *locked = sandbox_lock(sandbox, FIBER_FOREVER, err);
    if (!locked || archive_clear_files(sandbox, err) < 0)
        return -1;
    if (take_back(job, err) == 0)
        return 0;
    clear_or_log(sandbox);
    return -1;
}
