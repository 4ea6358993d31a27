/* A path, a NUL, and the rest as a link's target and as a project's .nvmrc. */
#include <sys/stat.h>
#include <unistd.h>

#include "integrations/cli/workspace/apply_report.h"
#include "integrations/cli/workspace/held.h"
#include "integrations/cli/workspace/toolchain.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/scratch.h"

#define INSTALLED ".nvm/versions/node/v20.1.0"

static const char *enter_home(void)
{
    static const char *const folders[] = {
        "project", ".nvm", ".nvm/versions", ".nvm/versions/node", INSTALLED, (INSTALLED "/bin")};
    static char home[PATH_MAX];
    if (home[0])
        return home;
    scratch_enter();
    for (size_t i = 0; i < ARRAY_LENGTH(folders); i++)
        FUZZ_REQUIRE(mkdir(folders[i], 0700) == 0);
    FUZZ_REQUIRE(getcwd(home, sizeof(home)) && clearenv() == 0);
    return home;
}

static void check_name(const char *path)
{
    OWNED_BUF shown = {0};
    report_append_path(&shown, "", path);
    FUZZ_REQUIRE(text_is_utf8(buf_span(&shown)));
    for (size_t i = 0; i < shown.length; i++)
        FUZZ_REQUIRE(shown.data[i] >= ' ');

    OWNED_BUF below = {0};
    buf_printf(&below, ".vscode/%s", path);
    held_reason(&(struct held){0}, path);
    FUZZ_REQUIRE(held_reason(&(struct held){0}, buf_string(&below)));
}

static void check_link(const char *root, const char *path, const char *target)
{
    if (!sync_path_is_plain(path) || !target[0] || held_link_leaves(root, path, target))
        return;
    OWNED_BUF end = {0};
    path_clean(&end, root, path);
    path_append(&end, span_of_string(".."));
    path_append(&end, span_of_string(target));
    FUZZ_REQUIRE(target[0] != '/' && path_is_within(buf_string(&end), root));
}

/* Whatever a project asks for, it gets nothing but an installed version. */
static void check_wish(const char *root, const char *home, struct span text)
{
    struct toolchain found[TOOLCHAINS_MAX];
    OWNED_JSON *warnings = json_array();
    unlink("project/.nvmrc");
    scratch_write("project/.nvmrc", text);
    if (toolchain_search(root, home, found, TOOLCHAINS_MAX, warnings) > 0)
        FUZZ_REQUIRE(strcmp(found[0].path + strlen(home), "/" INSTALLED) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *home = enter_home();
    OWNED_BUF root = {0};
    OWNED_BUF path = {0};
    OWNED_BUF text = {0};
    struct span rest = span_of(data, size);
    path_join(&root, home, "project");
    buf_append_span(&path, span_split(&rest, '\0'));
    buf_append_span(&text, rest);

    check_name(buf_string(&path));
    check_link(buf_string(&root), buf_string(&path), buf_string(&text));
    check_wish(buf_string(&root), home, buf_span(&text));
    return 0;
}
