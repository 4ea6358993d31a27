paddock_fuzzer(trace_files paddock_sandbox)

paddock_fuzzer(trace_cursor fuzzing paddock_sandbox)
foreach(function trace_find segment_open series_close series_settle egress_collect_traffic)
    target_link_options(fuzz_trace_cursor PRIVATE LINKER:--wrap=${function})
endforeach()
