add_executable(paddock-launcher
    archiver.c arguments.c cgroup.c cgroup_tree.c child.c edge.c gateway.c ids.c instance.c
    listeners.c main.c
    program.c reload.c rootfs.c rootless.c service.c steering.c steering_routes.c steering_rules.c
    supervisor.c worker.c)
file(GLOB handlers CONFIGURE_DEPENDS layers*.c traces*.c volumes*.c)
target_sources(paddock-launcher PRIVATE ${handlers})
target_link_libraries(paddock-launcher PRIVATE
    paddock_address paddock_egress paddock_image paddock_layers_protocol paddock_paths
    paddock_archiver_protocol paddock_storage PkgConfig::NFTNL)
install(TARGETS paddock-launcher DESTINATION ${PADDOCK_LIBEXEC})
