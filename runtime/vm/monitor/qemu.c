#include "runtime/vm/monitor/qemu.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/securebits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/namespace/child.h"
#include "runtime/pid1/events.h"
#include "runtime/vm/kernel.h"
#include "runtime/vm/monitor/cpu.h"
#include "runtime/vm/monitor/qmp.h"
#include "runtime/vm/start.h"

#define ARGUMENTS_MAX 64
#define DEVICES_MAX (16 * MIB)
#define SAID_MAX 1024
#define TRANSLATED_CODE_MB 128

static struct {
    int kvm_fd;
    struct child process;
    struct qmp qmp;
    int devices_fd;
    int incoming_fd;
    struct watch console;
    struct buf said;
} qemu = {.process = {.pidfd = -1, .socket_fd = -1},
          .qmp.fd = -1,
          .devices_fd = -1,
          .incoming_fd = -1,
          .console.fd = -1};

void qemu_init(int kvm_fd)
{
    qemu.kvm_fd = kvm_fd;
}

bool qemu_has_kvm(void)
{
    return qemu.kvm_fd >= 0;
}

pid_t qemu_pid(void)
{
    return qemu.process.pid;
}

/* One argument a line. */
static void put_machine(struct buf *out, const struct qemu_plan *plan)
{
    buf_printf(out,
               VM_QEMU_PATH "\n-nodefaults\n-no-user-config\n-display\nnone\n-no-reboot\n-S\n");
    buf_printf(out, "-sandbox\non,obsolete=deny,elevateprivileges=deny,spawn=deny,"
                    "resourcecontrol=deny\n");
    /* A guest gets neither KVM's nesting nor its performance counters to attack. Westmere is the
     * least that today's binaries ask for, and what is newer is slow to emulate. */
    if (qemu_has_kvm())
        buf_printf(out, "-accel\nkvm\n-cpu\nhost,vmx=off,svm=off,pmu=off\n");
    else
        buf_printf(out, "-accel\ntcg,tb-size=%d\n-cpu\nWestmere-v1\n", TRANSLATED_CODE_MB);
    buf_printf(out, "-smp\n%u\n-m\n%" PRIu64 "M\n", plan->cpus, plan->ram_bytes / MIB);
    buf_printf(out,
               "-object\nmemory-backend-file,id=ram,share=off,size=%" PRIu64
               ",mem-path=" QEMU_RAM_PATH "\n",
               plan->ram_bytes);
    /* The old timer would only wake an idle qemu. Merging pages would tell one guest what another
     * has. A state of only the devices has neither a description nor a configuration. */
    buf_printf(out,
               "-machine\nmicrovm,pit=off,memory-backend=ram,mem-merge=off,suppress-vmdesc=on\n"
               "-global\nmigration.send-configuration=off\n");
}

static void put_port(struct buf *out, int number, int fd)
{
    buf_printf(out, "-chardev\nsocket,id=port%d,fd=%d\n", number, fd);
    buf_printf(out, "-device\nvirtserialport,chardev=port%d,nr=%d\n", number, number);
}

static void put_devices(struct buf *out)
{
    buf_printf(out, "-chardev\nsocket,id=qmp,fd=%d\n-mon\nqmp,mode=control\n", QEMU_FD_QMP);
    buf_printf(out, "-chardev\nsocket,id=console,fd=%d\n-serial\nchardev:console\n", STDOUT_FILENO);
    buf_printf(out,
               "-global\nvirtio-mmio.force-legacy=false\n"
               "-device\nvirtio-serial-device,max_ports=%d\n",
               LINK_FILES_PORT + 1);
    put_port(out, LINK_PORT, QEMU_FD_LINK);
    put_port(out, LINK_FILES_PORT, QEMU_FD_FILES);
}

