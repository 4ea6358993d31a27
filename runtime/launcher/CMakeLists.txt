file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(paddock-launcher ${sources})
target_link_libraries(paddock-launcher PRIVATE
    paddock_address paddock_egress paddock_image paddock_layers_protocol paddock_paths
    paddock_archiver_protocol paddock_puller_protocol paddock_storage paddock_steering_messages)
paddock_embed(paddock-launcher nesting_files ${CMAKE_CURRENT_SOURCE_DIR} nesting_dockerd.sh
              nesting_runc.sh)
install(TARGETS paddock-launcher DESTINATION ${PADDOCK_LIBEXEC})
