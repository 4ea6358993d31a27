add_library(paddock_remote_url STATIC url.c)
target_link_libraries(paddock_remote_url PUBLIC paddock_config)

add_executable(paddock-remote main.c reach.c)
target_link_libraries(paddock-remote PRIVATE paddock_remote_url paddock_dialer
                                             paddock_oidc paddock_websocket)
install(TARGETS paddock-remote DESTINATION ${PADDOCK_LIBEXEC})
