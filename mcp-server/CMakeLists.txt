add_library(paddock_budget STATIC budget.c)
target_link_libraries(paddock_budget PUBLIC paddock_base)

file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/budget\\.c$")
add_executable(paddockd ${sources})
target_link_libraries(paddockd PRIVATE paddock_sandbox paddock_seccomp paddock_files_protocol
                                       paddock_budget PkgConfig::CRYPTO)
paddock_embed(paddockd desktop_files ${PROJECT_SOURCE_DIR}/runtime/desktop
    driver.py keyboard.py screen.py x11.py)
install(TARGETS paddockd DESTINATION ${PADDOCK_LIBEXEC})

add_subdirectory(link)
add_subdirectory(edge)
add_subdirectory(front)
