pkg_check_modules(EXPAT REQUIRED IMPORTED_TARGET expat)
pkg_check_modules(NETTLE REQUIRED IMPORTED_TARGET nettle)

# What the daemon and the launcher share with it.
add_library(paddock_archiver_protocol STATIC protocol.c)
target_link_libraries(paddock_archiver_protocol PUBLIC paddock_base)

add_library(paddock_s3_xml STATIC s3_xml.c)
target_link_libraries(paddock_s3_xml PUBLIC paddock_json PkgConfig::EXPAT)

add_executable(paddock-archiver folder.c main.c s3.c s3_notes.c s3_refusal.c s3_request.c)
target_link_libraries(paddock-archiver PRIVATE paddock_archiver_protocol paddock_network
                                               paddock_s3_xml paddock_seccomp PkgConfig::CURL
                                               PkgConfig::NETTLE)
install(TARGETS paddock-archiver DESTINATION ${PADDOCK_LIBEXEC})
