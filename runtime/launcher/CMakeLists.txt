# What keeps an edge running, which paddock-front does too.
set(shared edge.c listeners.c program.c service.c)
add_library(paddock_edge_service STATIC ${shared})
target_link_libraries(paddock_edge_service PUBLIC paddock_address paddock_paths)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c)
list(REMOVE_ITEM sources ${shared})
add_executable(paddock-launcher ${sources})
target_link_libraries(paddock-launcher PRIVATE
    paddock_edge_service paddock_egress paddock_image paddock_layers_protocol paddock_paths
    paddock_archiver_protocol paddock_storage paddock_steering_messages)
paddock_embed(paddock-launcher nesting_files ${CMAKE_CURRENT_SOURCE_DIR} nesting_dockerd.sh
              nesting_runc.sh)
install(TARGETS paddock-launcher DESTINATION ${PADDOCK_LIBEXEC})
