add_executable(paddock-launcher
    cgroup.c cgroup_tree.c child.c gateway.c ids.c instance.c main.c program.c reload.c rootfs.c
    rootless.c supervisor.c worker.c)
target_link_libraries(paddock-launcher PRIVATE paddock_paths paddock_storage paddock_image)
install(TARGETS paddock-launcher DESTINATION ${PADDOCK_LIBEXEC})
