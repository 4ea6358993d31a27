add_library(paddock_init_protocol STATIC protocol.c)
target_link_libraries(paddock_init_protocol PUBLIC paddock_base)

add_subdirectory(files)
