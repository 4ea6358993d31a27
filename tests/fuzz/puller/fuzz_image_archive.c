/* Archives and an image's documents may be anything. What is accepted, the daemon accepts too. */
#include <archive.h>
#include <archive_entry.h>
#include <sys/mman.h>

#include "runtime/base/fd.h"
#include "runtime/puller/archive.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/splice.h"

#define DIGEST "\"sha256:0000000000000000000000000000000000000000000000000000000000000000\""

#if defined(__aarch64__)
#define PLATFORM "\"os\": \"linux\", \"architecture\": \"arm64\", \"variant\": \"\""
#else
#define PLATFORM "\"os\": \"linux\", \"architecture\": \"amd64\", \"variant\": \"\""
#endif
#define BLOB "\"size\": 1, \"digest\": " DIGEST

enum part {
    INDEX,
    MANIFEST,
    CONFIG,
    SAVED,
    LINK,
    PART_COUNT
};

static const char *const good[PART_COUNT] = {
    [INDEX] = "{\"manifests\": [{" BLOB ", \"platform\": {" PLATFORM "}, \"annotations\":"
              " {\"org.opencontainers.image.ref.name\": \"v1\"}}, {" BLOB "}]}",
    [MANIFEST] = "{\"schemaVersion\": 2, \"config\": {" BLOB ", \"mediaType\":"
                 " \"application/vnd.oci.image.config.v1+json\"}, \"layers\": [{" BLOB
                 ", \"urls\": [], \"mediaType\": \"application/vnd.oci.image.layer.v1.tar\"}]}",
    [CONFIG] = "{" PLATFORM ", \"rootfs\": {\"diff_ids\": [" DIGEST "]}, \"config\":"
               " {\"Env\": [\"A=b\"], \"User\": \"u\", \"WorkingDir\": \"/\"}}",
    [SAVED] = "[{\"Config\": \"config\", \"RepoTags\": [\"a:1\"], \"Layers\": [\"a/layer.tar\"]}]",
    [LINK] = "../b/./layer.tar",
};

static struct buf parts[PART_COUNT];
static struct span unread;

static int read_piece(struct span *out_piece, struct err *err UNUSED)
{
    *out_piece = span_slice(unread, 0, 700);
    unread = span_slice(unread, 700, SIZE_MAX);
    return 0;
}

static int read_document(enum document_kind kind, const struct blob *blob UNUSED, struct buf *out,
                         struct err *err UNUSED)
{
    buf_append_span(out, buf_span(&parts[kind == DOCUMENT_CONFIG ? CONFIG : MANIFEST]));
    return 0;
}

static int check(int result, struct oci_manifest *manifest)
{
    static struct oci_manifest again;
    OWNED_JSON *described = result == 0 ? oci_manifest_to_json(manifest) : NULL;
    FUZZ_REQUIRE(result < 0 || oci_manifest_from_json(described, &again) == 0);
    json_decref(TAKE(manifest->config));
    return result;
}

static int check_documents(struct span top)
{
    static struct oci_manifest manifest;
    struct err err;
    return check(documents_resolve(top, read_document, &manifest, &err), &manifest);
}

static int check_archive(struct span archive)
{
    static struct oci_manifest manifest;
    struct err err;
    OWNED_FD spool_fd = memfd_create("spool", MFD_CLOEXEC);
    unread = archive;
    return check(image_archive_resolve(read_piece, spool_fd, MIB, &manifest, &err), &manifest);
}

static void add_member(struct archive *tar, const char *name, enum part part)
{
    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, name);
    archive_entry_set_filetype(entry, part == LINK ? AE_IFLNK : AE_IFREG);
    archive_entry_set_symlink(entry, part == LINK ? buf_string(&parts[part]) : NULL);
    archive_entry_set_size(entry, part == LINK ? 0 : (la_int64_t)parts[part].length);
    if (archive_write_header(tar, entry) >= ARCHIVE_WARN && part != LINK)
        archive_write_data(tar, buf_string(&parts[part]), parts[part].length);
    archive_entry_free(entry);
}

static int check_tar_of_parts(bool is_layout)
{
    static uint8_t bytes[64 * KIB];
    size_t length = 0;
    struct archive *tar = archive_write_new();
    archive_write_set_format_gnutar(tar);
    archive_write_set_bytes_per_block(tar, 0);
    archive_write_open_memory(tar, bytes, sizeof(bytes), &length);
    add_member(tar, is_layout ? "index.json" : "manifest.json", is_layout ? INDEX : SAVED);
    add_member(tar, "config", CONFIG);
    add_member(tar, "a/layer.tar", LINK);
    add_member(tar, "b/layer.tar", MANIFEST);
    archive_write_free(tar);
    return check_archive(span_of(bytes, length));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span input = span_of(data, size);
    check_archive(input);
    check_documents(input);

    /* The first byte chooses the part to spoil. With none, all must be well. */
    size_t spoiled = size > 0 ? data[0] % PART_COUNT : PART_COUNT;
    for (size_t i = 0; i < PART_COUNT; i++) {
        buf_truncate(&parts[i], 0);
        splice_into(&parts[i], span_of_string(good[i]),
                    span_slice(input, 1, i == spoiled ? 4 * KIB : 0));
    }
    FUZZ_REQUIRE(check_documents(buf_span(&parts[INDEX])) == 0 || size > 0);
    FUZZ_REQUIRE(check_tar_of_parts(spoiled == INDEX) == 0 || size > 0);
    return 0;
}
