cmake_minimum_required(VERSION 3.22)
project(paddock VERSION 0.1.0 LANGUAGES C)

option(PADDOCK_TESTS "Build the unit tests" ON)
option(PADDOCK_SANITIZE "Build with ASan and UBSan (all but init, which is static)" OFF)
option(PADDOCK_FUZZ "Build the fuzzers (needs clang; implies PADDOCK_SANITIZE)" OFF)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include(GNUInstallDirs)
include(cmake/Flags.cmake)
include(cmake/Embed.cmake)
include(cmake/Headers.cmake)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(BPF REQUIRED IMPORTED_TARGET libbpf>=1.0)
pkg_check_modules(CJOSE REQUIRED IMPORTED_TARGET cjose)
pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto>=3)
# Before 7.87, its signatures leave out what S3 insists on.
pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl>=7.87)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson>=2.14)
pkg_check_modules(LMDB REQUIRED IMPORTED_TARGET lmdb)
pkg_check_modules(NFTNL REQUIRED IMPORTED_TARGET libnftnl libmnl)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8>=10.30)
pkg_check_modules(SECCOMP REQUIRED IMPORTED_TARGET libseccomp>=2.5)
pkg_check_modules(UV REQUIRED IMPORTED_TARGET libuv)

# Includes are spelt from the top: "runtime/base/err.h".
include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE PADDOCK_VERSION="${PROJECT_VERSION}")

# Where `paddock` looks for the other programs, when they are not beside it.
set(PADDOCK_LIBEXEC libexec/paddock)

add_subdirectory(ebpf)
add_subdirectory(runtime)
add_subdirectory(mcp-server)
add_subdirectory(integrations/cli)
add_subdirectory(integrations/remote)

install(FILES LICENSE README.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY examples/templates DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)

if(PADDOCK_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
