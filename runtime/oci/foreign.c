#include "runtime/oci/foreign.h"

#include <limits.h>

#include "runtime/json/schema.h"
#include "runtime/sandbox/machine.h"
#include "runtime/services/services.h"

#define TEMPLATE_MAX_BYTES (512 * KIB)

static int check_keys(const json_t *object, const char *const *known, struct err *err)
{
    size_t count = 0;
    for (const char *const *key = known; *key; key++)
        count += json_has(object, *key);
    if (!json_is_object(object) || count != json_object_size(object))
        return err_set(err, ERR_INVALID_ARGUMENT, "It has a member that no bundle may have.");
    return 0;
}

/* As a template's file would have it, but for the version that follows its name. */
static int check_template(const json_t *template, struct err *err)
{
    static const char *const keys[] = {"name",     "env",         "user", "workdir",
                                       "services", "mcp_servers", NULL};
    if (check_keys(template, keys, err) < 0)
        return -1;
    if (json_dumpb(template, NULL, 0, JSON_COMPACT) > TEMPLATE_MAX_BYTES)
        return err_set(err, ERR_LIMIT, "It is too large.");
    const char *name = json_get_string(template, "name") ?: "";
    const char *colon = strchrnul(name, ':');
    size_t digits = *colon ? strspn(colon + 1, "0123456789") : 0;
    if (*colon && (digits == 0 || digits > 10 || colon[1 + digits] != '\0'))
        return err_set(err, ERR_INVALID_ARGUMENT, "Its \"name\" must be NAME:VERSION.");

    OWNED_JSON *definition = json_deep_copy(template);
    if (json_object_set_new(definition, "name", json_stringn(name, (size_t)(colon - name))) < 0)
        return err_no_memory(err);
    if (schema_check(schema_find("template.json"), &definition, 0, NULL, err) < 0)
        return -1;
    return services_check_definition(json_object_get(definition, "services"), err);
}

static int check_shape(const json_t *foreign, struct err *err)
{
    static const char *const keys[] = {"image", "workdir", "vm", "docker", "template", NULL};
    if (check_keys(foreign, keys, err) < 0)
        return -1;
    const char *workdir = json_has(foreign, "workdir") ? json_get_string(foreign, "workdir") : "/";
    if (!workdir || workdir[0] != '/' || strlen(workdir) >= PATH_MAX)
        return err_set(err, ERR_INVALID_ARGUMENT, "\"workdir\" must be an absolute path.");
    if (json_has(foreign, "docker") && !json_is_boolean(json_object_get(foreign, "docker")))
        return err_set(err, ERR_INVALID_ARGUMENT, "\"docker\" must be true or false.");
    if (json_has(foreign, "vm") && !json_is_boolean(json_object_get(foreign, "vm")))
        return err_set(err, ERR_INVALID_ARGUMENT, "\"vm\" must be true or false.");
    if (json_has(foreign, "template") &&
        check_template(json_object_get(foreign, "template"), err) < 0)
        return err_wrap(err, "its template");
    return 0;
}

int foreign_machine_adopt(struct runtime *runtime, const struct image_asker *asker,
                          const json_t *foreign, json_t **out_machine, struct err *err)
{
    *out_machine = NULL;
    if (!foreign)
        return 0;
    if (check_shape(foreign, err) < 0)
        return err_wrap(err, "The bundle's machine can't be used");

    OWNED_JSON *machine = json_deep_copy(foreign);
    if (!machine)
        return err_no_memory(err);
    if (machine_check_nesting(runtime, machine, asker->policy, asker->standing, err) < 0)
        return -1;
    json_t *pin;
    if (json_has(foreign, "image") &&
        (images_obtain_again(runtime, asker, json_object_get(foreign, "image"), &pin, err) < 0 ||
         machine_change(&machine, "image", pin, err) < 0))
        return -1;
    *out_machine = TAKE(machine);
    return 0;
}
