add_library(paddock_budget STATIC budget.c)
target_link_libraries(paddock_budget PUBLIC paddock_base)

# The local socket's protocol, which a cluster's front speaks too.
set(shared hello.c listener.c mcp.c mcp_lines.c refusal.c rpc.c)
add_library(paddock_door STATIC ${shared})
target_link_libraries(paddock_door PUBLIC paddock_budget paddock_json paddock_loop)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c)
list(REMOVE_ITEM sources budget.c ${shared})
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
