add_library(paddock_store STATIC store.c)
target_link_libraries(paddock_store PUBLIC paddock_loop PRIVATE PkgConfig::LMDB Threads::Threads)
