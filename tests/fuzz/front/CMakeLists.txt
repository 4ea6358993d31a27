paddock_fuzzer(cluster_link fuzzing paddock_front)
target_link_options(fuzz_cluster_link PRIVATE LINKER:--wrap=link_dial,--wrap=fiber_sleep)

paddock_fuzzer(kubernetes_pods fuzzing paddock_front)
