paddock_fuzzer(init_link fuzzing paddock_sandbox)

paddock_fuzzer(local_socket fuzzing paddock_daemon)

paddock_fuzzer(cell_results fuzzing paddock_daemon)

paddock_fuzzer(tool_arguments fuzzing)

# The store, the launcher and the shared place are other threads and processes.
paddock_fuzzer(records fuzzing paddock_sandbox)
foreach(function launcher_call store_put store_delete shared_list shared_get)
    target_link_options(fuzz_records PRIVATE LINKER:--wrap=${function})
endforeach()

paddock_fuzzer(front_questions fuzzing paddock_daemon)
target_link_options(fuzz_front_questions PRIVATE LINKER:--wrap=store_each,--wrap=store_get)

paddock_fuzzer(outbox paddock_outbox)

paddock_fuzzer(picture paddock_daemon)
