paddock_fuzzer(host_files paddock_base)
target_sources(fuzz_host_files PRIVATE ${PROJECT_SOURCE_DIR}/runtime/launcher/host_files.c
                                       ${PROJECT_SOURCE_DIR}/runtime/launcher/trace_name.c)