static void put_kernel(struct buf *out)
{
    buf_printf(out, "-kernel\n" VM_ROOT_KERNEL "/" VM_KERNEL_IMAGE "\n-initrd\n/proc/self/fd/%d\n",
               QEMU_FD_INITRAMFS);
    /* After a panic it resets at once, by a triple fault, and qemu then exits. */
    buf_printf(out, "-append\nconsole=ttyS0 quiet panic=-1 oops=panic reboot=t cryptomgr.notests");
    /* Under emulation, measuring the counter can hang, and the mitigations guard nothing. Random
     * addresses make qemu translate each program anew, so that it takes three times as long. */
    if (!qemu_has_kvm())
        buf_printf(out, " tsc_early_khz=%u tsc=reliable no_timer_check mitigations=off norandmaps",
                   cpu_measure_khz());
    buf_printf(out, "\n");
}

struct launch {
    char *arguments[ARGUMENTS_MAX];
    int fds[QEMU_FD_COUNT];
};

static int run_qemu(int socket_fd, void *context, struct err *err)
{
    static char preload[] = "LD_PRELOAD=" VM_ROOT_PROGRAMS "/" VM_PRELOAD_LIBRARY;
    struct launch *launch = context;
    launch->fds[QEMU_FD_REPORT] = socket_fd;
    if (fd_arrange(launch->fds, QEMU_FD_COUNT) < 0)
        return err_from_errno(err, "hand descriptors to qemu");
    fcntl(QEMU_FD_REPORT, F_SETFD, FD_CLOEXEC);

    /* Exec then takes every capability away. */
    if (prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NOROOT_LOCKED) == 0 &&
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0)
        execve(VM_QEMU_PATH, launch->arguments, (char *[]){preload, NULL});
    err_from_errno(err, "run qemu");
    child_fail(QEMU_FD_REPORT, err);
}

/* Returns whether there may be more. */
static bool hear_console(void)
{
    uint8_t text[4 * KIB];
    ssize_t length = recv(qemu.console.fd, text, sizeof(text), MSG_DONTWAIT);
    if (length == 0 || (length < 0 && errno != EAGAIN))
        watch_close(&qemu.console);
    buf_append(&qemu.said, text, (size_t)MAX(length, 0));
    if (qemu.said.length > SAID_MAX)
        buf_consume(&qemu.said, qemu.said.length - SAID_MAX);
    return length > 0;
}

static void on_console_ready(UNUSED struct watch *watch)
{
    hear_console();
}

int qemu_explain(struct err *err)
{
    child_kill(&qemu.process);
    while (hear_console())
        continue;
    if (qemu.said.length == 0)
        return -1;

    OWNED_BUF text = {0};
    buf_printf(&text, "%s The last output was: ", err->message);
    for (size_t i = 0; i < qemu.said.length; i++)
        if (qemu.said.data[i] == '\r' || qemu.said.data[i] == '\n')
            qemu.said.data[i] = ' ';
    text_append_printable(&text, buf_span(&qemu.said));
    return err_reword(err, "%s", buf_string(&text));
}

int qemu_open_pair(int *out_ours, int *out_theirs, struct err *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return err_from_errno(err, "create a socket for qemu");
    *out_ours = pair[0];
    *out_theirs = pair[1];
    return 0;
}

