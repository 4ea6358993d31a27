# Connections that go out, directly or by the host's proxy: the gateway's and paddock-remote's.
add_library(paddock_dialer STATIC dial.c proxy.c resolve.c)
target_link_libraries(paddock_dialer PUBLIC paddock_address paddock_loop)
