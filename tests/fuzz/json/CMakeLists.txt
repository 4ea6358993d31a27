paddock_fuzzer(json paddock_config)
