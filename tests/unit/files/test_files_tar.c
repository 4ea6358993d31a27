#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
#define ZLIB_CONST
#include <zlib.h>

#include "runtime/init/files/tar_header.h"
#include "tests/unit/files/support.h"

static const uint8_t zeros[2 * TAR_BLOCK_BYTES];

/* Each test starts with an empty archive. */
static struct buf archive;
static struct inflow inflow = {.fd = -1};
static struct tar_reader reader;
static struct tar_entry entry;
static struct err err;

static int reset(UNUSED void **state)
{
    buf_free(&archive);
    tar_reader_free(&reader);
    inflow_free(&inflow);
    fd_close(&inflow.fd);
    return 0;
}

static struct tar_header header_of(char type, const char *name, size_t size)
{
    struct tar_header header = {.mode = "0000644", .type = type, .magic = TAR_MAGIC};
    memcpy(header.name, name, MIN(strlen(name), sizeof(header.name)));
    snprintf(header.size, sizeof(header.size), "%zo", size);
    return header;
}

static void add_block(struct tar_header header, struct span content)
{
    snprintf(header.checksum, sizeof(header.checksum), "%06o", (unsigned)tar_checksum(&header));
    buf_append(&archive, &header, sizeof(header));
    buf_append_span(&archive, content);
    buf_append(&archive, zeros, tar_padding(content.length));
}

static void add(char type, const char *name, const char *content)
{
    add_block(header_of(type, name, strlen(content)), span_of_string(content));
}

static void add_link(char type, const char *name, const char *link)
{
    struct tar_header header = header_of(type, name, 0);
    snprintf(header.link, sizeof(header.link), "%s", link);
    add_block(header, BYTES(""));
}

static void add_end(void)
{
    buf_append(&archive, zeros, sizeof(zeros));
}

/* Starts to read the archive, which is sent in pieces of that size, and left empty. */
static void send_in_pieces(size_t piece_bytes)
{
    OWNED_BUF pieces = {0};
    for (size_t at = 0; at < archive.length; at += piece_bytes)
        wire_put_bytes(&pieces, span_slice(buf_span(&archive), at, piece_bytes));
    wire_put_bytes(&pieces, BYTES(""));

    reset(NULL);
    inflow = (struct inflow){.fd = memfd_create("tar", MFD_CLOEXEC), .size = FILES_SIZE_UNKNOWN};
    reader = (struct tar_reader){.inflow = &inflow};
    assert_int_equal(fd_write_all(inflow.fd, buf_span(&pieces)), 0);
    lseek(inflow.fd, 0, SEEK_SET);
    assert_ok(inflow_detect_gzip(&inflow, &err), err);
}

static void send_with_end(void)
{
    add_end();
    send_in_pieces(MIB);
}

static void assert_next(enum tar_type type, const char *path)
{
    int found = tar_next(&reader, &entry, &err);
    assert_ok(found, err);
    assert_int_equal(found, 1);
    assert_int_equal(entry.type, type);
    assert_string_equal(entry.path, path);
}

static void assert_content(const char *expected)
{
    OWNED_BUF content = {0};
    struct span bytes;
    do {
        assert_ok(tar_read(&reader, &bytes, &err), err);
        buf_append_span(&content, bytes);
    } while (bytes.length > 0);
    assert_bytes(buf_span(&content), span_of_string(expected));
    assert_int_equal(entry.size, content.length);
}

static void assert_end(void)
{
    assert_int_equal(tar_next(&reader, &entry, &err), 0);
}

static void assert_refused(const char *part)
{
    int found;
    do
        found = tar_next(&reader, &entry, &err);
    while (found > 0);
    assert_int_equal(found, -1);
    assert_contains(err.message, part);
    assert_int_equal(err.code, ERR_INVALID_ARGUMENT);
}

static const char *repeat(struct buf *out, const char *text, size_t count)
{
    buf_truncate(out, 0);
    while (count-- > 0)
        buf_append_string(out, text);
    return buf_string(out);
}

static void test_entries_are_the_same_however_the_stream_is_cut_up(UNUSED void **state)
{
    static const size_t sizes[] = {1, 7, 511, 512, 513, MIB};
    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
        add(TAR_FOLDER, "top/", "");
        add(TAR_FILE, "top/unread", "passed over");
        add(TAR_FILE, "top/file", "content");
        add_link(TAR_SYMLINK, "top/link", "/../as it is");
        add_link(TAR_HARD_LINK, "top/twin", "./top//file");
        add_end();
        send_in_pieces(sizes[i]);

        assert_next(TAR_FOLDER, "top");
        assert_next(TAR_FILE, "top/unread");
        assert_next(TAR_FILE, "top/file");
        assert_int_equal(entry.mode, 0644);
        assert_content("content");
        assert_next(TAR_SYMLINK, "top/link");
        assert_string_equal(entry.link, "/../as it is");
        assert_next(TAR_HARD_LINK, "top/twin");
        assert_string_equal(entry.link, "top/file");
        assert_end();
    }
}

