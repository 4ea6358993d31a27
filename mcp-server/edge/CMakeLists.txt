# All but main(), so that unit tests and fuzzers can link it.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c)
list(REMOVE_ITEM sources main.c)
add_library(paddock_edge OBJECT ${sources})
target_link_libraries(paddock_edge
    PUBLIC paddock_config paddock_door paddock_http paddock_link paddock_oidc paddock_outbox
           paddock_seccomp paddock_websocket)
paddock_embed(paddock_edge openapi_files ${CMAKE_CURRENT_SOURCE_DIR}/mcp openapi.json)

add_executable(paddock-edge main.c)
target_link_libraries(paddock-edge PRIVATE paddock_edge)
install(TARGETS paddock-edge DESTINATION ${PADDOCK_LIBEXEC})
paddock_embed(paddock_edge picker_files ${CMAKE_CURRENT_SOURCE_DIR}/files picker.js)
include(${PROJECT_SOURCE_DIR}/integrations/console/Console.cmake)
paddock_embed_console(paddock_edge)