int qemu_start(const struct qemu_plan *plan, struct err *err)
{
    OWNED_FD qmp_fd = -1;
    OWNED_FD console_fd = -1;
    OWNED_FD incoming_fd = -1;
    qemu.console = watch_of(-1, on_console_ready);
    if (qemu_open_pair(&qemu.incoming_fd, &incoming_fd, err) < 0 ||
        qemu_open_pair(&qemu.qmp.fd, &qmp_fd, err) < 0 ||
        qemu_open_pair(&qemu.console.fd, &console_fd, err) < 0)
        return -1;
    qemu.devices_fd = memfd_create("devices", MFD_CLOEXEC);
    if (qemu.devices_fd < 0 || watch_set(&qemu.console, EPOLLIN) < 0)
        return err_from_errno(err, "prepare for qemu");

    OWNED_BUF lines = {0};
    put_machine(&lines, plan);
    put_devices(&lines);
    if (plan->initramfs_fd >= 0)
        put_kernel(&lines);
    else
        buf_printf(&lines, "-incoming\ndefer\n");
    if (lines.failed)
        return err_no_memory(err);

    struct launch launch = {.fds = {
                                [STDIN_FILENO] = STDIN_FILENO,
                                [STDOUT_FILENO] = console_fd,
                                [STDERR_FILENO] = console_fd,
                                [QEMU_FD_RAM] = plan->ram_fd,
                                [QEMU_FD_KVM] = qemu.kvm_fd,
                                [QEMU_FD_QMP] = qmp_fd,
                                [QEMU_FD_LINK] = plan->link_fd,
                                [QEMU_FD_FILES] = plan->files_fd,
                                [QEMU_FD_DEVICES] = qemu.devices_fd,
                                [QEMU_FD_INCOMING] = incoming_fd,
                                [QEMU_FD_INITRAMFS] = plan->initramfs_fd,
                            }};
    char *rest = (char *)lines.data;
    for (size_t i = 0; i < ARGUMENTS_MAX - 1 && *rest; i++)
        launch.arguments[i] = strsep(&rest, "\n");
    return child_start(0, run_qemu, &launch, &qemu.process, err)
               ?: child_await_exec(qemu.process.socket_fd, err);
}

int qemu_greet(char *out_version, size_t size, struct err *err)
{
    return qmp_greet(&qemu.qmp, out_version, size, err);
}

int qemu_run(bool runs, struct err *err)
{
    return qmp_execute(&qemu.qmp, runs ? "cont" : "stop", NULL, err);
}

void qemu_stop(void)
{
    child_kill(&qemu.process);
    qmp_close(&qemu.qmp);
    fd_close(&qemu.devices_fd);
    fd_close(&qemu.incoming_fd);
    watch_close(&qemu.console);
    buf_free(&qemu.said);
}

static int copy(int from_fd, const struct extent *part, int to_fd, struct err *err)
{
    if (part->length > DEVICES_MAX)
        return err_set(err, ERR_CONFLICT, "The state of the VM's devices is too large.");
    uint64_t end = part->offset + part->length;
    for (off_t at = (off_t)part->offset; (uint64_t)at < end;)
        if (sendfile(to_fd, from_fd, &at, end - (uint64_t)at) <= 0)
            return err_from_errno(err, "copy the state of the VM's devices");
    return 0;
}

/* The command was made for Xen, which also keeps the RAM by itself. Every qemu has it. */
int qemu_save_devices(int image_fd, struct extent *devices, struct err *err)
{
    char arguments[64];
    snprintf(arguments, sizeof(arguments), "{\"filename\": \"/proc/self/fd/%d\", \"live\": false}",
             QEMU_FD_DEVICES);
    if (qmp_execute(&qemu.qmp, "xen-save-devices-state", arguments, err) < 0)
        return -1;
    devices->length = (uint64_t)lseek(qemu.devices_fd, 0, SEEK_END);
    if (lseek(image_fd, (off_t)devices->offset, SEEK_SET) < 0)
        return err_from_errno(err, "write the VM's image");
    return copy(qemu.devices_fd, &(struct extent){0, devices->length}, image_fd, err);
}

/* As a migration that brings no RAM. Xen's command for it aborts qemu 7.2. */
int qemu_load_devices(int image_fd, const struct extent *devices, struct err *err)
{
    char arguments[32];
    snprintf(arguments, sizeof(arguments), "{\"uri\": \"fd:%d\"}", QEMU_FD_INCOMING);
    if (qemu_run(true, err) < 0 || qmp_execute(&qemu.qmp, "migrate-incoming", arguments, err) < 0)
        return qemu_explain(err);

    /* It exits if it can't. */
    struct timeval patience = {.tv_sec = VM_GUEST_WAIT_MS / 1000};
    setsockopt(qemu.incoming_fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
    int result = copy(image_fd, devices, qemu.incoming_fd, err);
    fd_close(&qemu.incoming_fd);
    if (result == 0 && qmp_await_event(&qemu.qmp, "RESUME", err) == 0)
        return 0;
    err_set(err, ERR_CONFLICT, "qemu can't load its saved memory.");
    return qemu_explain(err);
}
