paddock_fuzzer(text paddock_base)
