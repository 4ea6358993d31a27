#include "runtime/sandbox/machine.h"

#include "runtime/catalog/catalog.h"
#include "runtime/oci/images.h"
#include "runtime/sandbox/docker.h"
#include "runtime/sandbox/standing.h"

int machine_change(json_t **machine, const char *key, json_t *value, struct err *err)
{
    OWNED_JSON *member = value;
    OWNED_JSON *copy = *machine ? json_copy(*machine) : json_object();
    json_object_del(copy, key);
    if (!copy || (member && json_object_set(copy, key, member) < 0))
        return err_no_memory(err);
    json_decref(*machine);
    *machine = TAKE(copy);
    return 0;
}

int machine_take_pull(json_t **machine, json_t *pin, struct err *err)
{
    return machine_change(machine, "image", pin, err) ?: machine_change(machine, "pull", NULL, err);
}

int machine_choose_isolation(json_t **machine, const char *name, const struct policy *policy,
                             struct err *err)
{
    bool was_vm = json_get_bool(*machine, "vm");
    bool is_vm = name ? strcmp(name, isolation_vm.name) == 0 : was_vm || !policy->allows_namespace;
    return is_vm == was_vm ? 0 : machine_change(machine, "vm", is_vm ? json_true() : NULL, err);
}

const char *machine_default_isolation(const struct policy *policy)
{
    if (!policy->allows_namespace)
        return isolation_vm.name;
    return json_get_string(policy->defaults, "isolation") ?: isolation_namespace.name;
}

bool machine_allows_isolation(const json_t *machine, const struct policy *policy)
{
    return json_get_bool(machine, "vm") ? policy->allows_vm : policy->allows_namespace;
}

const struct isolation *machine_isolation(const json_t *machine)
{
    return json_get_bool(machine, "vm") ? &isolation_vm : &isolation_namespace;
}

static const char *image_text(const json_t *machine, const char *key)
{
    const char *text = json_get_string(json_object_get(machine, "image"), key);
    return text && text[0] != '\0' ? text : NULL;
}

bool machine_is_host(const json_t *machine)
{
    return !json_has(machine, "image") && !json_has(machine, "pull");
}

const char *machine_image_name(const json_t *machine)
{
    return image_text(machine, "name") ?: json_get_string(machine, "pull") ?: "host";
}

const char *machine_image_digest(const json_t *machine)
{
    return image_text(machine, "digest");
}

int machine_image(struct runtime *runtime, const json_t *machine, struct image_id *out_image,
                  struct err *err)
{
    if (machine_is_host(machine))
        return runtime_image(runtime, out_image, err);
    if (json_has(machine, "pull"))
        return err_set(err, ERR_CONFLICT, "The image \"%s\" has not been pulled.",
                       machine_image_name(machine));
    return images_mountable(runtime, json_object_get(machine, "image"), out_image, err);
}

static bool has_digest(const json_t *machine, const char *digest)
{
    return strcmp(machine_image_digest(machine) ?: "", digest) == 0;
}

bool machine_uses_image(struct runtime *runtime, const char *digest, const char *owner)
{
    list_for_each(struct sandbox, sandbox, &runtime->living, living_link)
        if (has_digest(sandbox->machine, digest) && (!owner || strcmp(sandbox->owner, owner) == 0))
            return true;
    list_for_each(struct catalog_entry, entry, &runtime->catalog->entries, link)
        if (!entry->is_absent && has_digest(entry->snapshot.machine, digest) &&
            (!owner || strcmp(entry->owner, owner) == 0))
            return true;
    return false;
}

bool machine_has_same_image(const json_t *a, const json_t *b)
{
    return machine_is_host(a) == machine_is_host(b) && has_digest(a, machine_image_digest(b) ?: "");
}

const char *machine_workdir(const json_t *machine)
{
    return json_get_string(machine, "workdir") ?: machine_service_workdir(machine);
}

const char *machine_service_workdir(const json_t *machine)
{
    return json_string_value(machine_template(machine, "workdir")) ?: image_text(machine, "workdir") ?: SANDBOX_WORKDIR;
}

const char *machine_user(const json_t *machine)
{
    return json_string_value(machine_template(machine, "user")) ?: image_text(machine, "user") ?: "";
}

json_t *machine_template(const json_t *machine, const char *key)
{
    return json_object_get(json_object_get(machine, "template"), key);
}

bool machine_has_services(const json_t *machine)
{
    return json_get_bool(machine, "docker") ||
           json_object_size(machine_template(machine, "services")) > 0;
}

bool machine_nests(const json_t *machine)
{
    return json_get_bool(machine, "docker") || json_get_bool(machine, "builder");
}

int machine_check(const struct runtime *runtime, const json_t *machine, const struct policy *policy,
                  const json_t *standing, struct err *err)
{
    if (!machine_allows_isolation(machine, policy))
        return err_set(err, ERR_DENIED, "Policy \"%s\" doesn't allow isolation \"%s\". %s",
                       policy->name, machine_isolation(machine)->name,
                       policy->allows_vm          ? "It allows only \"vm\"."
                       : policy->allows_namespace ? "It allows only \"namespace\"."
                                                  : "It allows none.");
    if (json_get_bool(machine, "vm") && machine_nests(machine))
        return err_set(err, ERR_UNSUPPORTED, "%s in a VM. That needs isolation \"namespace\"%s.",
                       json_get_bool(machine, "docker") ? "Docker can't run"
                                                        : "Images can't be built",
                       policy->allows_namespace ? "" : ", which the policy doesn't allow");
    return machine_check_nesting(runtime, machine, policy, standing, err);
}

int machine_check_nesting(const struct runtime *runtime, const json_t *machine,
                          const struct policy *policy, const json_t *standing, struct err *err)
{
    if (machine_nests(machine) && !policy->allows_docker) {
        OWNED_BUF fix = {0};
        standing_explain_fix(&fix, &runtime->config, standing, "allow --docker");
        return err_set(err, ERR_DENIED, "Policy \"%s\" doesn't grant Docker. %s", policy->name,
                       buf_string(&fix));
    }
    return machine_nests(machine) ? docker_check_host(runtime, err) : 0;
}
