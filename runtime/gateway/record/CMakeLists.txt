pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET GLOBAL zlib)

add_library(paddock_record_format STATIC format.c)
target_link_libraries(paddock_record_format PUBLIC paddock_network PkgConfig::ZLIB)

add_library(paddock_record STATIC capture.c key.c player.c recording.c)
target_link_libraries(paddock_record PUBLIC paddock_record_format paddock_http)

add_library(paddock_playback STATIC playback.c)
target_link_libraries(paddock_playback PUBLIC paddock_inspect)
