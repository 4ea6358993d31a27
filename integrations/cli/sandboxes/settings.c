#include "integrations/cli/sandboxes/settings.h"

#include <fcntl.h>

#include "runtime/base/fd.h"
#include "runtime/base/text.h"

#define ENV_FILE_MAX_BYTES MIB

/* Far above what the schemas allow, and safe to convert to an integer. */
#define AMOUNT_MAX 1e15

struct unit {
    const char *suffix;
    double factor;
};

/* A kind of number that a flag takes. */
struct measure {
    const char *expected;
    bool is_whole;
    const struct unit *units; /* ends with a row without a suffix */
};

static const struct unit no_units[] = {{"", 1}, {0}};
static const struct unit second_units[] = {
    {"", 1}, {"ms", 0.001}, {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}, {0},
};
/* A bare number could mean seconds as well, and these timers delete things. */
static const struct unit minute_units[] = {{"s", 1.0 / 60}, {"m", 1}, {"h", 60}, {"d", 1440}, {0}};
static const struct unit size_units[] = {
    {"", 1.0 / MIB}, {"b", 1.0 / MIB}, {"k", 1.0 / KIB}, {"kb", 1.0 / KIB}, {"kib", 1.0 / KIB},
    {"m", 1},        {"mb", 1},        {"mib", 1},       {"g", KIB},        {"gb", KIB},
    {"gib", KIB},    {"t", MIB},       {"tb", MIB},      {"tib", MIB},      {0},
};

static const struct measure measures[] = {
    [SETTING_FRACTION] = {"a number, such as 2 or 0.5", false, no_units},
    [SETTING_COUNT] = {"a whole number", true, no_units},
    [SETTING_SECONDS] = {"a time, such as 30s, 5m or 1h", false, second_units},
    [SETTING_MINUTES] = {"a time with a unit, such as 30m, 12h or 7d", false, minute_units},
    [SETTING_MEGABYTES] = {"a size of at least 1m, such as 512m or 2g", true, size_units},
};

/* A flag whose value becomes one argument. */
struct setting {
    const char *flag;
    const char *key;
    enum setting_kind kind;
};

static const struct setting exec_settings[] = {
    {"workdir", "cwd", SETTING_TEXT},
    {"user", "user", SETTING_TEXT},
    {"timeout", "timeout_seconds", SETTING_SECONDS},
    {0},
};

static const struct setting sandbox_settings[] = {
    {"name", "name", SETTING_TEXT},
    {"image", "image", SETTING_TEXT},
    {"template", "template", SETTING_TEXT},
    {"snapshot", "snapshot", SETTING_TEXT},
    {"repo", "repo", SETTING_TEXT},
    {"ref", "ref", SETTING_TEXT},
    {"isolation", "isolation", SETTING_TEXT},
    {"cpus", "cpus", SETTING_FRACTION},
    {"memory", "memory_mb", SETTING_MEGABYTES},
    {"disk", "disk_mb", SETTING_MEGABYTES},
    {"pids-limit", "pids", SETTING_COUNT},
    {"auto-stop", "auto_stop_minutes", SETTING_MINUTES},
    {"auto-archive", "auto_archive_minutes", SETTING_MINUTES},
    {"auto-delete", "auto_delete_minutes", SETTING_MINUTES},
    {"ttl", "ttl_minutes", SETTING_MINUTES},
    {0},
};

/* NULL unless `text` is a number with one of the measure's units. */
static json_t *parse_amount(const struct measure *measure, const char *text)
{
    char *suffix;
    double amount = strtod(text, &suffix);
    if (suffix == text || suffix != text + strspn(text, "0123456789."))
        return NULL;
    if (strcmp(text, "0") == 0 && !measure->is_whole)
        return json_integer(0);

    for (const struct unit *unit = measure->units; unit->suffix; unit++) {
        double value = amount * unit->factor;
        if (strcasecmp(suffix, unit->suffix) != 0 || value > AMOUNT_MAX)
            continue;
        if (!measure->is_whole)
            return json_real(value);
        return value >= 1 ? json_integer((json_int_t)value) : NULL;
    }
    return NULL;
}

static int not_text(const char *text, struct err *err)
{
    return err_set(err, ERR_INVALID_ARGUMENT,
                   "\"%.200s\" is not UTF-8. Pass such bytes on stdin instead.", text);
}

int settings_add(const struct arguments *arguments, const char *flag, enum setting_kind kind,
                 json_t *request, const char *key, struct err *err)
{
    const char *text = arguments_value(arguments, flag);
    if (!text)
        return 0;
    json_t *value = kind == SETTING_TEXT ? json_string(text) : parse_amount(&measures[kind], text);
    if (json_object_set_new(request, key, value) == 0)
        return 0;
    return err_set(err, ERR_INVALID_ARGUMENT, "--%s takes %s, not \"%s\".", flag,
                   measures[kind].expected ?: "UTF-8", text);
}

static int add_all(const struct arguments *arguments, const struct setting *setting,
                   json_t *request, struct err *err)
{
    for (; setting->flag; setting++)
        if (settings_add(arguments, setting->flag, setting->kind, request, setting->key, err) < 0)
            return -1;
    return 0;
}

/* NAME=VALUE, or NAME for the value that it has here, if any. */
static int add_variable(json_t *env, const char *entry, struct err *err)
{
    size_t name_length = strcspn(entry, "=");
    const char *value = entry[name_length] ? entry + name_length + 1 : getenv(entry);
    if (name_length == 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "A variable needs a name: NAME=VALUE.");
    if (value && json_object_setn_new(env, entry, name_length, json_string(value)) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "The variable %.*s is not UTF-8.",
                       (int)name_length, entry);
    return 0;
}

