file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(paddock_storage STATIC ${sources})
target_link_libraries(paddock_storage PUBLIC paddock_base)
