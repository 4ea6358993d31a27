# All but main(), for tests and fuzzers too.
add_library(paddock_vm STATIC
    control.c cpu.c files.c guest.c image.c initramfs.c machine.c qemu.c qmp.c ram.c)
target_link_libraries(paddock_vm PUBLIC paddock_vm_link
                      PRIVATE paddock_json paddock_namespace paddock_vm_files)

if(NOT PADDOCK_SANITIZE)
    add_executable(paddock-vm main.c)
    target_link_libraries(paddock-vm PRIVATE paddock_vm)

    add_library(paddock-vm-preload MODULE preload.c)
    set_target_properties(paddock-vm-preload PROPERTIES
        PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
    install(TARGETS paddock-vm paddock-vm-preload DESTINATION ${PADDOCK_LIBEXEC})
endif()
