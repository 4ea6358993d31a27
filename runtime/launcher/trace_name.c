#include "runtime/launcher/trace_name.h"

#include <limits.h>
#include <stdio.h>

#include "runtime/base/text.h"

struct trace_name trace_name_of(const struct sandbox_id *sandbox, uint32_t serial)
{
    struct trace_name name;
    snprintf(name.text, sizeof(name.text), "%s.%u.jsonl", sandbox->text, serial);
    return name;
}

bool trace_name_parse(const char *text, struct trace_file *out_file)
{
    char copy[NAME_MAX + 1];
    snprintf(copy, sizeof(copy), "%s", text);
    char *rest = copy;
    const char *id = strsep(&rest, ".");
    const char *digits = strsep(&rest, ".");
    uint64_t serial;
    if (!rest || sandbox_id_parse(id, &out_file->sandbox) < 0 ||
        text_parse_u64(digits, &serial) < 0)
        return false;
    out_file->serial = (uint32_t)serial;
    return strcmp(trace_name_of(&out_file->sandbox, out_file->serial).text, text) == 0;
}
