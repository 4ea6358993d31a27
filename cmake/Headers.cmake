# What pkg-config can't ask of glibc and of the kernel's headers.

include(CheckCSourceCompiles)

function(paddock_require result header expression need)
    check_c_source_compiles("#include <${header}>\nint main(void) { return ${expression}; }" ${result})
    if(NOT ${result})
        unset(${result} CACHE) # or an upgrade would go unseen
        message(FATAL_ERROR "Paddock needs ${need}, as in Debian 12 and Ubuntu 24.04.")
    endif()
endfunction()

paddock_require(PADDOCK_HAS_MOUNT_CALLS sys/mount.h "!sizeof(&mount_setattr)" "glibc 2.36 or later")
paddock_require(PADDOCK_HAS_KERNEL_HEADERS linux/fuse.h FUSE_TMPFILE "the headers of Linux 6.1 or later")
