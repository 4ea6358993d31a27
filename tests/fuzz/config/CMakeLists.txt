paddock_fuzzer(config_site paddock_config)

set(cli ${PROJECT_SOURCE_DIR}/integrations/cli)
paddock_fuzzer(config_files fuzzing paddock_sandbox paddock_secrets)
target_sources(fuzz_config_files PRIVATE ${cli}/entries_file.c ${cli}/hash.c ${cli}/tokens_file.c)
