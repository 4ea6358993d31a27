/* Which of the caller's logins a build is sent. */
#include <fcntl.h>

#include "integrations/cli/build.h"
#include "integrations/cli/image_login.h"
#include "runtime/base/fd.h"
#include "runtime/network/oci_reference.h"
#include "runtime/oci/build_context.h"

#define SPACES " \t\r\n\"'"

/* `seen` has the registries that were looked up. */
static void add_login(json_t *logins, json_t *seen, const char *image)
{
    struct err ignored;
    struct oci_reference reference;
    if (strcmp(image, "scratch") == 0 || oci_reference_parse(image, &reference, &ignored) < 0 ||
        json_has(seen, reference.registry.text))
        return;
    OWNED_JSON *found = json_object();
    json_object_set_new(seen, reference.registry.text, json_true());
    image_login_add(found, image);
    json_object_set(logins, reference.registry.text, json_object_get(found, "credentials"));
}

/* This only guesses. The daemon learns from buildah what is needed, and uses no other login. */
void build_add_logins(json_t *options, const char *dockerfile)
{
    struct err ignored;
    OWNED_BUF text = {0};
    OWNED_JSON *logins = json_object();
    OWNED_JSON *seen = json_object();
    if (file_read_at(AT_FDCWD, dockerfile, BUILD_DOCKERFILE_MAX_BYTES, &text, &ignored) < 0)
        return;

    OWNED char *copy = strdup(buf_string(&text));
    bool follows_from = false;
    char *rest = NULL;
    for (char *word = copy; copy && (word = strtok_r(word, SPACES, &rest)); word = NULL) {
        if (span_starts_with(span_of_string(word), "--from="))
            add_login(logins, seen, word + strlen("--from="));
        else if (follows_from && word[0] != '-')
            add_login(logins, seen, word);
        follows_from = strcasecmp(word, "FROM") == 0 || (follows_from && word[0] == '-');
    }
    if (json_object_size(logins) > 0)
        json_object_set(options, "logins", logins);
}
