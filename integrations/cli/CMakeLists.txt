# It links only libc and jansson, so that it starts in about a millisecond.
add_executable(paddock
    apply.c archive.c archive_config.c diff.c
    arguments.c call.c daemon.c daemon_choice.c daemon_log.c doctor.c edge_config.c gateway_config.c install.c
    launch.c main.c manager_answer.c managers.c mcp.c mirrors.c outlet.c policy.c policy_edit.c
    policy_query.c print.c program.c relay.c remote.c run.c secret.c secret_advice.c secret_input.c serve.c
    setup.c shutdown.c snapshot.c stream.c systemd.c terminal.c token.c tool.c trace.c)
target_compile_definitions(paddock PRIVATE PADDOCK_LIBEXEC="${PADDOCK_LIBEXEC}")
target_link_libraries(paddock PRIVATE paddock_base paddock_config paddock_json)
paddock_embed(paddock setup_files ${PROJECT_SOURCE_DIR}/integrations
    apparmor/paddock-launcher systemd/paddock.service)
install(TARGETS paddock)

add_subdirectory(clients)
add_subdirectory(replay)
add_subdirectory(workspace)
