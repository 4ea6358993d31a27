add_library(paddock_sandbox STATIC
    checks.c clone.c creation.c denials.c egress.c frozen.c gateway_link.c init_link.c instance.c
    isolation_namespace.c job.c launcher_client.c lifecycle.c pool.c news.c record.c recovery.c registry.c
    runtime.c secrets.c standing.c upkeep.c watch.c workspace.c)
# These are parts of the same model, and call each other.
file(GLOB parts CONFIGURE_DEPENDS ../archive/*.c ../catalog/*.c ../history/*.c ../trace/*.c layers_*.c)
target_sources(paddock_sandbox PRIVATE ${parts})
target_link_libraries(paddock_sandbox PUBLIC paddock_envelope paddock_files_protocol
                                             paddock_config paddock_image paddock_init_protocol
                                             paddock_layers_protocol paddock_network paddock_store)
pkg_check_modules(NETTLE REQUIRED IMPORTED_TARGET nettle)
target_link_libraries(paddock_sandbox PUBLIC paddock_archiver_protocol PRIVATE PkgConfig::NETTLE)
