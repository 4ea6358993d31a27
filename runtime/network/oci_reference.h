/*
 * The names of images, and the patterns by which a policy grants them. Both are read as Docker
 * reads a name: "alpine" is "docker.io/library/alpine:latest". Nothing here does any I/O.
 */
#pragma once

#include "runtime/network/address.h"

#define OCI_DOCKER_HUB "docker.io"
#define OCI_DOCKER_HUB_HOST "registry-1.docker.io" /* which serves it */
#define OCI_REPOSITORY_MAX 255
#define OCI_TAG_MAX 128

/* "sha256:" and 64 hex digits. */
struct oci_digest {
    char text[72];
};

/* Returns -1 for any other text. */
int oci_digest_parse(struct span text, struct oci_digest *out_digest);

/* A host name or an address in its plain form, and perhaps a port: "ghcr.io", "[::1]:5000". */
struct oci_registry {
    char text[HOST_NAME_BYTES + sizeof(":65535")];
};

/* Docker Hub's other names give OCI_DOCKER_HUB. */
int oci_registry_parse(struct span text, struct oci_registry *out_registry, struct err *err);

struct oci_reference {
    struct oci_registry registry;
    char repository[OCI_REPOSITORY_MAX + 1];
    /* One of these two is empty. Beside a digest a tag means nothing, so it is dropped. */
    char tag[OCI_TAG_MAX + 1];
    struct oci_digest digest;
};

struct oci_name {
    char text[sizeof(struct oci_reference)];
};

/* The error quotes `text`, and says what is wrong with it. */
int oci_reference_parse(const char *text, struct oci_reference *out_reference, struct err *err);
/* The one spelling that all of a name's have in common: "docker.io/library/alpine:latest". */
struct oci_name oci_reference_format(const struct oci_reference *reference);
/* As people write it: "alpine". It parses back to the same. */
struct oci_name oci_reference_format_short(const struct oci_reference *reference);

/*
 * A pattern is a repository, or with a last part of "*" all below a path or in a registry. Its
 * registry may be "*.example.org", and "*" alone is everything. The functions after the first take
 * patterns in the plain form which that gives.
 */
int oci_pattern_parse(const char *text, struct oci_name *out_pattern, struct err *err);
/* The narrowest that grants it. */
struct oci_name oci_pattern_of(const struct oci_reference *reference);
bool oci_pattern_matches(const char *pattern, const struct oci_reference *reference);
/* Whether both match some image. `out_pattern` then matches just those. */
bool oci_pattern_intersect(const char *a, const char *b, struct oci_name *out_pattern);
/* Whether it names one registry, with no wildcard in that. */
bool oci_pattern_find_registry(const char *pattern, struct oci_registry *out_registry);
