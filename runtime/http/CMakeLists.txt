pkg_check_modules(SSL REQUIRED IMPORTED_TARGET GLOBAL libssl>=3)

# Debian 12 has no libllhttp, but ships its C files in node-llhttp.
pkg_check_modules(LLHTTP QUIET IMPORTED_TARGET GLOBAL libllhttp>=8.1)
if(LLHTTP_FOUND)
    add_library(paddock_llhttp ALIAS PkgConfig::LLHTTP)
else()
    find_path(LLHTTP_SOURCES llhttp.c PATHS /usr/share/llhttp)
    find_path(LLHTTP_HEADERS llhttp.h PATHS /usr/share/include/llhttp)
    if(NOT LLHTTP_SOURCES OR NOT LLHTTP_HEADERS)
        message(FATAL_ERROR "llhttp is missing. Install libllhttp-dev or node-llhttp.")
    endif()
    add_library(paddock_llhttp STATIC
        ${LLHTTP_SOURCES}/api.c ${LLHTTP_SOURCES}/http.c ${LLHTTP_SOURCES}/llhttp.c)
    target_include_directories(paddock_llhttp SYSTEM PUBLIC ${LLHTTP_HEADERS})
    target_compile_definitions(paddock_llhttp PRIVATE LLHTTP_STRICT_MODE=1)
    target_compile_options(paddock_llhttp PRIVATE -w)
endif()

add_library(paddock_http STATIC channel.c http.c)
target_link_libraries(paddock_http
    PUBLIC paddock_loop paddock_llhttp PkgConfig::SSL PkgConfig::CRYPTO)
