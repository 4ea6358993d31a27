#include "runtime/sandbox/checks.h"

#include "runtime/archive/archive.h"
#include "runtime/cluster/cluster.h"
#include "runtime/history/history.h"
#include "runtime/sandbox/docker.h"
#include "runtime/sandbox/gateway_link.h"
#include "runtime/services/services.h"

#define EMULATION "slow, and qemu doesn't regard it as a security boundary."
#define SETUP "Run `sudo paddock setup` for the system service."

static json_t *text(const char *first, const char *second)
{
    OWNED_BUF joined = {0};
    buf_printf(&joined, "%s%s%s", first, first[0] && second[0] ? " " : "", second);
    return json_from_bytes(buf_span(&joined));
}

/* Takes `fix`, which may be NULL. */
static void add(json_t *checks, const char *name, const char *status, const char *detail,
                json_t *fix)
{
    json_array_append_new(checks, json_pack("{s:s, s:s, s:o, s:o*}", "name", name, "status", status,
                                            "detail", text(detail, ""), "fix", fix));
}

static void check_ids(json_t *checks, const struct launcher_facts *facts)
{
    if (facts->ids == IDS_OWN)
        add(checks, "ids", "ok", "Each sandbox has 65,536 unprivileged ids of its own.", NULL);
    else if (facts->ids == IDS_SHARED)
        add(checks, "ids", "warning",
            "Rootless: a sandbox's root is your own user outside, so only namespaces and seccomp "
            "keep it from your files.",
            text(SETUP, ""));
    else
        add(checks, "ids", "warning",
            "Rootless with one id: a sandbox's root is your own user outside, and it has no other "
            "users, so chown, su and sudo fail.",
            text(facts->ids_note, "Or run `sudo paddock setup` for the system service."));
}

static void check_limit(json_t *checks, const struct launcher_facts *facts, const char *name,
                        bool enforced, const char *instead)
{
    if (enforced) {
        add(checks, name, "ok",
            facts->cgroup_version == 2 ? "Limited by cgroup v2." : "Limited by cgroup v1.", NULL);
        return;
    }

    OWNED_BUF cause = {0};
    buf_printf(&cause, "Paddock has no cgroup for it (%s).", facts->cgroup_note);
    add(checks, name, "warning", instead,
        text(buf_string(&cause),
             facts->rootless ? SETUP
                             : "Start it in a cgroup of its own, as the systemd unit does."));
}

static void check_limits(json_t *checks, const struct launcher_facts *facts)
{
    check_limit(checks, facts, "cpu", facts->limits_cpu,
                "cpus is not enforced: commands are only pinned to that many CPUs.");
    check_limit(checks, facts, "memory", facts->limits_memory,
                "memory_mb limits each process (an rlimit), not the sandbox as a whole. That also "
                "stops programs built with AddressSanitizer.");
    if (facts->leaves_swap)
        add(checks, "swap", "warning", "memory_mb doesn't count what a sandbox has in swap.",
            text("Boot the host with swapaccount=1, or switch its swap off.", ""));
    check_limit(checks, facts, "pids", facts->limits_pids,
                "pids is an rlimit, not a cgroup's limit.");
}

static void check_disk(json_t *checks, const struct runtime *runtime)
{
    const struct launcher_facts *facts = &runtime->facts;
    if (facts->limits_disk)
        add(checks, "disk", "ok", "Limited by btrfs quotas.", NULL);
    else
        add(checks, "disk", "warning",
            "disk_mb is watched, not enforced: a sandbox can exceed it for a few seconds before "
            "its commands are killed.",
            text(facts->storage_note[0] ? facts->storage_note
                 : facts->rootless      ? SETUP
                                        : "Set \"storage\" to \"btrfs\" in config.json.",
                 ""));
    if (facts->freezes_trees_slowly)
        add(checks, "undo", "warning",
            "Checkpoints are slow on btrfs without simple quotas, so a sandbox has undo only if it "
            "asks for it.",
            text("Make the storage pool under Linux 6.7 or later.", ""));
    if (runtime->disk_low)
        add(checks, "space", "warning",
            "The host's disk, or its storage pool, is almost full, so sandboxes can't write.",
            text("Delete sandboxes, free some space, or raise \"pool_mb\" in config.json.", ""));
}

