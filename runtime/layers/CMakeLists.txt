# libcrypto would double the time that it takes to start. libgit2 is loaded only for a patch.
pkg_check_modules(GIT2 REQUIRED libgit2>=1.1)
pkg_check_modules(NETTLE REQUIRED IMPORTED_TARGET nettle)
pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET zlib)

# What the daemon and the launcher share with it.
add_library(paddock_layers_protocol STATIC protocol.c)
target_link_libraries(paddock_layers_protocol PUBLIC paddock_base)

add_executable(paddock-layers
    compare.c entry.c hunks.c list.c literal.c main.c patch.c reply.c)
target_include_directories(paddock-layers SYSTEM PRIVATE ${GIT2_INCLUDE_DIRS})
target_link_libraries(paddock-layers PRIVATE paddock_layers_protocol paddock_seccomp
                                             PkgConfig::NETTLE PkgConfig::ZLIB ${CMAKE_DL_LIBS})
install(TARGETS paddock-layers DESTINATION ${PADDOCK_LIBEXEC})
