add_library(paddock_link STATIC dial.c secure.c)
target_link_libraries(paddock_link PUBLIC paddock_address paddock_http)
