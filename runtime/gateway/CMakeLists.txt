add_library(paddock_gateway_service STATIC service.c)
target_link_libraries(paddock_gateway_service PUBLIC paddock_json paddock_loop)

add_subdirectory(secrets)
add_subdirectory(record)
add_subdirectory(inspect)

# What reads bytes from outside, and does no I/O.
add_library(paddock_gateway_parsers STATIC dns_message.c opening.c tls_hello.c)
target_link_libraries(paddock_gateway_parsers PUBLIC paddock_network)

# What works without a sandbox or its rules.
add_library(paddock_gateway_parts STATIC stand_ins.c)
target_link_libraries(paddock_gateway_parts PUBLIC paddock_dialer paddock_gateway_parsers)

add_executable(paddock-gateway
    confine.c connection.c control.c denial.c destination.c dns.c egress_map.c egress_ring.c
    intake.c main.c screening.c tcp_count.c tenant.c traffic.c upstream.c)
target_link_libraries(paddock-gateway PRIVATE paddock_gateway_parts paddock_gateway_service
                      paddock_inspect paddock_playback paddock_secrets paddock_seccomp PkgConfig::BPF)
install(TARGETS paddock-gateway DESTINATION ${PADDOCK_LIBEXEC})
