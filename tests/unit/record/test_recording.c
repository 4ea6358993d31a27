#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/gateway/protocol.h"
#include "runtime/gateway/record/capture.h"
#include "tests/unit/unit.h"

#define RESPONSE_COUNT 3
#define OWNED_CAPTURE CLEANUP(capture_free) struct capture

static char folder[] = "/tmp/paddock-recording-XXXXXX";
static const struct host_name host = {"example.org"};

struct sample {
    struct buf file;
    size_t header_bytes;
    size_t ends[RESPONSE_COUNT];
};

static struct sample sample_new(void)
{
    struct sample sample = {0};
    recording_put_header(&sample.file, "owner");
    sample.header_bytes = sample.file.length;
    for (size_t i = 0; i < RESPONSE_COUNT; i++) {
        OWNED_BUF pieces = {0};
        wire_put_u64(&pieces, sample.file.length);
        recording_put_frame(&sample.file, FRAME_PIECE, span_of_string("body"));
        recording_put_response(&sample.file, &(struct kept_response){
                                                 .host = host,
                                                 .port = 443,
                                                 .head = span_of_string("head"),
                                                 .trailers = span_of_string(""),
                                                 .pieces = buf_span(&pieces),
                                             });
        sample.ends[i] = sample.file.length;
    }
    return sample;
}

static int file_of(struct span content)
{
    int fd = memfd_create("recording", MFD_CLOEXEC);
    assert_int_equal(fd_write_all(fd, content), 0);
    return fd;
}

static int read_body(int fd, const struct kept_response *response, struct buf *out)
{
    OWNED_BUF piece = {0};
    struct err err;
    for (struct wire offsets = wire_of(response->pieces); offsets.rest.length > 0;) {
        if (recording_read_piece(fd, wire_get_u64(&offsets), &piece, &err) < 0)
            return -1;
        buf_append_span(out, buf_span(&piece));
    }
    return 0;
}

struct tally {
    int fd;
    size_t whole;
    uint64_t end;
};

static int count_whole(const struct kept_response *response, uint64_t offset UNUSED, void *context,
                       struct err *err UNUSED)
{
    struct tally *tally = context;
    OWNED_BUF body = {0};
    assert_true(span_equal(response->head, span_of_string("head")));
    if (read_body(tally->fd, response, &body) < 0)
        return 0;
    assert_string_equal(buf_string(&body), "body");
    tally->whole++;
    return 0;
}

static struct tally scan(const struct sample *sample, size_t length)
{
    OWNED_FD fd = file_of(span_slice(buf_span(&sample->file), 0, length));
    struct tally tally = {.fd = fd, .end = sample->header_bytes};
    struct err err;
    assert_ok(recording_scan(fd, &tally.end, count_whole, &tally, &err), err);
    return tally;
}

static void test_a_file_cut_anywhere_opens_up_to_its_last_whole_response(void **state UNUSED)
{
    struct sample sample = sample_new();
    for (size_t length = sample.header_bytes, whole = 0; length <= sample.file.length; length++) {
        whole += length == sample.ends[whole];
        struct tally tally = scan(&sample, length);
        assert_int_equal(tally.whole, whole);
        assert_int_equal(tally.end, whole > 0 ? sample.ends[whole - 1] : sample.header_bytes);
    }
    buf_free(&sample.file);
}

static void test_a_changed_byte_is_never_played(void **state UNUSED)
{
    struct sample sample = sample_new();
    for (size_t at = sample.header_bytes; at < sample.file.length; at++) {
        sample.file.data[at] ^= 3;
        assert_in_range(scan(&sample, SIZE_MAX).whole, 0, RESPONSE_COUNT - 1);
        sample.file.data[at] ^= 3;
    }
    buf_free(&sample.file);
}

static void test_another_version_is_told_from_damage(void **state UNUSED)
{
    OWNED_BUF file = {0};
    recording_put_header(&file, "owner");
    struct recording_header header;
    struct err err;
    for (size_t length = 0; length < file.length; length++) {
        OWNED_FD fd = file_of(span_slice(buf_span(&file), 0, length));
        assert_int_equal(recording_read_header(fd, &header, &err), -1);
        assert_int_equal(err.code, ERR_NOT_FOUND);
    }
    file.data[strlen("paddock-recording\n")]++;
    OWNED_FD fd = file_of(buf_span(&file));
    assert_int_equal(recording_read_header(fd, &header, &err), -1);
    assert_int_equal(err.code, ERR_UNSUPPORTED);
}

static void start(struct capture *capture, struct recording *recording)
{
    capture_start(capture, recording, span_of_string("head"),
                  &(struct http_head){.is_chunked = true}, true);
}

static const char *finish(struct capture *capture)
{
    return capture_finish(capture, &(struct request_key){0}, &host, 443);
}

static struct recording *recording_of(const char *owner)
{
    struct sandbox_id id = sandbox_id_new();
    struct recording *recording = NULL;
    struct err err;
    assert_ok(recording_open_or_create(&id, owner, &recording, &err), err);
    return recording;
}

