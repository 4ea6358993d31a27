#include <string.h>

#include "runtime/image/host_image.h"

int image_id_parse(const char *text, struct image_id *out_id)
{
    size_t prefix = strlen(IMAGE_ID_PREFIX);
    if (strncmp(text, IMAGE_ID_PREFIX, prefix) != 0 || strlen(text + prefix) != IMAGE_ID_DIGITS ||
        strspn(text + prefix, "0123456789abcdef") != IMAGE_ID_DIGITS)
        return -1;
    *out_id = (struct image_id){""};
    memcpy(out_id->text, text, prefix + IMAGE_ID_DIGITS);
    return 0;
}
