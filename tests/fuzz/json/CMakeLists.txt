paddock_fuzzer(json paddock_config)
paddock_fuzzer(outline paddock_json)
