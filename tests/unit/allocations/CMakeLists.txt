add_library(failing_allocator STATIC failing.c)
target_link_libraries(failing_allocator PUBLIC paddock_json PkgConfig::CMOCKA)
foreach(function malloc calloc realloc reallocarray strdup strndup)
    target_link_options(failing_allocator INTERFACE LINKER:--wrap=${function})
endforeach()

paddock_unit_test(allocations_config failing_allocator paddock_sandbox)
paddock_unit_test(allocations_files failing_allocator files_test_support)
paddock_unit_test(allocations_formats failing_allocator paddock_devcontainer paddock_documents
                  paddock_edge paddock_oidc paddock_puller_parts paddock_record_format
                  paddock_sandbox)