static void check_image(json_t *checks, const struct runtime *runtime)
{
    if (runtime->usr_access == USR_WRITABLE)
        add(checks, "image", "ok", "Sandboxes can change their copy of the host's /usr.", NULL);
    else if (runtime->usr_access == USR_ADD_ONLY)
        add(checks, "image", "warning",
            "The host's files in /usr can't be replaced, so apt can't install packages. pip and "
            "npm can.",
            text(SETUP, ""));
    else
        add(checks, "image", "warning",
            runtime->facts.rootless
                ? "/usr is read-only in sandboxes, and shows your own private files there too."
                : "/usr is read-only in sandboxes.",
            text(runtime->facts.rootless
                     ? "The host has mounts inside /usr. " SETUP
                     : "The host's /usr needs a filesystem with idmapped mounts.",
                 ""));
}

static void check_network(json_t *checks, const struct runtime *runtime)
{
    const struct launcher_facts *facts = &runtime->facts;
    if (!facts->steers) {
        add(checks, "network", "warning", "Sandboxes have no network but their own loopback.",
            text(facts->steering_note, ""));
        return;
    }
    if (gateway_link_pid(runtime->gateway) == 0)
        add(checks, "network", "warning",
            "The gateway isn't running, so nothing gets out of sandboxes.",
            text("See the daemon's log.", ""));
    else
        add(checks, "network", "ok",
            "Sandboxes reach only what their policy allows, through the gateway.", NULL);

    if (!facts->has_landlock)
        add(checks, "landlock", "warning", "The gateway can read all the files that its id may.",
            text("Add landlock to the kernel's lsm= parameter.", ""));
    if (facts->filters)
        add(checks, "ebpf", "ok", "The kernel refuses other addresses too.", NULL);
    else
        add(checks, "ebpf", "warning",
            "The gateway alone enforces the allowlist, without eBPF as a second lock.",
            text(facts->filter_note, ""));
}

static void check_kernel(json_t *checks, const struct launcher_facts *facts)
{
    if (strverscmp(facts->kernel_release, LAUNCHER_OLDEST_LINUX) >= 0)
        return;
    OWNED_BUF detail = {0};
    buf_printf(&detail, "Linux %s may be too old to mount a sandbox's files.",
               facts->kernel_release);
    add(checks, "kernel", "warning", buf_string(&detail),
        text("Boot Linux " LAUNCHER_OLDEST_LINUX " or later.", ""));
}

static void check_docker(json_t *checks, const struct runtime *runtime)
{
    struct err err;
    if (docker_check_host(runtime, &err) < 0)
        add(checks, "docker", "warning", "Sandboxes can't have Docker, or build images.",
            text(err.message, ""));
    else if (runtime->facts.cgroup_version == 0)
        add(checks, "docker", "ok",
            "Sandboxes can have Docker where the policy grants it. Without cgroups, containers "
            "have no limits of their own.",
            NULL);
    else
        add(checks, "docker", "ok", "Sandboxes can have Docker where the policy grants it.", NULL);
}

/* A host needs none, unless the policy wants them. */
static void check_vms(json_t *checks, struct runtime *runtime, bool is_needed)
{
    struct err err;
    if (vm_check_host(runtime, &err) < 0)
        add(checks, "vm", is_needed ? "error" : "ok",
            is_needed ? "The policy gives VMs, and none can start here."
                      : "VMs are optional, and none can start here.",
            text(err.message, ""));
    else if (runtime->config.emulates_vms)
        add(checks, "vm", "warning", "VMs run under emulation, which is " EMULATION,
            text("Set \"vm\": {\"accelerator\": \"kvm\"} in config.json, on a host with /dev/kvm.",
                 ""));
    else
        add(checks, "vm", "ok", "Sandboxes can be VMs, under KVM.", NULL);
}

/* Those that bear on every sandbox. */
static json_t *checks_of_confinement(const struct runtime *runtime,
                                     const struct isolation *isolation)
{
    const struct launcher_facts *facts = &runtime->facts;
    json_t *checks = json_array();
    if (facts->blocker[0] != '\0') {
        add(checks, "isolation", "error", "No sandbox can run here.", text(facts->blocker, ""));
        return checks;
    }

    add(checks, "isolation", "ok", "Namespaces and a seccomp allowlist, on the host's kernel.",
        NULL);
    check_ids(checks, facts);
    if (!isolation->has_own_kernel)
        check_limits(checks, facts);
    check_disk(checks, runtime);
    check_image(checks, runtime);
    check_network(checks, runtime);
    return checks;
}

