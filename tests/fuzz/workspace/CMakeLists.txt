paddock_fuzzer(apply_record fuzzing paddock_cli_workspace)
paddock_fuzzer(git_config paddock_cli_workspace)
paddock_fuzzer(gitignore paddock_sync)
paddock_fuzzer(hunks paddock_cli_workspace)

paddock_fuzzer(workspace_job fuzzing paddock_files)
target_link_options(fuzz_workspace_job PRIVATE LINKER:--wrap=bases_load)
