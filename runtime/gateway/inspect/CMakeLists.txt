add_library(paddock_inspect STATIC
    authority.c inject.c inspect.c relay.c request.c response.c sieve.c tls.c trust.c websocket.c)
target_link_libraries(paddock_inspect PUBLIC paddock_record paddock_secrets paddock_http PkgConfig::ZLIB)