json_t *checks_of_host(struct runtime *runtime, const struct policy *policy)
{
    json_t *checks = checks_of_confinement(runtime, &isolation_namespace);
    check_kernel(checks, &runtime->facts);
    if (runtime->facts.blocker[0] != '\0')
        return checks;
    check_docker(checks, runtime);
    check_vms(checks, runtime, strcmp(machine_default_isolation(policy), isolation_vm.name) == 0);
    if (cluster_is_joined(runtime))
        json_array_append_new(checks, cluster_describe(runtime));
    return checks;
}

/* NULL unless it is a VM. For one that doesn't run, what its next start will have. */
static const char *accelerator_of(const struct sandbox *sandbox)
{
    if (sandbox->isolation != &isolation_vm)
        return NULL;
    return vm_accelerator_name(sandbox->vm.shape.cpus > 0 ? sandbox->vm.is_emulated
                                                          : sandbox->runtime->config.emulates_vms);
}

static bool has_host_changed(const struct sandbox *sandbox)
{
    const char *present = sandbox->runtime->image.text;
    if (!machine_is_host(sandbox->machine) || sandbox->image.text[0] == '\0')
        return false;
    return strcmp(sandbox->first_image.text, sandbox->image.text) != 0 ||
           (present[0] != '\0' && strcmp(sandbox->image.text, present) != 0);
}

json_t *checks_warnings(const struct sandbox *sandbox, bool with_host)
{
    json_t *warnings = json_array();
    if (sandbox->failure)
        json_array_append_new(warnings, text("Its creation failed:", sandbox->failure->message));
    if (sandbox->unclean)
        json_array_append_new(
            warnings,
            text("The host once went down while this sandbox ran, or its disk failed or filled up.",
                 "Files written in the seconds before may be lost or cut. "
                 "sandbox_rollback can return to an earlier step."));
    archive_add_warnings(sandbox, warnings);
    if (history_failure(sandbox))
        json_array_append_new(warnings,
                              text("Its latest step has no checkpoint:", history_failure(sandbox)));
    services_add_warnings(sandbox, warnings);
    if (has_host_changed(sandbox))
        json_array_append_new(warnings, text("The host's programs have changed since this sandbox "
                                             "was created,",
                                             "and its image changes with them."));

    if (with_host && strcmp(accelerator_of(sandbox) ?: "", vm_accelerator_name(true)) == 0)
        json_array_append_new(warnings, text("This VM runs under emulation, which is", EMULATION));

    OWNED_JSON *checks =
        with_host ? checks_of_confinement(sandbox->runtime, sandbox->isolation) : NULL;
    size_t index;
    const json_t *check;
    json_array_foreach(checks, index, check) {
        if (strcmp(json_get_string(check, "status"), "ok") != 0)
            json_array_append(warnings, json_object_get(check, "detail"));
    }
    return warnings;
}

json_t *checks_protections(const struct sandbox *sandbox)
{
    static const char *const id_names[] = {
        [IDS_OWN] = "own", [IDS_SHARED] = "shared", [IDS_SINGLE] = "single"};
    const struct launcher_facts *facts = &sandbox->runtime->facts;
    struct cgroup_help cgroups = isolation_cgroups(sandbox->isolation, facts);
    // clang-format off
    return json_pack("{s:s, s:s*, s:s, s:b, s:b, s:s, s:s, s:s, s:s, s:s}",
        "isolation", sandbox->isolation->name,
        "accelerator", accelerator_of(sandbox),
        "network", !facts->steers ? "none" : facts->filters ? "ebpf+gateway" : "gateway",
        "seccomp", true,
        "nesting", machine_nests(sandbox->machine),
        "ids", id_names[facts->ids],
        "cpu", cgroups.limits_cpu ? "cgroup" : "affinity",
        "memory", cgroups.limits_memory ? "cgroup" : "rlimit",
        "pids", cgroups.limits_pids ? "cgroup" : "rlimit",
        "disk", facts->limits_disk ? "quota" : "watched");
    // clang-format on
}
