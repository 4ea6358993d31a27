file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(paddock_cli_workspace STATIC ${sources}
    ${PROJECT_SOURCE_DIR}/runtime/init/files/tar_write.c)
target_link_libraries(paddock_cli_workspace PUBLIC paddock_config paddock_json paddock_sync)
target_link_libraries(paddock PRIVATE paddock_cli_workspace)