static const char *keep_zeros(struct recording *recording, size_t piece_count)
{
    static const uint8_t zeros[RECORDING_PIECE_BYTES];
    OWNED_CAPTURE capture = {0};
    start(&capture, recording);
    for (size_t i = 0; i < piece_count; i++)
        capture_add_body(&capture, span_of(zeros, sizeof(zeros)));
    return finish(&capture);
}

static void test_responses_at_once_stay_apart_and_a_lost_one_leaves_nothing(void **state UNUSED)
{
    recordings_set_limits(MIB, MIB);
    struct recording *recording = recording_of("owner");
    struct sandbox_id id = recording->id;
    struct capture captures[2] = {0};
    struct buf bodies[2] = {0};
    for (size_t i = 0; i < 2; i++)
        start(&captures[i], recording);
    for (size_t i = 0; i < 50000; i++) {
        size_t length = bodies[i % 2].length;
        buf_printf(&bodies[i % 2], "%zu\n", i);
        capture_add_body(&captures[i % 2], span_slice(buf_span(&bodies[i % 2]), length, SIZE_MAX));
    }
    for (size_t i = 0; i < 2; i++) {
        assert_null(finish(&captures[i]));
        capture_free(&captures[i]);
    }
    uint64_t bytes = recording->bytes;
    assert_string_equal(keep_zeros(recording, 16), UNRECORDED_TOO_LARGE);
    assert_int_equal(lseek(recording->fd, 0, SEEK_END), bytes);
    recording_close(&recording);

    struct err err;
    assert_int_equal(recording_open(&id, "another", &recording, &err), -1);
    assert_ok(recording_open(&id, "owner", &recording, &err), err);
    const struct recording_entry *entries = (void *)recording->entries.data;
    assert_int_equal(recording->entries.length, 2 * sizeof(*entries));
    for (size_t i = 0; i < 2; i++) {
        OWNED_BUF payload = {0};
        OWNED_BUF body = {0};
        struct kept_response kept = {0};
        assert_ok(recording_read_response(recording->fd, entries[i].offset, &payload, &kept, &err),
                  err);
        assert_int_equal(read_body(recording->fd, &kept, &body), 0);
        assert_true(span_equal(buf_span(&body), buf_span(&bodies[i])));
        buf_free(&bodies[i]);
    }
    recordings_remove(&id);
    recording_close(&recording);
}

static struct buf evicted;

static void on_evicted(const struct sandbox_id *id)
{
    buf_append_string(&evicted, id->text);
}

static void test_only_the_owner_who_has_the_most_loses_a_recording(void **state UNUSED)
{
    recordings_set_limits(MIB, MIB);
    const char *owners[] = {"modest", "greedy", "greedy", "greedy"};
    struct sandbox_id ids[ARRAY_LENGTH(owners)];
    for (size_t i = 0; i < ARRAY_LENGTH(owners); i++) {
        struct recording *recording = recording_of(owners[i]);
        ids[i] = recording->id;
        assert_null(keep_zeros(recording, 4));
        recording_close(&recording);
    }
    assert_string_equal(buf_string(&evicted), ids[1].text);
    for (size_t i = 0; i < ARRAY_LENGTH(owners); i++)
        recordings_remove(&ids[i]);
    buf_free(&evicted);
}

static void test_a_recording_has_100000_responses_and_1024_places(void **state UNUSED)
{
    recordings_set_limits(64 * MIB, 64 * MIB);
    struct recording *recording = recording_of("owner");
    struct span nothing = span_of_string("");
    struct kept_response response = {
        .host = host, .head = span_of_string("head"), .trailers = nothing, .pieces = nothing};
    recording_begin_writing(recording);
    for (response.port = 1; response.port <= 1024; response.port++)
        assert_null(recording_add_response(recording, &response));
    assert_string_equal(recording_add_response(recording, &response), UNRECORDED_TOO_LARGE);

    response.port = 1;
    for (size_t count = 1024; count < 100000; count++)
        assert_null(recording_add_response(recording, &response));
    assert_string_equal(recording_add_response(recording, &response), UNRECORDED_TOO_LARGE);
    recording_end_writing(recording);
    recordings_remove(&recording->id);
    recording_close(&recording);
}

static int enter_folder(void **state UNUSED)
{
    struct err err;
    return mkdtemp(folder) && chdir(folder) == 0 ? recordings_open(on_evicted, &err) : -1;
}

static int remove_folder(void **state UNUSED)
{
    return rmdir("recordings") | rmdir("playbacks") | rmdir(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_file_cut_anywhere_opens_up_to_its_last_whole_response),
        cmocka_unit_test(test_a_changed_byte_is_never_played),
        cmocka_unit_test(test_another_version_is_told_from_damage),
        cmocka_unit_test(test_responses_at_once_stay_apart_and_a_lost_one_leaves_nothing),
        cmocka_unit_test(test_only_the_owner_who_has_the_most_loses_a_recording),
        cmocka_unit_test(test_a_recording_has_100000_responses_and_1024_places),
    };
    return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
