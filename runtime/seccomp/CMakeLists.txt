# Building a filter takes milliseconds, so it is done once, here, and the programs embed the result.
add_executable(seccomp_export export.c)
target_link_libraries(seccomp_export PRIVATE PkgConfig::SECCOMP PkgConfig::JANSSON)
set_target_properties(seccomp_export PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

set(filters "")
foreach(name init nest job loop daemon gateway edge front archiver puller loader layers unpack)
    set(policy ${PROJECT_SOURCE_DIR}/policies/seccomp/${name}.json)
    add_custom_command(OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/${name}.bpf
                       COMMAND seccomp_export ${policy} ${name}.bpf
                       DEPENDS seccomp_export ${policy}
                               ${PROJECT_SOURCE_DIR}/policies/seccomp/init.json
                               ${PROJECT_SOURCE_DIR}/policies/seccomp/puller.json)
    list(APPEND filters ${name}.bpf)
endforeach()

add_library(paddock_seccomp STATIC filter.c landlock.c)
target_link_libraries(paddock_seccomp PUBLIC paddock_base)
paddock_embed(paddock_seccomp seccomp_files ${CMAKE_CURRENT_BINARY_DIR} ${filters})
