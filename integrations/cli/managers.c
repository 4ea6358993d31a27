#include "integrations/cli/managers.h"

#include "integrations/cli/program.h"

#define SETTINGS(...) ((const struct manager_setting[]){__VA_ARGS__, {0}})

static const char *const apt_files[] = {
    "/etc/apt/sources.list",
    "/etc/apt/sources.list.d/*",
    "/etc/apt/apt.conf",
    "/etc/apt/apt.conf.d/*",
    "/etc/apt/mirrors/*",
    "/etc/apt/*mirrors*.txt",
    NULL,
};

static const char *const conda_files[] = {
    "/etc/conda/*rc",
    "/etc/conda/.*rc",
    "/etc/conda/condarc.d/*",
    "@/../.condarc",
    "@/../.mambarc",
    "@/../condarc.d/*",
    "~/.condarc",
    "~/.mambarc",
    "~/.conda/*rc",
    "~/.conda/.condarc",
    "~/.conda/condarc.d/*",
    "~/.config/conda/*rc",
    "~/.config/conda/.condarc",
    NULL,
};

static const char *const conda_variables[] = {
    "CONDARC", "MAMBARC", "CONDA_*CHANNEL*", "MAMBA_*CHANNEL*", "MAMBA_ROOT_PREFIX", NULL,
};

static const struct manager_setting conda_settings[] = {
    {.key = "channel_alias", .variable = "CONDA_CHANNEL_ALIAS"},
    {.key = "channels", .variable = "CONDA_CHANNELS"},
    {.key = "default_channels"},
    {0},
};

/* Their proxies are left out: a sandbox that may reach one can reach whatever that does. */
/* clang-format off */
const struct manager managers[MANAGER_COUNT] = {
    {
        /* The image has the host's /etc/apt, so a sandbox needs no variables. */
        .name = "apt",
        .programs = ARGV("apt-get"),
        /* With the options, it doesn't spend a second on loading the list of packages. */
        .arguments = ARGV("indextargets", "--no-release-info", "--format", "$(REPO_URI)",
                          "-oDir::State::status=/dev/null", "-oDir::State::lists=/dev/null",
                          "-oDir::Cache::pkgcache=", "-oDir::Cache::srcpkgcache="),
        .files = apt_files,
        .variables = ARGV("APT_CONFIG"),
        .settings = SETTINGS({.key = ""}),
    },
    {
        .name = "npm",
        .programs = ARGV("npm"),
        .arguments = ARGV("config", "list", "--json", "--logs-max=0", "--no-update-notifier",
                          "--cache=/dev/null"),
        .files = ARGV("/etc/npmrc", "@/../etc/npmrc", "~/.npmrc"),
        .variables = ARGV("npm_config_*registry", "npm_config_*config", "npm_config_prefix"),
        .settings = SETTINGS({.key = "registry", .variable = "npm_config_registry"},
                             {.key = "@*:registry", .variable = "npm_config_*"}),
    },
    {
        .name = "pip",
        .programs = ARGV("pip3", "pip"),
        .arguments = ARGV("config", "list"),
        .files = ARGV("/etc/pip.conf", "/etc/xdg/pip/pip.conf", "@/../pip.conf", "~/.pip/pip.conf",
                      "~/.config/pip/pip.conf"),
        .variables = ARGV("PIP_*INDEX_URL", "PIP_TRUSTED_HOST", "PIP_CONFIG_FILE"),
        .settings = SETTINGS({":env:.index-url", "PIP_INDEX_URL", true},
                             {"install.index-url", "PIP_INDEX_URL", true},
                             {"global.index-url", "PIP_INDEX_URL", true},
                             {.key = "*.extra-index-url", .variable = "PIP_EXTRA_INDEX_URL"},
                             {.key = "*.trusted-host", .variable = "PIP_TRUSTED_HOST"}),
        .defaults = ARGV("pypi.org", "files.pythonhosted.org"),
    },
    {
        .name = "conda",
        .programs = ARGV("conda"),
        .arguments = ARGV("config", "--show", "channels", "channel_alias", "default_channels"),
        .files = conda_files,
        .variables = conda_variables,
        .settings = conda_settings,
        .separator = ",",
    },
    {
        .name = "mamba",
        .programs = ARGV("micromamba", "mamba"),
        .arguments = ARGV("config", "list", "channels", "channel_alias", "default_channels"),
        .files = conda_files,
        .variables = conda_variables,
        .settings = conda_settings,
        .separator = ",",
    },
    {
        /* Only nightly builds have `cargo config`. */
        .name = "cargo",
        .programs = ARGV("cargo"),
        .files = ARGV("~/.cargo/config", "~/.cargo/config.toml", "@/../config.toml"),
        .variables = ARGV("CARGO_REGISTRIES_*_INDEX"),
        .settings = SETTINGS({.key = "registry", .replaces_defaults = true},
                             {.key = "index"},
                             {.key = "CARGO_*", .variable = "*"}),
        .defaults = ARGV("index.crates.io", "static.crates.io"),
    },
};
/* clang-format on */
