paddock_unit_test(host_files paddock_base)
target_sources(test_host_files PRIVATE ${PROJECT_SOURCE_DIR}/runtime/launcher/host_files.c)
