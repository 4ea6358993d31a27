add_executable(paddock-fetcher main.c)
target_link_libraries(paddock-fetcher PRIVATE paddock_config paddock_oidc
                                              paddock_seccomp PkgConfig::CURL)
install(TARGETS paddock-fetcher DESTINATION ${PADDOCK_LIBEXEC})
