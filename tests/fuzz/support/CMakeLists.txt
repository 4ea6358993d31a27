add_library(fuzzing STATIC peer.c scratch.c shapes.c)
target_link_libraries(fuzzing PUBLIC paddock_json paddock_loop)
