/* A header's block, as POSIX lays it out. */
#pragma once

#include "runtime/init/files/tar.h"

#define TAR_MAGIC "ustar" /* and a NUL. GNU's has a space there, and no `prefix`. */
#define TAR_TYPE_PAX 'x'

struct tar_header {
    char name[100];
    char mode[8];
    char uid[8];
    char gid[8];
    char size[12];
    char modified[12];
    char checksum[8];
    char type;
    char link[100];
    char magic[6];
    char version[2];
    char owner_and_device[80];
    char prefix[155];
    char unused[12];
};
_Static_assert(sizeof(struct tar_header) == TAR_BLOCK_BYTES, "a header is one block");

static inline uint64_t tar_checksum(const struct tar_header *header)
{
    struct tar_header blanked = *header;
    memset(blanked.checksum, ' ', sizeof(blanked.checksum));
    uint64_t sum = 0;
    for (size_t i = 0; i < sizeof(blanked); i++)
        sum += ((const uint8_t *)&blanked)[i];
    return sum;
}
