# It links only libc and jansson, so that it starts in about a millisecond.
add_executable(paddock
    arguments.c call.c daemon.c daemon_choice.c daemon_log.c launch.c main.c mcp.c outlet.c print.c
    program.c relay.c serve.c shutdown.c systemd.c tool.c)
target_link_libraries(paddock PRIVATE paddock_base paddock_config paddock_json)
install(TARGETS paddock)
