add_subdirectory(rpc)

file(GLOB sources CONFIGURE_DEPENDS *.c access/*.c local/*.c runner/*.c tools/*.c)
add_executable(paddockd ${sources})
target_link_libraries(paddockd PRIVATE paddock_sandbox paddock_seccomp paddock_files_protocol
                                       paddock_door paddock_oidc PkgConfig::CJOSE
                                       PkgConfig::CRYPTO)
paddock_embed(paddockd desktop_files ${PROJECT_SOURCE_DIR}/runtime/desktop
    driver.py keyboard.py screen.py x11.py)
install(TARGETS paddockd DESTINATION ${PADDOCK_LIBEXEC})

add_subdirectory(link)
add_subdirectory(edge)
add_subdirectory(front)
