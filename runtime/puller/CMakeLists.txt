pkg_check_modules(ARCHIVE REQUIRED IMPORTED_TARGET libarchive>=3.4)
pkg_check_modules(NETTLE REQUIRED IMPORTED_TARGET nettle)

# What the daemon and the command line share with it.
add_library(paddock_puller_formats STATIC credentials.c manifest.c)
target_link_libraries(paddock_puller_formats PUBLIC paddock_json paddock_address)

# What works without a network.
add_library(paddock_puller_parts STATIC answer.c archive.c blob.c challenge.c documents.c reach.c
                                        spool.c)
target_link_libraries(paddock_puller_parts PUBLIC paddock_network paddock_puller_formats
                                                  PkgConfig::ARCHIVE PkgConfig::NETTLE)

add_executable(paddock-puller auth.c main.c registry.c web.c)
target_link_libraries(paddock-puller PRIVATE paddock_puller_parts paddock_seccomp PkgConfig::CURL)
install(TARGETS paddock-puller DESTINATION ${PADDOCK_LIBEXEC})
