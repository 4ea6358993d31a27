#include "runtime/launcher/vm.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/sealed.h"
#include "runtime/base/unix_socket.h"
#include "runtime/config/paths.h"
#include "runtime/namespace/mounts.h"
#include "runtime/vm/kernel.h"

#define KVM_PATH "/dev/kvm"
#define YAMA_PATH "/proc/sys/kernel/yama/ptrace_scope"
#define EMULATION_ADVICE                                                                    \
    "Or, to try VMs slowly and without a security boundary, put \"vm\": {\"accelerator\": " \
    "\"emulation\"} in config.json."

#ifdef __x86_64__
#define HAS_MICROVM true
#else
#define HAS_MICROVM false
#endif

struct vm_socket_name vm_socket_name(const struct sandbox_id *id)
{
    struct vm_socket_name name;
    snprintf(name.text, sizeof(name.text), "%s.vm", id->text);
    return name;
}

static int explain_kvm(const struct launcher *launcher, struct err *err)
{
    if (errno == EACCES && launcher->facts.rootless)
        return err_set(err, ERR_UNSUPPORTED,
                       "You may not use " KVM_PATH ". Join its group, log in again, and restart "
                       "Paddock. " EMULATION_ADVICE);
    return err_set(err, ERR_UNSUPPORTED,
                   "This host has no usable KVM (" KVM_PATH
                   ": %s). Switch virtualisation on in its "
                   "firmware, or nested virtualisation if it is a VM. " EMULATION_ADVICE,
                   strerror(errno));
}

/* paddock-vm saves a guest by reading the memory of its child, qemu, and has no capability to. */
static int check_yama(struct err *err)
{
    OWNED_BUF scope = {0};
    struct err absent;
    if (file_read_at(AT_FDCWD, YAMA_PATH, KIB, &scope, &absent) < 0 || buf_string(&scope)[0] < '2')
        return 0;
    return err_set(err, ERR_UNSUPPORTED,
                   "VMs need a process to read its child's memory, which this host forbids: "
                   "kernel.yama.ptrace_scope is %c. The operator can set it to 1 (from 3, that "
                   "takes a reboot).",
                   buf_string(&scope)[0]);
}

int vm_check(const struct launcher *launcher, enum launcher_start how, struct err *err)
{
    const char *setup = launcher->facts.rootless ? "paddock setup --vm" : "sudo paddock setup --vm";
    if (!HAS_MICROVM)
        return err_set(err, ERR_UNSUPPORTED, "VMs need an x86-64 host.");
    if ((how & LAUNCHER_START_VM) && (how & LAUNCHER_START_NESTS))
        return err_set(err, ERR_UNSUPPORTED, "A VM can't have containers.");
    if (!launcher->facts.steers)
        return err_set(err, ERR_UNSUPPORTED, "VMs need the gateway. %s",
                       launcher->facts.steering_note);
    if (faccessat(AT_FDCWD, VM_QEMU_PATH, X_OK, AT_EACCESS) < 0)
        return err_set(err, ERR_UNSUPPORTED,
                       "VMs need " VM_QEMU_PATH ", which this host lacks. The operator can run: %s",
                       setup);
    if (faccessat(AT_FDCWD, VM_KERNEL_FOLDER "/" VM_KERNEL_RELEASE, R_OK, AT_EACCESS) < 0)
        return err_set(err, ERR_UNSUPPORTED,
                       "This host has no kernel for VMs yet. The operator can run: %s", setup);
    if ((how & LAUNCHER_START_KVM) && faccessat(AT_FDCWD, KVM_PATH, R_OK | W_OK, AT_EACCESS) < 0)
        return explain_kvm(launcher, err);
    return check_yama(err);
}

int vm_open_files(const struct launcher *launcher, const struct sandbox_id *id,
                  enum launcher_start how, int fds[VM_FD_COUNT], struct err *err)
{
    if (how & LAUNCHER_START_KVM) {
        fds[VM_FD_KVM] = open(KVM_PATH, O_RDWR | O_CLOEXEC);
        if (fds[VM_FD_KVM] < 0)
            return explain_kvm(launcher, err);
    }

