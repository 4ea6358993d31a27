# What is built around init: by the launcher on the host, and by paddock-guest in a VM.
add_library(paddock_namespace STATIC child.c first.c mounts.c steering.c)
target_link_libraries(paddock_namespace PUBLIC paddock_base)

add_library(paddock_steering_messages STATIC steering_open.c steering_routes.c steering_rules.c)
target_link_libraries(paddock_steering_messages PUBLIC paddock_namespace PRIVATE PkgConfig::NFTNL)
