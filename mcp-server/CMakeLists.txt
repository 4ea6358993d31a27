add_executable(paddockd
    call.c caller.c command.c local.c local_mcp.c local_process.c main.c request_keys.c rpc.c session.c tools.c
    tool_process.c tool_sandbox.c tool_sandbox_info.c)
file(GLOB file_tools CONFIGURE_DEPENDS tool_files*.c)
target_sources(paddockd PRIVATE ${file_tools})
target_link_libraries(paddockd PRIVATE paddock_sandbox paddock_seccomp paddock_files_protocol
                                       PkgConfig::CRYPTO)
install(TARGETS paddockd DESTINATION ${PADDOCK_LIBEXEC})
