add_library(paddock_gateway_service STATIC service.c)
target_link_libraries(paddock_gateway_service PUBLIC paddock_json paddock_loop)

add_subdirectory(secrets)
add_subdirectory(inspect)