/* The lengths cross the end of ustar's fields, and the point where a record's gains a digit. */
static void test_what_is_written_is_read_back(UNUSED void **state)
{
    OWNED_BUF name = {0};
    for (size_t length = 1; length < 1100; length++) {
        buf_append_byte(&name, length % 200 == 0 ? '/' : 'n');
        if (length % 200 == 0)
            continue;
        const char *text = buf_string(&name);
        tar_put_header(&archive, &(struct tar_entry){TAR_SYMLINK, text, text, .modified = -5});
        send_with_end();
        assert_next(TAR_SYMLINK, text);
        assert_string_equal(entry.link, text);
        assert_int_equal(entry.modified, -5);
    }

    const struct tar_entry huge = {TAR_FILE, "huge", "", .modified = 1LL << 33, .size = 1ULL << 33};
    tar_put_header(&archive, &huge);
    send_with_end();
    assert_next(TAR_FILE, "huge");
    assert_int_equal(entry.size, huge.size);
    assert_int_equal(entry.modified, huge.modified);
}

static void test_a_prefix_counts_only_in_ustar(UNUSED void **state)
{
    struct tar_header header = header_of(TAR_FILE, "name", 0);
    strcpy(header.prefix, "in/front");
    add_block(header, BYTES(""));
    memcpy(header.magic, "ustar ", sizeof(header.magic));
    add_block(header, BYTES(""));
    send_with_end();
    assert_next(TAR_FILE, "in/front/name");
    assert_next(TAR_FILE, "name");
}

static void test_an_extension_holds_for_one_entry(UNUSED void **state)
{
    add('V', "label", "");
    add('g', "global", "13 comment=x\n");
    add('L', "././@LongLink", "long name");
    add('K', "././@LongLink", "long link");
    add_link(TAR_SYMLINK, "short", "short");
    add(TAR_TYPE_PAX, "pax", "14 path=a=b\nc\n14 mtime=12.5\n10 size=3\n11 other=x\n");
    add_block(header_of(TAR_FILE, "short", 0), BYTES("abc"));
    add(TAR_FILE, "plain", "z");
    send_with_end();

    assert_next(TAR_SYMLINK, "long name");
    assert_string_equal(entry.link, "long link");
    assert_next(TAR_FILE, "a=b\nc");
    assert_int_equal(entry.modified, 12);
    assert_content("abc");
    assert_next(TAR_FILE, "plain");
    assert_int_equal(entry.modified, 0);
    assert_content("z");
    assert_end();
}

static void test_numbers_may_be_binary(UNUSED void **state)
{
    struct tar_header header = header_of(TAR_FILE, "file", 0);
    memcpy(header.size, "\x80\0\0\0\0\0\0\2\0\0\0\1", sizeof(header.size));
    memset(header.modified, 0xFF, sizeof(header.modified));
    add_block(header, BYTES(""));
    send_with_end();
    assert_next(TAR_FILE, "file");
    assert_int_equal(entry.size, (1ULL << 33) + 1);
    assert_int_equal(entry.modified, -1);
}

static void test_a_size_that_is_negative_too_big_or_no_number_is_refused(UNUSED void **state)
{
    static const char sizes[][13] = {"\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF",
                                     "\x80\0\0\0\x80", "\x80\1", "18", "-1"};
    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
        struct tar_header header = header_of(TAR_FILE, "file", 0);
        memcpy(header.size, sizes[i], sizeof(header.size));
        add_block(header, BYTES(""));
        send_with_end();
        assert_refused("a header is cut short or wrong");
    }
}

static void test_types(UNUSED void **state)
{
    add('\0', "old", "");
    add('\0', "old folder/", "");
    add('7', "contiguous", "");
    add('6', "fifo", "");
    add_block(header_of(TAR_FOLDER, "sized", 4096), BYTES(""));
    add('M', "continued", "");
    send_with_end();
    assert_next(TAR_FILE, "old");
    assert_next(TAR_FOLDER, "old folder");
    assert_next(TAR_FILE, "contiguous");
    assert_next(TAR_SPECIAL, "fifo");
    assert_next(TAR_FOLDER, "sized");
    assert_content("");
    assert_refused("unknown type 0x4d");

    add('S', "sparse", "");
    send_with_end();
    assert_refused("without -S");
}

static void test_names_stay_below_the_top(UNUSED void **state)
{
    add(TAR_FOLDER, "./", "");
    add(TAR_FILE, "//etc/./passwd", "");
    add(TAR_FILE, ".../..a/b..", "");
    send_with_end();
    assert_next(TAR_FOLDER, "");
    assert_next(TAR_FILE, "etc/passwd");
    assert_next(TAR_FILE, ".../..a/b..");

    static const char *const names[] = {"..", "../a", "a/..", "a/../b", "/../a", "a//../"};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        add(TAR_FILE, names[i], "");
        send_with_end();
        assert_refused("outside the folder");

        add_link(TAR_HARD_LINK, "twin", names[i]);
        send_with_end();
        assert_refused("outside the folder");

        add('L', "long", names[i]);
        add(TAR_FILE, "harmless", "");
        send_with_end();
        assert_refused("outside the folder");
    }
}

