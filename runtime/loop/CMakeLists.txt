add_library(paddock_loop STATIC fiber.c raw_relay.c socket.c stream.c)
target_link_libraries(paddock_loop PUBLIC paddock_base PkgConfig::UV)
