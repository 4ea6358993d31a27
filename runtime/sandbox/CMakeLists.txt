add_library(paddock_sandbox STATIC
    checks.c init_link.c isolation_namespace.c job.c launcher_client.c lifecycle.c pool.c record.c
    recovery.c registry.c runtime.c upkeep.c watch.c)
target_link_libraries(paddock_sandbox PUBLIC paddock_config paddock_image paddock_init_protocol
                                             paddock_store)
