#include "runtime/archiver/protocol.h"

#include <stdio.h>

#include "runtime/base/text.h"

#define RANDOM_LENGTH 16
#define SUFFIX ".paddock"
#define RANDOM_START (SANDBOX_ID_LENGTH + 1)
#define NAME_START (RANDOM_START + RANDOM_LENGTH + 1)
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-"

struct object_key object_key_new(const struct sandbox_id *id, const char *name)
{
    uint8_t bytes[RANDOM_LENGTH / 2];
    char random[RANDOM_LENGTH + 1];
    id_random_bytes(bytes, sizeof(bytes));
    text_encode_hex(random, span_of(bytes, sizeof(bytes)));

    struct object_key key;
    bool is_safe = name[0] != '\0' && name[strspn(name, NAME_CHARACTERS)] == '\0';
    snprintf(key.text, sizeof(key.text), "%s.%s.%.*s" SUFFIX, id->text, random, OBJECT_NAME_MAX,
             is_safe ? name : id->text);
    return key;
}

int object_key_parse(struct span text, struct object_key *out_key, struct object_origin *out_origin)
{
    size_t frame_length = NAME_START + strlen(SUFFIX);
    if (text.length <= frame_length || text.length > frame_length + OBJECT_NAME_MAX)
        return -1;

    struct object_key key = {""};
    struct object_origin origin = {0};
    struct sandbox_id id = {""};
    size_t name_length = text.length - frame_length;
    memcpy(key.text, text.data, text.length);
    memcpy(id.text, key.text, SANDBOX_ID_LENGTH);
    memcpy(origin.name, key.text + NAME_START, name_length);
    if (strspn(key.text, NAME_CHARACTERS) != text.length ||
        sandbox_id_parse(id.text, &origin.id) < 0 || key.text[RANDOM_START - 1] != '.' ||
        strspn(key.text + RANDOM_START, "0123456789abcdef") != RANDOM_LENGTH ||
        key.text[NAME_START - 1] != '.' || strcmp(key.text + NAME_START + name_length, SUFFIX) != 0)
        return -1;
    *out_key = key;
    if (out_origin)
        *out_origin = origin;
    return 0;
}

bool object_part_is_sound(struct span text)
{
    bool has_more_than_dots = false;
    for (size_t i = 0; i < text.length; i++) {
        if (text.data[i] == '\0' || !strchr(NAME_CHARACTERS, text.data[i]))
            return false;
        has_more_than_dots |= text.data[i] != '.';
    }
    return has_more_than_dots && text.length <= OBJECT_PART_MAX;
}

bool object_path_is_sound(struct span text)
{
    size_t start = 0;
    for (size_t i = 0; i < text.length; i++) {
        if (text.data[i] != '/')
            continue;
        if (!object_part_is_sound(span_slice(text, start, i - start)))
            return false;
        start = i + 1;
    }
    return start > 0 && text.length <= OBJECT_PATH_MAX &&
           (start == text.length || object_part_is_sound(span_slice(text, start, SIZE_MAX)));
}

void object_entry_put(struct buf *out, const struct object_entry *entry)
{
    wire_put_bytes(out, span_of_string(entry->key.text));
    wire_put_u64(out, entry->size_bytes);
    wire_put_u64(out, entry->modified_ms);
}

int object_entry_get(struct span body, struct object_entry *out)
{
    struct wire wire = wire_of(body);
    struct span key = wire_get_bytes(&wire);
    out->size_bytes = wire_get_u64(&wire);
    out->modified_ms = wire_get_u64(&wire);
    if (!wire_ok(&wire) || out->size_bytes > INT64_MAX || out->modified_ms > INT64_MAX)
        return -1;
    return object_key_parse(key, &out->key, NULL);
}
