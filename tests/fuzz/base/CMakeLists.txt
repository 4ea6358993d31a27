paddock_fuzzer(text paddock_base)
paddock_fuzzer(mask fuzzing)
