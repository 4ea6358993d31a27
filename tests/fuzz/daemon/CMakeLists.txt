set(server ${PROJECT_SOURCE_DIR}/mcp-server)

paddock_fuzzer(init_link fuzzing paddock_sandbox)

paddock_fuzzer(local_socket fuzzing paddock_door)
target_sources(fuzz_local_socket PRIVATE ${server}/local/frames.c)

paddock_fuzzer(cell_results fuzzing paddock_base)
target_sources(fuzz_cell_results PRIVATE ${server}/tools/code_table.c)

paddock_fuzzer(tool_arguments fuzzing)

# The store, the launcher and the shared place are other threads and processes.
paddock_fuzzer(records fuzzing paddock_sandbox)
foreach(function launcher_call store_put store_delete shared_list shared_get)
    target_link_options(fuzz_records PRIVATE LINKER:--wrap=${function})
endforeach()
