add_library(paddock_budget STATIC budget.c)
target_link_libraries(paddock_budget PUBLIC paddock_base)

add_executable(paddockd
    asker.c call.c caller.c command.c credentials.c instructions.c links.c listener.c local.c
    local_mcp.c local_port.c local_process.c local_status.c local_tokens.c main.c metrics.c
    request_keys.c rpc.c session.c tools.c)
file(GLOB tools CONFIGURE_DEPENDS tool_*.c local_file*.c)
target_sources(paddockd PRIVATE ${tools} local_archive.c local_frames.c local_snapshot.c
                                local_workspace.c)
target_link_libraries(paddockd PRIVATE paddock_sandbox paddock_seccomp paddock_files_protocol
                                       paddock_budget PkgConfig::CRYPTO)
install(TARGETS paddockd DESTINATION ${PADDOCK_LIBEXEC})

add_subdirectory(edge)
