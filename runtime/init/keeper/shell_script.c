#include "runtime/init/keeper/shell_script.h"

#include <ctype.h>

/* The redirection also hides what `set -x` would print. */
#define SAVE "{ __paddock_save; } >/dev/null 2>&1"

/*
 * The function that saves, in two parts: between them come the names to unset, and after them the
 * file. It keeps the exit status. The command may have redefined any word that it uses.
 */
struct dialect {
    const char *before_names;
    const char *after_names;
    const char *after_file;
};

static const struct dialect bash = {
    "__paddock_save() {\n"
    "  builtin local __paddock_status=$? __paddock_item\n"
    "  builtin set +euvx -B\n"
    "  builtin trap - DEBUG ERR RETURN\n"
    "  builtin unset -f __paddock_save\n"
    "  {\n"
    "    builtin pwd\n"
    "    builtin printf '\\0%s\\n' 'unset -v",

    "'\n"
    "    builtin shopt -ps\n"
    "    builtin shopt -u nocasematch\n"
    /* The names of all variables, less those that bash maintains. */
    "    builtin eval 'builtin set --' '\"${!'{{A..Z},{a..z},_}'@}\"'\n"
    "    for __paddock_item; do\n"
    "      case $__paddock_item in\n"
    "      BASH | BASHOPTS | BASHPID | BASH_ALIASES | BASH_ARG* | BASH_CMDS | BASH_COMMAND) ;;\n"
    "      BASH_EXECUTION_STRING | BASH_LINENO | BASH_MONOSECONDS | BASH_REMATCH) ;;\n"
    "      BASH_SOURCE | BASH_SUBSHELL | BASH_VERSI* | BASH_XTRACEFD | DIRSTACK) ;;\n"
    "      EPOCHREALTIME | EPOCHSECONDS | EUID | FUNCNAME | GROUPS | HISTCMD | LINENO) ;;\n"
    "      OPTIND | PIPESTATUS | POSIXLY_CORRECT | PPID | PWD | RANDOM | SECONDS) ;;\n"
    "      SHELLOPTS | SHLVL | SRANDOM | UID | _ | __paddock_*) ;;\n"
    "      TERM) [[ $TERM == dumb ]] || builtin declare -p TERM ;;\n"
    "      *) builtin declare -p \"$__paddock_item\" ;;\n"
    "      esac\n"
    "    done\n"
    "    for ((__paddock_item = ${#DIRSTACK[@]} - 1; __paddock_item > 0; __paddock_item--)); do\n"
    "      builtin printf 'pushd -n %q\\n' \"${DIRSTACK[__paddock_item]}\"\n"
    "    done\n"
    "    builtin umask -p\n"
    /* A function may have been defined while extglob was on, and won't parse without it. */
    "    builtin echo shopt -s extglob\n"
    "    builtin declare -f\n"
    "    builtin shopt -p extglob\n"
    "    builtin alias -p\n"
    "    builtin printf '\\0'\n"
    "  } >|",

    "\n"
    "  builtin return \"$__paddock_status\"\n"
    "}\n"
    "shopt -s expand_aliases\n"
    "unset -v BASH_ENV\n",
};

/* POSIX has no way to list functions. */
static const struct dialect posix = {
    "__paddock_save() {\n"
    "  set +euvx -- \"$?\"\n"
    "  {\n"
    "    command pwd\n"
    "    command printf '\\0%s\\n' 'unset -v",

    "'\n"
    "    command unset -v EPOCHREALTIME EPOCHSECONDS FUNCNAME LINENO PPID PWD RANDOM SHLVL _\n"
    "    set\n"
    "    export -p\n"
    "    command printf 'umask '\n"
    "    command umask\n"
    "    command printf '\\0'\n"
    "  } >|",

    "\n"
    "  return \"$1\"\n"
    "}\n",
};

static void append_quoted(struct buf *out, const char *text)
{
    buf_append_byte(out, '\'');
    for (const char *quote; (quote = strchr(text, '\'')); text = quote + 1) {
        buf_append(out, text, (size_t)(quote - text));
        buf_append_string(out, "'\\''");
    }
    buf_append_string(out, text);
    buf_append_byte(out, '\'');
}

static bool is_name_character(char character)
{
    return isalnum((unsigned char)character) || character == '_';
}

/* The name in NAME=value. It is empty if a shell can't set that variable, or sets it itself. */
static struct span settable_name(const char *variable)
{
    static const char *const reserved[] = {"OPTIND", "PWD", "SHLVL"};
    struct span name = span_of(variable, 0);
    while (is_name_character(variable[name.length]))
        name.length++;

    bool settable = variable[name.length] == '=' && !isdigit((unsigned char)variable[0]);
    for (size_t i = 0; i < ARRAY_LENGTH(reserved); i++)
        settable = settable && !span_equal(name, span_of_string(reserved[i]));
    return span_slice(name, 0, settable ? name.length : 0);
}

/* With `command`, a failure doesn't end a POSIX shell. The backslash gets past an alias. */
static void append_call(struct buf *out, const char *builtin, const char *argument)
{
    buf_printf(out, "\\command %s ", builtin);
    append_quoted(out, argument);
    buf_append_string(out, " >/dev/null 2>&1\n");
}

void shell_script_write(const struct shell_script *script, const struct words *environment,
                        struct buf *out)
{
    /*
     * A state first unsets all that the shell was given, so what the user unset stays unset. TERM
     * is left to each command, which may or may not have a terminal, unless the user sets it.
     */
    const struct dialect *dialect = script->is_bash ? &bash : &posix;
    buf_append_string(out, dialect->before_names);
    for (size_t i = 0; i < environment->count; i++) {
        struct span name = settable_name(environment->items[i]);
        buf_append_byte(out, ' ');
        if (!span_equal(name, span_of_string("TERM")))
            buf_append_span(out, name);
    }
    buf_printf(out, "%s%s%s", dialect->after_names, script->path, dialect->after_file);
    buf_append_string(out, "trap '" SAVE "' EXIT\n");

    /* The script takes the place of the user's own BASH_ENV. */
    const char *own_script = script->is_bash ? words_get(environment, "BASH_ENV") : NULL;
    if (script->saved) {
        append_call(out, "eval", script->saved);
    } else if (own_script) {
        buf_append_string(out, "export BASH_ENV=");
        append_quoted(out, own_script);
        buf_append_string(out, "\n[ -r \"$BASH_ENV\" ] && . \"$BASH_ENV\"\n");
    }

    struct init_strings overrides = script->overrides;
    for (const char *variable; (variable = init_strings_next(&overrides));)
        if (settable_name(variable).length > 0)
            append_call(out, "export", variable);
    buf_append_string(out, "\\:\n");
}

static bool mentions_trap(const char *command)
{
    for (const char *word = command; (word = strstr(word, "trap ")); word++)
        if (word == command || !is_name_character(word[-1]))
            return true;
    return false;
}

void shell_script_attach(const struct shell_script *script, struct buf *command,
                         struct words *environment)
{
    struct buf attached = {.failed = command->failed};
    if (script->is_bash)
        words_set(environment, "BASH_ENV", script->path);
    else
        buf_printf(&attached, ". %s; ", script->path);
    buf_append_span(&attached, buf_span(command));

    /*
     * A command's own EXIT trap replaces ours, so such a command also saves at its end. Others get
     * no such line, which an unclosed quote or here-document would take in.
     */
    if (mentions_trap(buf_string(command)))
        buf_append_string(&attached, "\n\n" SAVE);
    buf_free(command);
    *command = attached;
}