    OWNED_BUF steering = {0};
    steering_put(&steering, &launcher->steering);
    if (steering.failed)
        return err_no_memory(err);
    fds[VM_FD_STEERING] = sealed_make("steering", buf_span(&steering));
    if (fds[VM_FD_STEERING] < 0)
        return err_from_errno(err, "hand the network's rules over");

    int *control_fd = &fds[VM_FD_CONTROL];
    if (unix_socket_bind(launcher->instances_fd, vm_socket_name(id).text, 0600, control_fd, err) <
        0)
        return -1;
    return listen(*control_fd, SOMAXCONN) < 0 ? err_from_errno(err, "listen for the daemon") : 0;
}

/* Paths in the new root are given as they will be, and used from its top. */
static int make_folder(const char *path, mode_t mode, struct err *err)
{
    return mkdir(path + 1, mode) < 0 ? err_from_errno(err, "create %s", path) : 0;
}

static int show_folder(const char *source, const char *path, struct err *err)
{
    return make_folder(path, 0755, err)
               ?: mount_bind(source, path + 1, AT_RECURSIVE, MOUNT_READ_ONLY, err);
}

/* Where qemu's libraries and their loader are: nearly always links into /usr. */
static int show_library_folders(struct err *err)
{
    static const char *const paths[] = {"/usr", "/lib", "/lib64"};
    for (size_t i = 0; i < ARRAY_LENGTH(paths); i++) {
        char target[PATH_MAX] = "";
        if (readlink(paths[i], target, sizeof(target) - 1) > 0) {
            if (symlink(target, paths[i] + 1) < 0)
                return err_from_errno(err, "create %s", paths[i]);
        } else if (errno != ENOENT && show_folder(paths[i], paths[i], err) < 0) {
            return -1;
        }
    }
    return 0;
}

static int show_programs(struct err *err)
{
    static const char *const names[] = {VM_PROGRAM, VM_GUEST_PROGRAM, VM_PRELOAD_LIBRARY,
                                        "paddock-init"};
    if (make_folder(VM_ROOT_PROGRAMS, 0755, err) < 0)
        return -1;
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        char source[PATH_MAX];
        char path[64];
        snprintf(path, sizeof(path), VM_ROOT_PROGRAMS "/%s", names[i]);
        if (mknod(path + 1, S_IFREG, 0) < 0)
            return err_from_errno(err, "create %s", path);
        if (paths_program(names[i], source, err) < 0 ||
            mount_bind(source, path + 1, 0, MOUNT_READ_ONLY, err) < 0)
            return -1;
    }
    return 0;
}

int vm_wrap_root(struct err *err)
{
    static const char *const blank[] = {VM_ROOT_BLANK, VM_ROOT_BLANK "/dev", VM_ROOT_BLANK "/proc",
                                        VM_ROOT_BLANK "/sys"};
    OWNED_FD files_fd = open(".", O_PATH | O_CLOEXEC);
    if (mount_new("tmpfs", "../" VM_STAGE_NAME, MS_NOSUID | MS_NODEV, "mode=755", err) < 0)
        return -1;
    if (files_fd < 0 || chdir("../" VM_STAGE_NAME) < 0)
        return err_from_errno(err, "enter the root around the VM");

    if (make_folder(VM_ROOT_VAULT, 0, err) < 0 || make_folder(VM_ROOT_FILES, 0755, err) < 0)
        return -1;
    if (move_mount(files_fd, "", AT_FDCWD, &VM_ROOT_FILES[1], MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return err_from_errno(err, "move the sandbox's files");
    for (size_t i = 0; i < ARRAY_LENGTH(blank); i++)
        if (make_folder(blank[i], 0755, err) < 0)
            return -1;
    if (show_library_folders(err) < 0 || show_programs(err) < 0)
        return -1;
    return show_folder("../../" VM_KERNEL_FOLDER, VM_ROOT_KERNEL, err);
}
