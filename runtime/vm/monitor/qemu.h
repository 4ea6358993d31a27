/* qemu: a microvm with a console and two serial ports, and no other device. */
#pragma once

#include "runtime/vm/monitor/monitor.h"

/* Its descriptors. The preloaded library knows two of them. */
enum qemu_fd {
    QEMU_FD_RAM = 3,
    QEMU_FD_KVM,
    QEMU_FD_QMP,
    QEMU_FD_LINK,
    QEMU_FD_FILES,
    QEMU_FD_DEVICES,  /* a file in memory, which it saves their state to */
    QEMU_FD_INCOMING, /* a socket, which it loads that from */
    QEMU_FD_INITRAMFS,
    QEMU_FD_REPORT, /* closes as it starts */
    QEMU_FD_COUNT
};

#define QEMU_RAM_PATH "/paddock-ram"

struct qemu_plan {
    uint64_t ram_bytes;
    uint32_t cpus;
    int ram_fd;
    int initramfs_fd; /* -1 unless it is to boot */
    int link_fd;      /* its ends of the serial ports */
    int files_fd;
};

/* Once. `kvm_fd` is -1 for emulation. */
void qemu_init(int kvm_fd);
bool qemu_has_kvm(void);

/* A stream between us and qemu. */
int qemu_open_pair(int *out_ours, int *out_theirs, struct err *err);

/* The guest stands still until qemu_run(). */
int qemu_start(const struct qemu_plan *plan, struct err *err);
/* Waits until it has started, and gives its version. */
int qemu_greet(char *out_version, size_t size, struct err *err);
int qemu_run(bool runs, struct err *err);
/* Safe to repeat. */
void qemu_stop(void);
pid_t qemu_pid(void);

/* All that the guest has but its RAM. The first fills in the length; after the second it runs. */
int qemu_save_devices(int image_fd, struct extent *devices, struct err *err);
int qemu_load_devices(int image_fd, const struct extent *devices, struct err *err);

/* Adds the last that qemu and the guest's kernel have said, if anything, and returns -1. */
int qemu_explain(struct err *err);
