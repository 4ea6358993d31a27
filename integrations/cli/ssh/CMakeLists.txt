# It runs in sandboxes, on whichever C library they have, so it names none and needs no run time.
add_library(paddock_sshd_preload MODULE preload.c)
set_target_properties(paddock_sshd_preload PROPERTIES PREFIX "" OUTPUT_NAME preload)
target_compile_options(paddock_sshd_preload PRIVATE
    -Os -U_FORTIFY_SOURCE -fno-stack-protector -fno-sanitize=all -fno-asynchronous-unwind-tables)
target_link_options(paddock_sshd_preload PRIVATE
    -nostdlib -s -fno-sanitize=all LINKER:-z,noseparate-code,-z,norelro,--hash-style=both)

add_library(paddock_sshd_files STATIC)
paddock_embed(paddock_sshd_files sshd_scripts ${CMAKE_CURRENT_SOURCE_DIR} fetch.sh serve.sh)
paddock_embed(paddock_sshd_files sshd_libraries ${CMAKE_CURRENT_BINARY_DIR} preload.so)
add_dependencies(paddock_sshd_files paddock_sshd_preload)

target_sources(paddock PRIVATE config.c connect.c include.c proxy.c stanza.c)
target_link_libraries(paddock PRIVATE paddock_sshd_files)
