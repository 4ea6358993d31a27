add_subdirectory(rpc)

# All but main(), so that fuzzers can link it.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     *.c access/*.c local/*.c runner/*.c tools/*.c)
list(REMOVE_ITEM sources main.c)
add_library(paddock_daemon STATIC ${sources})
target_link_libraries(paddock_daemon PUBLIC paddock_sandbox paddock_files_protocol paddock_door
                                            paddock_oidc PkgConfig::CJOSE PkgConfig::CRYPTO)
paddock_embed(paddock_daemon desktop_files ${PROJECT_SOURCE_DIR}/runtime/desktop
    driver.py keyboard.py screen.py x11.py)

add_executable(paddockd main.c)
target_link_libraries(paddockd PRIVATE paddock_daemon paddock_seccomp)
install(TARGETS paddockd DESTINATION ${PADDOCK_LIBEXEC})

add_subdirectory(link)
add_subdirectory(edge)
add_subdirectory(front)
