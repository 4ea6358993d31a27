# All but main(), so that unit tests and fuzzers can link it.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c)
list(REMOVE_ITEM sources main.c)
add_library(paddock_front OBJECT ${sources})
target_link_libraries(paddock_front PUBLIC paddock_door paddock_config paddock_edge_service
                                           paddock_link paddock_seccomp PkgConfig::CURL)

add_executable(paddock-front main.c)
target_link_libraries(paddock-front PRIVATE paddock_front)
install(TARGETS paddock-front DESTINATION ${PADDOCK_LIBEXEC})
