add_library(paddock_storage STATIC
    btrfs.c folders.c loop_device.c pool.c quota.c storage.c tree.c tree_walk.c)
target_link_libraries(paddock_storage PUBLIC paddock_base)
