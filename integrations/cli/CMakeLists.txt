# It links only libc and jansson, so that it starts in about a millisecond.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(paddock ${sources})
target_compile_definitions(paddock PRIVATE PADDOCK_LIBEXEC="${PADDOCK_LIBEXEC}")
target_link_libraries(paddock PRIVATE paddock_base paddock_config paddock_json paddock_files paddock_oidc
                                      paddock_outbox paddock_puller_formats)
paddock_embed(paddock setup_files ${PROJECT_SOURCE_DIR}/integrations
    apparmor/paddock-launcher cli/setup_vm.sh systemd/paddock.service)
install(TARGETS paddock DESTINATION bin)

add_subdirectory(clients)
add_subdirectory(reference)
add_subdirectory(replay)
add_subdirectory(ssh)
add_subdirectory(sandboxes)
add_subdirectory(templates)
add_subdirectory(workspace)
