# What the daemon shares with init.
add_library(paddock_init_protocol STATIC protocol.c)
target_link_libraries(paddock_init_protocol PUBLIC paddock_base)

add_subdirectory(files)

# All but main(), for tests and fuzzers too.
add_library(paddock_init STATIC
    capture.c channels.c children.c connection.c excerpt.c finder.c heap.c input.c job.c jobs.c
    keepers.c processes.c requests.c spool.c status.c tape.c waits.c
    keeper/cpus.c keeper/keeper.c keeper/launch.c keeper/named_shell.c keeper/plain_file.c
    keeper/shell_script.c keeper/user.c keeper/words.c)
target_link_libraries(paddock_init PUBLIC paddock_init_protocol paddock_pid1
                                   PRIVATE paddock_files paddock_seccomp)

# It needs nothing of the image, so it is static, which the sanitizers can't be.
if(NOT PADDOCK_SANITIZE)
    add_executable(paddock-init main.c)
    target_link_libraries(paddock-init PRIVATE paddock_init)
    target_link_options(paddock-init PRIVATE -static-pie)
    install(TARGETS paddock-init DESTINATION ${PADDOCK_LIBEXEC})
endif()