static void test_names_and_extensions_have_caps(UNUSED void **state)
{
    OWNED_BUF text = {0};
    static const struct {
        const char *part;
        size_t count;
        const char *refusal;
    } cases[] = {{"n", 256, "too long"}, {"n/", 3000, "too long"}, {"n", MIB + 1, "over 1 MiB"}};
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        add('L', "long", repeat(&text, cases[i].part, cases[i].count));
        add(TAR_FILE, "short", "");
        send_with_end();
        assert_refused(cases[i].refusal);
    }
}

static void test_bad_pax_records_are_refused(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"0 a=b\n", "malformed"},
        {"7 a=b\n", "malformed"},
        {"5 a=b\n", "malformed"},
        {"-6 a=b\n", "malformed"},
        {"6_a=b\n", "malformed"},
        {"6 abc\n", "malformed"},
        {"\n1 a=b\n", "malformed"},
        {"6 a=b\nrest", "malformed"},
        {"11 size=-1\n", "no number"},
        {"28 size=9223372036854775808\n", "no number"},
        {"17 path=a/../../\n", "outside the folder"},
        {"22 GNU.sparse.major=1\n", "without -S"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        add(TAR_TYPE_PAX, "pax", cases[i][0]);
        add(TAR_FILE, "file", "");
        send_with_end();
        assert_refused(cases[i][1]);
    }
}

static void test_a_cut_or_a_wrong_checksum_is_noticed(UNUSED void **state)
{
    const size_t block = TAR_BLOCK_BYTES;
    for (size_t length = 0; length < 3 * block; length++) {
        add(TAR_FILE, "file", "content");
        add_end();
        buf_truncate(&archive, length);
        send_in_pieces(MIB);
        assert_refused(length < block ? "This is no tar" : "The tar is damaged");
    }

    add(TAR_FILE, "first", "");
    add(TAR_FILE, "second", "");
    archive.data[block] ^= 1;
    send_with_end();
    assert_refused("a header is cut short or wrong");
}

static void put_gzip(struct buf *out, struct span plain)
{
    uint8_t packed[4096];
    z_stream stream = {.next_in = plain.data,
                       .avail_in = (uInt)plain.length,
                       .next_out = packed,
                       .avail_out = sizeof(packed)};
    assert_int_equal(deflateInit2(&stream, 6, Z_DEFLATED, 16 + MAX_WBITS, 8, 0), Z_OK);
    assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
    buf_append(out, packed, stream.total_out);
    deflateEnd(&stream);
}

/* As two members, of which the first ends inside a header. */
static void add_gzipped_file(const char *content)
{
    add(TAR_FILE, "file", content);
    add_end();
    OWNED_BUF plain = archive;
    archive = (struct buf){0};
    put_gzip(&archive, span_slice(buf_span(&plain), 0, 100));
    put_gzip(&archive, span_slice(buf_span(&plain), 100, SIZE_MAX));
}

static void test_gzip_may_have_several_members_and_padding(UNUSED void **state)
{
    OWNED_BUF text = {0};
    const char *content = repeat(&text, "more than one buffer ", 20000);
    static const size_t sizes[] = {1, 50, MIB};
    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
        add_gzipped_file(content);
        buf_append(&archive, zeros, 100 * i);
        send_in_pieces(sizes[i]);
        assert_next(TAR_FILE, "file");
        assert_content(content);
        assert_end();
    }
}

static void test_gzip_is_checked_to_its_last_byte(UNUSED void **state)
{
    const size_t trailer_bytes = 8;
    add_gzipped_file("content");
    archive.data[archive.length - trailer_bytes] ^= 1;
    send_in_pieces(1);
    assert_refused("incorrect data check");

    add_gzipped_file("content");
    buf_truncate(&archive, archive.length - 1);
    send_in_pieces(1);
    assert_refused("it ends too soon");

    add_gzipped_file("content");
    buf_append_string(&archive, "rubbish");
    send_in_pieces(1);
    assert_refused("The gzip data is damaged");
}

#define tar_test(test) cmocka_unit_test_teardown(test, reset)

int main(void)
{
    const struct CMUnitTest tests[] = {
        tar_test(test_entries_are_the_same_however_the_stream_is_cut_up),
        tar_test(test_what_is_written_is_read_back),
        tar_test(test_a_prefix_counts_only_in_ustar),
        tar_test(test_an_extension_holds_for_one_entry),
        tar_test(test_numbers_may_be_binary),
        tar_test(test_a_size_that_is_negative_too_big_or_no_number_is_refused),
        tar_test(test_types),
        tar_test(test_names_stay_below_the_top),
        tar_test(test_names_and_extensions_have_caps),
        tar_test(test_bad_pax_records_are_refused),
        tar_test(test_a_cut_or_a_wrong_checksum_is_noticed),
        tar_test(test_gzip_may_have_several_members_and_padding),
        tar_test(test_gzip_is_checked_to_its_last_byte),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
