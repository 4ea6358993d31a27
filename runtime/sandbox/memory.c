/*
 * Keeping a VM's memory: for its copies, and for a pause to disk.
 *
 * An image must never meet other files than it was saved on. So a record names one only once the
 * guest is dead and its files are flushed, and says "may have run" before the guest goes on.
 */
#include "runtime/base/clock.h"
#include "runtime/history/history.h"
#include "runtime/sandbox/locked.h"
#include "runtime/sandbox/memory_image.h"

static int check_vm(const struct sandbox *sandbox, const char *instead, struct err *err)
{
    if (sandbox->isolation == &isolation_vm)
        return 0;
    return err_set(err, ERR_UNSUPPORTED,
                   "Sandbox \"%s\" has namespace isolation, which can't keep its memory or "
                   "processes. That needs a sandbox created with isolation \"vm\". %s",
                   sandbox->name, instead);
}

static int check_has_memory(struct sandbox *sandbox, const char *instead, struct err *err)
{
    if (instance_is_lost(sandbox) && instance_find(sandbox, err) < 0)
        return -1;
    if (sandbox->state == SANDBOX_STARTED || sandbox->state == SANDBOX_PAUSED)
        return 0;
    return err_set(err, ERR_CONFLICT, "Sandbox \"%s\" is %s, so it has no memory to keep. %s",
                   sandbox->name, sandbox->state == SANDBOX_ARCHIVED ? "archived" : "stopped",
                   instead);
}

int sandbox_pin_memory(struct sandbox *sandbox, const struct policy *policy, bool is_lasting,
                       struct pin *out_files, struct memory_image **out_image, struct err *err)
{
    static const char instead[] = "Leave out \"memory\" to keep its files.";
    if (check_vm(sandbox, instead, err) < 0)
        return -1;
    LOCKED *locked = sandbox_lock(sandbox, sandbox_call_deadline(), err);
    if (!locked || check_has_memory(sandbox, instead, err) < 0 ||
        workspace_check_ready(sandbox, err) < 0 || history_hold(sandbox, err) < 0)
        return -1;

    OWNED_MEMORY_SAVE save = {0};
    int result = sandbox->vm.image ? 0 : memory_save_begin(&save, sandbox, policy, is_lasting, err);
    result = result ?: history_pin_still(sandbox, out_files, err);
    if (result == 0)
        *out_image = memory_image_hold(sandbox->vm.image ?: save.image);
    memory_save_end(&save);
    history_let_go(sandbox);
    return result;
}

/*
 * Leaves `out_image` NULL if it still runs. A daemon that dies between the kill and the record
 * loses the processes, so all that takes time comes first.
 */
static int save_and_kill(struct sandbox *sandbox, const struct policy *policy,
                         struct memory_image **out_image, struct err *err)
{
    if (history_hold(sandbox, err) < 0)
        return -1;
    OWNED_MEMORY_SAVE save = {0};
    int result = memory_save_begin(&save, sandbox, policy, true, err)
                     ?: runtime_flush(sandbox->runtime, err);
    if (result == 0) {
        *out_image = memory_image_hold(save.image);
        init_link_park(sandbox->init);
        result = instance_kill(sandbox, false, err);
    }
    memory_save_end(&save);
    history_let_go(sandbox);
    return result;
}

int sandbox_pause_to_disk(struct sandbox *sandbox, const struct policy *policy, struct err *err)
{
    if (check_vm(sandbox, "Leave out \"to_disk\" to freeze them.", err) < 0)
        return -1;
    LOCKED *locked = sandbox_lock(sandbox, sandbox_call_deadline(), err);
    if (!locked || check_has_memory(sandbox, "Its files are on the disk already.", err) < 0)
        return -1;
    if (sandbox->vm.image)
        return record_save(sandbox, err);

    OWNED_MEMORY_IMAGE *image = NULL;
    struct err ignored;
    bool was_paused = sandbox->state == SANDBOX_PAUSED;
    if (instance_set_paused(sandbox, true, err) < 0 ||
        save_and_kill(sandbox, policy, &image, err) < 0) {
        /* After a kill that failed, it is found again or ended. */
        if (image)
            instance_find(sandbox, &ignored);
        if (!was_paused && sandbox_is_running(sandbox))
            instance_set_paused(sandbox, false, &ignored);
        return -1;
    }

    /* Should these fail, it can still be resumed for as long as this daemon runs. */
    sandbox->vm.image = TAKE(image);
    if (history_settle(sandbox, err) < 0 || record_save(sandbox, err) < 0)
        return err_wrap(err, "Sandbox \"%s\" is paused, but may not outlast a restart of Paddock",
                        sandbox->name);
    return 0;
}

/* Only a guest that runs can say whether its processes would fit into less. */
int memory_check_limits(const struct sandbox *sandbox, const struct limits *limits, struct err *err)
{
    if (limits->memory_mb >= sandbox->settings.limits.memory_mb)
        return vm_check_fits(&sandbox->vm.image->shape, limits, err);
    return err_set(
        err, ERR_CONFLICT,
        "Sandbox \"%s\" is paused to disk, and a lower memory_mb could kill its processes "
        "as they resume. Resume or stop it first, with sandbox_control.",
        sandbox->name);
}

int memory_drop(struct sandbox *sandbox, struct err *err)
{
    OWNED_MEMORY_IMAGE *image = TAKE(sandbox->vm.image);
    sandbox->state = SANDBOX_STOPPED;
    sandbox->stopped_ms = clock_wall_ms();
    if (record_save(sandbox, err) == 0)
        return 0;
    sandbox->state = SANDBOX_PAUSED;
    sandbox->vm.image = TAKE(image);
    return -1;
}

/* For one whose guest has not run since its image was saved. */
static int stay_on_disk(struct sandbox *sandbox, struct err *err)
{
    sandbox->state = SANDBOX_PAUSED;
    sandbox->vm.may_have_run = false;
    return instance_kill(sandbox, false, err) ?: record_save(sandbox, err);
}

int memory_resume(struct sandbox *sandbox, struct err *err)
{
    /* Before any wait, so that quotas, a reload and a shutdown take it for one that runs. */
    sandbox->state = SANDBOX_CREATING;
    if (history_hold(sandbox, err) < 0) {
        sandbox->state = SANDBOX_PAUSED;
        return -1;
    }
    int result = instance_start(sandbox, err);
    history_let_go(sandbox);
    if (result == 0) {
        sandbox->state = SANDBOX_STARTED;
        return 0;
    }

    struct err ignored;
    if (sandbox->vm.image && !sandbox->vm.may_have_run) {
        stay_on_disk(sandbox, &ignored);
        return err_reword(
            err,
            "Sandbox \"%s\" can't resume, and stays paused: %s To start from its files "
            "without its processes, stop it with sandbox_control.",
            sandbox->name, err->message);
    }
    instance_end(sandbox, &ignored);
    sandbox->state = SANDBOX_STOPPED;
    return err_wrap(err, "Sandbox \"%s\" could not resume, and is stopped with its files",
                    sandbox->name);
}

int memory_recover(struct sandbox *sandbox, struct err *err)
{
    struct sandbox_vm *vm = &sandbox->vm;
    if (!vm->may_have_run)
        return sandbox->isolation->stop(sandbox, false, err);
    if (vm_is_idle(sandbox))
        return stay_on_disk(sandbox, err);

    memory_image_release(&vm->image);
    vm->may_have_run = false;
    sandbox->state = SANDBOX_STARTED;
    return record_save(sandbox, err);
}