static int add_env_file(json_t *env, const char *path, struct err *err)
{
    OWNED_BUF text = {0};
    if (file_read_at(AT_FDCWD, path, ENV_FILE_MAX_BYTES, &text, err) < 0)
        return -1;
    if (strlen(buf_string(&text)) != text.length)
        return err_set(err, ERR_INVALID_ARGUMENT, "%s is not UTF-8 text.", path);
    buf_consume(&text, text.length - text_skip_bom(buf_span(&text)).length);

    char *rest = (char *)text.data;
    for (unsigned number = 1; rest; number++) {
        char *line = strsep(&rest, "\n");
        line[strcspn(line, "\r")] = '\0';
        line += strspn(line, " \t");
        if (line[0] != '\0' && line[0] != '#' && add_variable(env, line, err) < 0)
            return err_wrap(err, "%s: line %u", path, number);
    }
    return 0;
}

static int add_text(json_t *list, const char *text, struct err *err)
{
    return json_array_append_new(list, json_string(text)) < 0 ? not_text(text, err) : 0;
}

static int add_label(json_t *labels, const char *entry, struct err *err)
{
    size_t length = strcspn(entry, "=");
    const char *value = entry + length + (entry[length] == '=');
    if (length == 0 || json_object_setn_new(labels, entry, length, json_string(value)) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "--label takes KEY=VALUE, not \"%s\".", entry);
    return 0;
}

static int add_volume(json_t *volumes, const char *entry, struct err *err)
{
    size_t name_length = strcspn(entry, ":");
    const char *path = entry + name_length + (entry[name_length] == ':');
    const char *option = path + strcspn(path, ":");
    if (entry[0] == '.' || memchr(entry, '/', name_length))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "A sandbox can't mount a folder of this machine. Copy it in with `paddock "
                       "cp`, or name a volume: --volume NAME:PATH");
    if (name_length == 0 || option == path || !arguments_is_among(option, NAMES("", ":ro", ":rw")))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "--volume takes NAME:PATH or NAME:PATH:ro, not \"%s\".", entry);
    json_t *volume = json_pack("{ss% ss% sb}", "name", entry, name_length, "path", path,
                               (size_t)(option - path), "read_only", strcmp(option, ":ro") == 0);
    return json_array_append_new(volumes, volume) < 0 ? not_text(entry, err) : 0;
}

/* A flag that may be repeated, whose values are gathered in one argument. */
struct gathering {
    const char *flag;
    const char *key;
    json_t *(*start)(void);
    int (*add)(json_t *gathered, const char *value, struct err *err);
};

/* As with Docker, --env wins over a file, wherever it stands. */
static const struct gathering env_gatherings[] = {
    {"env-file", "env", json_object, add_env_file},
    {"env", "env", json_object, add_variable},
    {0},
};

static const struct gathering sandbox_gatherings[] = {
    {"allow", "allow", json_array, add_text},
    {"secret", "secrets", json_array, add_text},
    {"volume", "volumes", json_array, add_volume},
    {"label", "labels", json_object, add_label},
    {0},
};

static int gather_all(const struct arguments *arguments, const struct gathering *gathering,
                      json_t *request, struct err *err)
{
    for (; gathering->flag; gathering++) {
        for (size_t i = 0; i < arguments->flag_count; i++) {
            if (strcmp(arguments->flags[i].name, gathering->flag) != 0)
                continue;
            if (!json_has(request, gathering->key) &&
                json_object_set_new(request, gathering->key, gathering->start()) < 0)
                return err_no_memory(err);
            if (gathering->add(json_object_get(request, gathering->key), arguments->flags[i].value,
                               err) < 0)
                return -1;
        }
    }
    return 0;
}

int settings_add_env(const struct arguments *arguments, json_t *request, struct err *err)
{
    return gather_all(arguments, env_gatherings, request, err);
}

int settings_for_exec(const struct arguments *arguments, const char *const *argv, json_t **out_exec,
                      struct err *err)
{
    bool has_terminal = arguments_has(arguments, "tty");
    OWNED_JSON *exec =
        json_pack("{so* s{} sb}", "argv", argv ? json_array() : NULL, "env", "tty", has_terminal);
    if (!exec)
        return err_no_memory(err);
    for (; argv && *argv; argv++)
        if (add_text(json_object_get(exec, "argv"), *argv, err) < 0)
            return -1;
    if ((has_terminal && add_variable(json_object_get(exec, "env"), "TERM", err) < 0) ||
        add_all(arguments, exec_settings, exec, err) < 0 ||
        settings_add_env(arguments, exec, err) < 0)
        return -1;
    *out_exec = TAKE(exec);
    return 0;
}

int settings_for_sandbox(const struct arguments *arguments, json_t **out_settings, struct err *err)
{
    const char *network = arguments_value(arguments, "network");
    if (network && (strcmp(network, "none") != 0 || arguments_has(arguments, "allow")))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "Give either --network none, or --allow for each host that it may reach.");
    OWNED_JSON *settings =
        json_pack("{so* so* so* so*}", "allow", network ? json_array() : NULL, "docker",
                  arguments_has(arguments, "docker") ? json_true() : NULL, "undo",
                  arguments_has(arguments, "no-undo") ? json_false() : NULL, "memory",
                  arguments_has(arguments, "files-only") ? json_false() : NULL);
    if (!settings || (network && !json_has(settings, "allow")))
        return err_no_memory(err);
    if (add_all(arguments, sandbox_settings, settings, err) < 0 ||
        gather_all(arguments, sandbox_gatherings, settings, err) < 0)
        return -1;
    *out_settings = TAKE(settings);
    return 0;
}
