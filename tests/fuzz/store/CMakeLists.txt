find_path(XXHASH_INCLUDE xxhash.h REQUIRED)
paddock_fuzzer(store_journal fuzzing paddock_store)
target_include_directories(fuzz_store_journal SYSTEM PRIVATE ${XXHASH_INCLUDE})
