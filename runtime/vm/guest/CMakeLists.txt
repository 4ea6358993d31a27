# It is alone in the guest's first root, so it is static, which the sanitizers can't be.
if(NOT PADDOCK_SANITIZE)
    add_executable(paddock-guest
        boot.c inside.c limits.c main.c mount.c orders.c outbound.c resolver.c)
    target_link_libraries(paddock-guest PRIVATE paddock_namespace paddock_vm_link)
    target_link_options(paddock-guest PRIVATE -static-pie)
    install(TARGETS paddock-guest DESTINATION ${PADDOCK_LIBEXEC})
endif()
