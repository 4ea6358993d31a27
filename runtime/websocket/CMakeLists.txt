pkg_check_modules(LWS REQUIRED IMPORTED_TARGET GLOBAL libwebsockets>=4.1)

add_library(paddock_websocket STATIC codec.c masking.c websocket.c)
target_link_libraries(paddock_websocket PUBLIC paddock_http PRIVATE PkgConfig::LWS)
