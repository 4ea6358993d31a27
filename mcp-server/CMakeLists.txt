add_library(paddock_budget STATIC budget.c)
target_link_libraries(paddock_budget PUBLIC paddock_base)

add_executable(paddockd
    call.c caller.c command.c credentials.c links.c listener.c local.c local_mcp.c local_port.c
    local_process.c local_status.c local_tokens.c main.c metrics.c request_keys.c rpc.c session.c
    tools.c tool_preview.c tool_process.c tool_sandbox.c tool_sandbox_info.c)
file(GLOB file_tools CONFIGURE_DEPENDS tool_files*.c local_file*.c)
target_sources(paddockd PRIVATE ${file_tools} local_frames.c)
target_link_libraries(paddockd PRIVATE paddock_sandbox paddock_seccomp paddock_files_protocol
                                       paddock_budget PkgConfig::CRYPTO)
install(TARGETS paddockd DESTINATION ${PADDOCK_LIBEXEC})

add_subdirectory(edge)
