find_path(XXHASH_INCLUDE xxhash.h REQUIRED)
add_library(paddock_store STATIC database.c journal.c store.c)
target_include_directories(paddock_store SYSTEM PRIVATE ${XXHASH_INCLUDE})
target_link_libraries(paddock_store PUBLIC paddock_loop PRIVATE PkgConfig::LMDB Threads::Threads)
